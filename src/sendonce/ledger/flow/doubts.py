"""Deadlines and doubts: what happens to a message when no answer comes."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sendonce import db
from sendonce.ledger.opening import Ledger
from sendonce.model import Channel
from sendonce.telemetry import metrics

_BATCH = 1000


class Doubt(NamedTuple):
    id: int
    attempt: int
    message_id: str
    since: datetime
    could_leave_until: datetime
    now: datetime


async def end_leases(ledger: Ledger, repeating: Sequence[str]) -> bool:
    """A lease that has run out means "in doubt", never "send again". True if more may be left.

    The `repeating` providers settle a doubt by repeating the call, on the retry schedule.
    """
    ended = await ledger.pool.fetch(
        """UPDATE notifications SET status = 'IN_DOUBT', pinned_to = provider,
               doubt_since = coalesce(doubt_since, attempted_at), failures = failures + 1,
               due_at = now() + coalesce(CASE WHEN provider = ANY($2) THEN
                   ($3::interval[])[least(failures + 1, cardinality($3))] END, '0s'),
               last_error = 'The process that was sending it stopped before it stored an answer.'
           WHERE id = ANY(array(
               SELECT id FROM notifications WHERE status = 'SENDING' AND due_at <= now()
               ORDER BY channel, pinned_to, due_at LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED))
           RETURNING status""",
        _BATCH,
        repeating,
        ledger.settings.delivery.retry_delays,
    )
    metrics.moved(row[0] for row in ended)
    return len(ended) == _BATCH


async def expire(ledger: Ledger) -> bool:
    """Give up on messages that have waited too long. True if more may be left."""
    expired = await ledger.pool.fetch(
        """UPDATE notifications SET due_at = NULL,
               -- FAILED would invite a Retry without a second thought.
               status = CASE WHEN channel = 'EMAIL' AND doubt_since IS NOT NULL
                             THEN 'IN_DOUBT' ELSE 'FAILED' END::status,
               last_error = concat_ws(' Last answer: ',
                   'It expired in the queue (delivery.expire_after).', last_error)
           WHERE id = ANY(array(
               SELECT n.id FROM kinds, unnest(enum_range(NULL::channel)) AS lane, LATERAL (
                   SELECT id FROM notifications
                   WHERE status = 'QUEUED' AND channel = lane AND event_type = kinds.event_type
                       AND created_at <= now() - $2::interval AND queued_at <= now() - $2
                   ORDER BY created_at LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED) n
               LIMIT $1))
           RETURNING status""",
        _BATCH,
        ledger.settings.delivery.expire_after,
    )
    metrics.moved(row[0] for row in expired)
    return len(expired) == _BATCH


async def take_due(
    ledger: Ledger, channel: Channel, provider: str, *, most: int, longest_gap: timedelta
) -> list[Doubt]:
    """Take the doubts whose check is due, and set the next one. Young ones are checked oftener."""
    rows = await ledger.pool.fetch(
        """UPDATE notifications n
           SET due_at = now() + least($4, interval '5s' + (now() - attempted_at) / 2)
           WHERE id = ANY(array(
               SELECT id FROM notifications
               WHERE status = 'IN_DOUBT' AND channel = $1 AND pinned_to = $2 AND due_at <= now()
               ORDER BY due_at LIMIT $3 FOR NO KEY UPDATE SKIP LOCKED))
           RETURNING id, attempt,
               (SELECT encode(uuid_send(message_id), 'hex') FROM messages WHERE id = n.id),
               doubt_since, could_leave_until, now()""",
        channel,
        provider,
        most,
        longest_gap,
    )
    return [Doubt(*row) for row in rows]


async def queue_again(ledger: Ledger, doubts: Sequence[Doubt], *, proved_unsent: bool) -> None:
    """Send these again, freely if they are proved unsent, else as a repeat of the same call.

    The doubt has already spent its retry. An email that may have gone is never called FAILED.
    """
    if not doubts:
        return
    rows = await ledger.pool.fetch(
        """UPDATE notifications n SET due_at = now(), reviewed_at = NULL,
               status = CASE WHEN failures > $5 AND ($4 OR channel = 'PUSH')
                             THEN 'FAILED' ELSE 'QUEUED' END::status,
               pinned_to = CASE WHEN $4 THEN '' ELSE pinned_to END,
               doubt_since = CASE WHEN NOT $4 THEN doubt_since END,
               last_error = CASE WHEN $4 THEN 'The provider''s log shows that it never arrived.'
                                 ELSE last_error END
           FROM unnest($1::bigint[], $2::int[], $3::timestamptz[]) AS d (id, attempt, until)
           WHERE n.id = d.id AND n.id = ANY($1) AND (SELECT lock_notifications($1))
               AND (status, n.attempt, could_leave_until)
                   IS NOT DISTINCT FROM ('IN_DOUBT', d.attempt, d.until)
           RETURNING status""",
        *db.columns((doubt.id, doubt.attempt, doubt.could_leave_until) for doubt in doubts),
        proved_unsent,
        len(ledger.settings.delivery.retry_delays),
    )
    statuses = [row[0] for row in rows]
    metrics.moved(statuses)
    metrics.retries.labels("doubt").inc(statuses.count("QUEUED"))
    await db.notify(ledger.pool, "dispatch")


async def leave_to_a_person(ledger: Ledger, doubts: Sequence[Doubt], why: str) -> None:
    if doubts:
        await ledger.pool.execute(
            """UPDATE notifications n
               SET due_at = NULL, last_error = concat_ws(' ', last_error, $3::text)
               FROM unnest($1::bigint[], $2::int[]) AS d (id, attempt)
               WHERE n.id = d.id AND n.id = ANY($1) AND (SELECT lock_notifications($1))
                   AND (status = 'IN_DOUBT' AND n.attempt = d.attempt) IS TRUE""",
            *db.columns((doubt.id, doubt.attempt) for doubt in doubts),
            why,
        )
