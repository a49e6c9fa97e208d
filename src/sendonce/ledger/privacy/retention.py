"""Deleting what has outlived `retention`. The fact keys stay."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from sendonce import db
from sendonce.ledger.opening import Ledger
from sendonce.ledger.support.events import target as event_target
from sendonce.ledger.support.notifications import target as notification_target

_BATCH = 500
_TOKEN_LIFE = timedelta(hours=48)  # Twice as long as a webhook's signature is accepted.


class Purged(NamedTuple):
    events: int
    go_on_after: int | None
    """None when the rest is young enough to stay."""


async def purge_batch(ledger: Ledger, after: int = 0) -> Purged:
    """Delete the oldest events past this id, with all that hangs on them.

    Ids rise with time, so the primary key leads through them. An event that is still being
    planned or sent stays, for no longer than `events.max_age` and `delivery.expire_after` allow.
    """
    settings = ledger.settings
    old = await ledger.pool.fetchval(
        """SELECT array(SELECT id FROM (SELECT id, received_at FROM processed_events
                                        WHERE id > $1 ORDER BY id LIMIT $2) batch
                        WHERE received_at < now() - $3::interval)""",
        after,
        _BATCH,
        settings.retention,
    )
    if not old:
        return Purged(0, None)
    async with db.transaction(ledger.pool) as connection:
        # Nothing here waits for a lock: what someone else is working on is left for next time.
        locked = await connection.fetchval(
            """WITH given_up AS (
                   DELETE FROM plan_queue WHERE event = ANY(array(
                       SELECT event FROM plan_queue
                       WHERE event = ANY($1) AND since < now() - $2::interval
                       FOR UPDATE SKIP LOCKED)))
               SELECT array(SELECT id FROM processed_events WHERE id = ANY($1)
                            FOR UPDATE SKIP LOCKED)""",
            old,
            settings.events.max_age,
        )
        at_rest = await connection.fetchval(
            """SELECT array(
                   SELECT id FROM notifications
                   WHERE id = ANY(array(SELECT id FROM messages WHERE event = ANY($1)))
                       AND (CASE WHEN status = 'SENDING' THEN due_at > now()
                                 WHEN status IN ('QUEUED', 'IN_DOUBT') THEN
                                     due_at IS NOT NULL AND queued_at > now() - $2::interval
                            END) IS NOT TRUE
                   FOR UPDATE SKIP LOCKED)""",
            locked,
            settings.delivery.expire_after,
        )
        events = await connection.fetchval(
            """WITH purged AS (
                   DELETE FROM processed_events WHERE id = ANY(array(
                       SELECT unnest($1::bigint[])
                       EXCEPT SELECT event FROM plan_queue WHERE event = ANY($1)
                       EXCEPT SELECT event FROM messages WHERE event = ANY($1)
                           AND (id IN (SELECT unnest($2::bigint[]))) IS NOT TRUE))
                   RETURNING id
               ), undated AS (
                   DELETE FROM undated_events WHERE event = ANY(array(TABLE purged)))
               SELECT array(TABLE purged)""",
            locked,
            at_rest,
        )
        messages = await connection.fetchval(
            "SELECT array(SELECT id FROM messages WHERE event = ANY($1))", events
        )
        await remove(connection, messages, audit_of_events=events)
    return Purged(len(events), max(old) if len(old) == _BATCH else None)


async def remove(
    connection: db.Connection, messages: Sequence[int], *, audit_of_events: Sequence[int]
) -> None:
    """Delete messages, whose notifications the caller has locked, and all that is under them."""
    await connection.execute(
        """WITH m AS (DELETE FROM messages WHERE id = ANY($1)),
               n AS (DELETE FROM notifications WHERE id = ANY($1)),
               a AS (DELETE FROM delivery_attempts WHERE notification = ANY($1)),
               r AS (DELETE FROM receipts WHERE notification = ANY($1))
           DELETE FROM audit WHERE target = ANY($2)""",
        messages,
        [*map(notification_target, messages), *map(event_target, audit_of_events)],
    )


async def purge_leftovers(ledger: Ledger) -> bool:
    """Delete a batch of the small things that hang on no event. True if more may be left."""
    deleted: int = await ledger.pool.fetchval(
        """WITH tokens AS (
               DELETE FROM webhook_tokens WHERE token = ANY(array(
                   SELECT token FROM webhook_tokens WHERE seen_at < now() - $3::interval
                   ORDER BY seen_at LIMIT $1 FOR UPDATE SKIP LOCKED))
               RETURNING 1
           ), devices AS (
               DELETE FROM suppressions WHERE contact_hash = ANY(array(
                   SELECT contact_hash FROM suppressions
                   WHERE channel = 'PUSH' AND created_at < now() - $2::interval
                   ORDER BY created_at LIMIT $1 FOR UPDATE SKIP LOCKED))
               RETURNING 1
           ), erased AS (
               DELETE FROM erased_payloads WHERE digest = ANY(array(
                   SELECT digest FROM erased_payloads WHERE erased_at < now() - $2::interval
                   ORDER BY erased_at LIMIT $1 FOR UPDATE SKIP LOCKED))
               RETURNING 1
           ), counts AS (
               DELETE FROM folded_counts WHERE ctid = ANY(array(
                   SELECT ctid FROM folded_counts WHERE hour < now() - $2::interval AND count = 0
                   LIMIT $1 FOR UPDATE SKIP LOCKED))
               RETURNING 1)
           SELECT count(*) FROM (TABLE tokens UNION ALL TABLE devices
                                 UNION ALL TABLE erased UNION ALL TABLE counts) deleted""",
        _BATCH,
        ledger.settings.retention,
        _TOKEN_LIFE,
    )
    return deleted >= _BATCH


async def count_outlived(ledger: Ledger) -> int:
    async with db.ad_hoc(ledger.pool) as connection:
        count: int = await connection.fetchval(
            "SELECT count(*) FROM processed_events WHERE received_at < now() - $1::interval",
            ledger.settings.retention,
        )
    return count


async def is_busy(ledger: Ledger) -> bool:
    """Whether the stages have work, which a chore should make room for."""
    return bool(
        await ledger.pool.fetchval(
            """SELECT (SELECT true FROM plan_queue WHERE due_at <= now() + interval '1m'
                       ORDER BY due_at DESC LIMIT 1)
                   OR (SELECT true FROM notifications WHERE status = 'SENDING' LIMIT 1)
                   OR (SELECT received_at > now() - interval '5s' FROM processed_events
                       ORDER BY id DESC LIMIT 1)"""
        )
    )
