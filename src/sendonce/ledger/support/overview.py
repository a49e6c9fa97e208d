"""What needs a person now, and what is waiting."""

from datetime import datetime

from sendonce import db
from sendonce.ledger import asking
from sendonce.ledger.asking import View
from sendonce.ledger.opening import Ledger
from sendonce.ledger.providers import pauses
from sendonce.model import Channel


class Attention(View):
    """Counts of events stop at 10,000. `doubts` are those that will not settle by themselves.

    No action clears a rejected event, so only the last day's are counted.
    """

    failed: int
    doubts: int
    failed_events: int
    partial_events: int
    stale_events: int
    rejected_events: int
    paused_providers: int


class Backlog(View):
    channel: Channel
    queued: int
    sending: int
    in_doubt: int
    oldest_due_at: datetime | None


class Overview(View):
    """`waitingEvents` are still to be planned; `waitingReason` says why, if they are held up."""

    attention: Attention
    backlog: list[Backlog]
    waiting_events: int
    waiting_reason: str | None
    providers: list[pauses.Provider]


async def now(ledger: Ledger) -> Overview:
    providers = await pauses.providers(ledger)
    async with db.ad_hoc(ledger.pool) as connection:
        lanes = await connection.fetch(
            """WITH live AS MATERIALIZED (
                   SELECT channel, status, sum(count)::bigint AS count FROM counts
                   WHERE status IN ('QUEUED', 'SENDING', 'IN_DOUBT', 'FAILED') GROUP BY 1, 2)
               SELECT lane,
                   coalesce(max(count) FILTER (WHERE status = 'QUEUED'), 0),
                   coalesce(max(count) FILTER (WHERE status = 'SENDING'), 0),
                   coalesce(max(count) FILTER (WHERE status = 'IN_DOUBT'), 0),
                   (SELECT min(due_at)
                    FROM (SELECT name FROM providers UNION SELECT '') queue, LATERAL (
                        SELECT due_at FROM notifications
                        WHERE status = 'QUEUED' AND channel = lane AND due_at <= now()
                            AND pinned_to = queue.name COLLATE "C"
                        ORDER BY due_at LIMIT 1) n),
                   coalesce(max(count) FILTER (WHERE status = 'FAILED'), 0) AS failed
               FROM unnest(enum_range(NULL::channel)) lane LEFT JOIN live ON channel = lane
               GROUP BY lane ORDER BY lane"""
        )
        [(doubts, waiting, reason, failed, partial, stale, rejected)] = await connection.fetch(
            """WITH counted AS (
                   SELECT array(
                       SELECT (SELECT count(*) FROM (
                           SELECT received_at FROM processed_events
                           -- With `=`, the planner may walk the whole log backwards by its id.
                           WHERE outcome BETWEEN wanted AND wanted AND outcome <> 'accepted'
                           ORDER BY outcome DESC, id DESC LIMIT $2) e
                           WHERE wanted <> 'rejected' OR received_at > now() - interval '1 day')
                       FROM unnest('{failed,partial,stale,rejected}'::text[]) wanted) AS events)
               SELECT (SELECT count(*) FROM notifications WHERE status = 'IN_DOUBT'
                           AND (due_at IS NULL OR doubt_since < now() - $1::interval)),
                   (SELECT count(*) FROM (SELECT FROM plan_queue LIMIT $2) q),
                   (SELECT min(reason)
                    FROM (SELECT reason FROM plan_queue ORDER BY event LIMIT 100) q),
                   events[1], events[2], events[3], events[4]
               FROM counted""",
            ledger.settings.delivery.settle_after,
            asking.MOST_COUNTED,
        )
    attention = Attention(
        failed=sum(lane["failed"] for lane in lanes),
        doubts=doubts,
        failed_events=failed,
        partial_events=partial,
        stale_events=stale,
        rejected_events=rejected,
        paused_providers=sum(provider.paused for provider in providers),
    )
    backlog = [Backlog(Channel(lane[0]), *lane[1:5]) for lane in lanes]
    return Overview(attention, backlog, waiting, reason, providers)
