"""The ledger's standing conditions, for monitoring. No read here grows with the queue."""

from datetime import timedelta

import asyncpg
from msgspec import Struct

from sendonce import db
from sendonce.ledger.opening import Ledger
from sendonce.model import Channel, EventOutcome, Status

_RECENT = timedelta(days=1)
_MOST_WAITING = 100_000
_MOST_RECENT = 1000
_UNSENT = (EventOutcome.REJECTED, EventOutcome.STALE, EventOutcome.PARTIAL, EventOutcome.FAILED)


class Reading(Struct, frozen=True):
    """Whatever a mapping leaves out is zero."""

    messages: dict[tuple[Channel, Status], int]
    """Whole only for QUEUED, IN_DOUBT and FAILED."""
    recent_messages: dict[tuple[Channel, Status], int]
    oldest_due_seconds: dict[Channel, float]
    stuck_doubts: dict[Channel, int]
    events_waiting: int
    oldest_event_seconds: float
    recent_events: dict[EventOutcome, int]
    pauses: dict[str, tuple[bool, bool]]
    """By provider: whether a fault has paused it, and whether an operator has."""


async def read(ledger: Ledger) -> Reading:
    pool, delivery = ledger.pool, ledger.settings.delivery
    async with db.ad_hoc(pool) as connection:
        counts = await connection.fetch(
            """SELECT channel, status, sum(count)::bigint AS total,
                   coalesce(sum(count) FILTER (WHERE hour > now() - $1::interval), 0)::bigint
                       AS recent
               FROM counts WHERE hour > now() - $1 OR status IN ('QUEUED', 'IN_DOUBT', 'FAILED')
               GROUP BY 1, 2""",
            _RECENT,
        )
    oldest_due = await pool.fetch(
        """SELECT lane, date_part('epoch', now() - min(due_at))
           FROM unnest(enum_range(NULL::channel)) AS lane,
               (SELECT name FROM providers UNION ALL SELECT '') AS queue, LATERAL (
                   SELECT due_at FROM notifications
                   WHERE status = 'QUEUED' AND channel = lane AND pinned_to = queue.name
                       AND due_at <= now()
                   ORDER BY due_at LIMIT 1) head
           GROUP BY lane"""
    )
    # SENDING too: without a settle stage, nobody ends the lease of a process that was killed.
    stuck = await pool.fetch(
        """SELECT channel, count(*) FROM notifications
           WHERE status IN ('SENDING', 'IN_DOUBT')
               AND (due_at IS NULL OR could_leave_until < now() - $1::interval)
           GROUP BY channel""",
        2 * max((delivery.settle_after, *delivery.retry_delays)),
    )
    [(waiting, oldest_event)] = await pool.fetch(
        """SELECT (SELECT count(*) FROM (SELECT FROM plan_queue LIMIT $1) some_of_them),
               -- More than the first, which may be an old event that was retried a moment ago.
               (SELECT coalesce(date_part('epoch', now() - min(greatest(since, received_at))), 0)
                FROM (SELECT event, since FROM plan_queue ORDER BY event LIMIT 100) head, LATERAL (
                    SELECT received_at FROM processed_events WHERE id = head.event LIMIT 1) e)""",
        _MOST_WAITING,
    )
    recent_events = await pool.fetch(
        """SELECT wanted, (
               SELECT count(*) FROM (
                   SELECT received_at FROM processed_events
                   -- With `=`, the planner may walk the whole log backwards by its id.
                   WHERE outcome BETWEEN wanted AND wanted AND outcome <> 'accepted'
                   ORDER BY outcome DESC, id DESC LIMIT $3) e
               WHERE received_at > now() - $2::interval)
           FROM unnest($1::text[]) AS wanted""",
        _UNSENT,
        _RECENT,
        _MOST_RECENT,
    )
    pauses = await pool.fetch(
        "SELECT name, paused_at IS NOT NULL, held_by IS NOT NULL FROM providers"
    )
    return Reading(
        messages={(row["channel"], row["status"]): row["total"] for row in counts},
        recent_messages={(row["channel"], row["status"]): row["recent"] for row in counts},
        oldest_due_seconds={row[0]: row[1] for row in oldest_due},
        stuck_doubts={row[0]: row[1] for row in stuck},
        events_waiting=waiting,
        oldest_event_seconds=oldest_event,
        recent_events={row[0]: row[1] for row in recent_events},
        pauses={name: (by_fault, by_operator) for name, by_fault, by_operator in pauses},
    )


async def writable(ledger: Ledger) -> bool:
    """After a failover, a server may answer and yet be a standby."""
    return bool(
        await ledger.pool.fetchval("SELECT current_setting('transaction_read_only') = 'off'")
    )


async def reachable(ledger: Ledger, timeout: float) -> bool:
    """Whether a new process would find PostgreSQL, whatever has become of this one's pool."""
    assert ledger.settings.database_url
    url = ledger.settings.database_url.get_secret_value()
    try:
        (await asyncpg.connect(url, timeout=timeout)).terminate()
    except (*db.AWAY, asyncpg.PostgresError):
        return False
    return True
