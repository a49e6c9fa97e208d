"""What we remember about providers' logs: what they must show, and how far we have read."""

from datetime import datetime, timedelta
from typing import NamedTuple

from sendonce.ledger.opening import Ledger


class Witness(NamedTuple):
    """A message that the provider is known to have accepted."""

    message_id: str
    attempted_at: datetime


async def add_witness(ledger: Ledger, provider: str, notification: int) -> None:
    await ledger.pool.execute(
        """INSERT INTO witnesses
           SELECT $1, attempted_at, (SELECT message_id FROM messages WHERE id = $2)
           FROM notifications WHERE id = $2 ON CONFLICT DO NOTHING""",
        provider,
        notification,
    )


async def witnesses(ledger: Ledger, provider: str, near: datetime) -> list[Witness]:
    """The first ones after a moment, which a lagging log cannot show; else the last before it."""
    rows = await ledger.pool.fetch(
        """WITH later AS (
               SELECT * FROM witnesses WHERE provider = $1 AND attempted_at >= $2
               ORDER BY attempted_at LIMIT 2
           ), earlier AS (
               SELECT * FROM witnesses WHERE provider = $1 AND NOT EXISTS (TABLE later)
               ORDER BY attempted_at DESC LIMIT 2)
           SELECT encode(uuid_send(message_id), 'hex'), attempted_at
           FROM (TABLE later UNION ALL TABLE earlier) w""",
        provider,
        near,
    )
    return [Witness(*row) for row in rows]


async def take_unread(
    ledger: Ledger, provider: str, *, retention: timedelta, next_in: timedelta
) -> tuple[datetime, datetime] | None:
    """The stretch of the log that is complete and unread, if it is time for someone to read it."""
    row = await ledger.pool.fetchrow(
        """WITH outlived AS (
               DELETE FROM witnesses WHERE provider = $1 AND attempted_at < now() - $2::interval)
           UPDATE providers SET log_due_at = now() + $3
           WHERE name = $1 AND log_due_at <= now() AND log_read_until < now() - $4::interval
           RETURNING greatest(log_read_until, now() - $2), now() - $4""",
        provider,
        retention,
        next_in,
        ledger.settings.delivery.settle_after,
    )
    return (row[0], row[1]) if row and row[0] < row[1] else None


async def mark_read(ledger: Ledger, provider: str, until: datetime, *, next_in: timedelta) -> None:
    await ledger.pool.execute(
        """UPDATE providers
           SET log_read_until = greatest(log_read_until, $2), log_due_at = now() + $3
           WHERE name = $1""",
        provider,
        until,
        next_in,
    )
