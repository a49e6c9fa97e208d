"""Running counts of notifications, so that no report has to read the log."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from sendonce import db
from sendonce.ledger import asking
from sendonce.ledger.asking import View
from sendonce.ledger.opening import Ledger
from sendonce.model import Channel, Status


class Step(StrEnum):
    HOUR = "hour"
    DAY = "day"


class Count(View):
    start: datetime
    channel: Channel
    status: Status
    count: int


class Report(View):
    """Notifications by when they were made, in UTC, and their present status. No row is 0."""

    step: Step
    total: int
    by_status: dict[str, int]
    by_channel: dict[str, int]
    items: list[Count]


async def report(
    ledger: Ledger,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    step: Step = Step.HOUR,
    channel: Channel | None = None,
    event_type: str | None = None,
) -> Report:
    """Every hour that the period touches counts whole. By default it is the last 24 hours."""
    since = since or asking.moment(until, datetime.now(UTC)) - timedelta(days=1)
    async with db.ad_hoc(ledger.pool) as connection:
        rows = await connection.fetch(
            """SELECT date_trunc($3, hour, 'UTC'), channel, status, sum(count)::bigint FROM counts
               WHERE hour > $1::timestamptz - interval '1 hour' AND hour < $2
                   AND ($4::channel IS NULL OR channel = $4)
                   AND ($5::text IS NULL OR event_type = $5)
               GROUP BY 1, 2, 3 HAVING sum(count) <> 0 ORDER BY 1, 2, 3""",
            *asking.period(since, until),
            step,
            channel,
            asking.optional(event_type, "eventType"),
        )
    items = [Count(start, Channel(lane), Status(status), n) for start, lane, status, n in rows]
    by_status: Counter[str] = Counter()
    by_channel: Counter[str] = Counter()
    for item in items:
        by_status[item.status] += item.count
        by_channel[item.channel] += item.count
    return Report(step, by_status.total(), dict(by_status), dict(by_channel), items)


async def fold(ledger: Ledger) -> None:
    await ledger.pool.execute(
        """WITH changes AS (
               -- One folder at a time; the others have nothing to do.
               DELETE FROM count_changes
               WHERE (SELECT pg_try_advisory_xact_lock('count_changes'::regclass::bigint))
               RETURNING *)
           INSERT INTO folded_counts
           SELECT hour, channel, event_type, status, sum(count) FROM changes GROUP BY 1, 2, 3, 4
           ON CONFLICT (hour, channel, event_type, status)
           DO UPDATE SET count = folded_counts.count + excluded.count"""
    )
