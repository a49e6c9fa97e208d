"""Rate limits that all processes share: a token bucket one token deep."""

from datetime import timedelta

from sendonce.ledger.opening import Ledger


async def reserve(
    ledger: Ledger, name: str, span: timedelta, within: timedelta | None = None
) -> tuple[float, float] | None:
    """Book the next free stretch of time, if it begins `within` so long.

    Returns its start and the present, in epoch seconds.
    """
    row = await ledger.pool.fetchrow(
        """INSERT INTO turns VALUES ($1, clock_timestamp() + $2)
           ON CONFLICT (name)
           DO UPDATE SET next_at = greatest(turns.next_at, clock_timestamp()) + $2
           WHERE (turns.next_at > clock_timestamp() + $3) IS NOT TRUE
           RETURNING date_part('epoch', next_at - $2), date_part('epoch', clock_timestamp()),
               -- A turn is stale before a crashed server is back, so it need not wait for the disk.
               set_config('synchronous_commit', 'off', true)""",
        name,
        span,
        within,
    )
    return (row[0], row[1]) if row else None


async def close_for(ledger: Ledger, name: str, wait: timedelta) -> None:
    await ledger.pool.execute(
        "UPDATE turns SET next_at = greatest(next_at, now() + $2) WHERE name = $1", name, wait
    )
