"""Each provider's health, as all processes see it."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sendonce import db
from sendonce.ledger.asking import View
from sendonce.ledger.opening import Ledger
from sendonce.model import Channel, NotFound

_STRIKES = 3  # Different messages, so that one that always fails follows its own schedule.


class State(NamedTuple):
    paused: bool
    probe_due: bool
    changed_at: datetime
    now: datetime


class Provider(View):
    """`heldBy` names the operator who paused it. Any other pause has a `reason`, and a probe."""

    name: str
    channel: Channel
    paused: bool
    held_by: str | None = None
    paused_at: datetime | None = None
    reason: str | None = None
    probe_at: datetime | None = None


async def register(ledger: Ledger, names: Iterable[str]) -> None:
    await ledger.pool.execute(
        "INSERT INTO providers (name) SELECT unnest($1::text[]) ON CONFLICT DO NOTHING",
        sorted(names),
    )


async def states(ledger: Ledger) -> dict[str, State]:
    rows = await ledger.pool.fetch(
        """SELECT name, paused_at IS NOT NULL OR held_by IS NOT NULL,
               (probe_at <= now() AND held_by IS NULL) IS TRUE, changed_at, now()
           FROM providers"""
    )
    return {name: State(*state) for name, *state in rows}


async def lock_for_probe(connection: db.Connection, name: str) -> bool:
    """Whether this transaction, of all processes', is the one to send the probe that is due."""
    return bool(
        await connection.fetchval(
            """SELECT true FROM providers WHERE name = $1 AND probe_at <= now() AND held_by IS NULL
               FOR NO KEY UPDATE SKIP LOCKED""",
            name,
        )
    )


async def next_probe(connection: db.Connection | db.Pool, name: str, after: timedelta) -> None:
    await connection.execute(
        "UPDATE providers SET probe_at = now() + $2 WHERE name = $1 AND paused_at IS NOT NULL",
        name,
        after,
    )


async def strike(ledger: Ledger, name: str, ids: Sequence[int], *, after_success: bool) -> bool:
    """Count failures since the last success, and say whether there are enough for a pause."""
    return bool(
        await ledger.pool.fetchval(
            """UPDATE providers SET strikes = array(
                   SELECT DISTINCT unnest(CASE WHEN $3 THEN $2 ELSE strikes || $2::bigint[] END)
                   LIMIT $4)
               WHERE name = $1 AND (strikes <> '{}' OR $2::bigint[] <> '{}')
               RETURNING $2 <> '{}' AND (cardinality(strikes) = $4 OR paused_at IS NOT NULL)""",
            name,
            ids,
            after_success,
            _STRIKES,
        )
    )


async def pause(
    ledger: Ledger, name: str, reason: str, *, at_least: timedelta | None, probed: bool
) -> None:
    """Each failed probe doubles the wait. Calls that were still in flight do not."""
    await ledger.pool.execute(
        """UPDATE providers SET
               paused_at = coalesce(paused_at, now()), changed_at = now(), reason = $2,
               strikes = '{}', probes = probes + $4::boolean::int,
               probe_at = greatest(now() + $3, CASE WHEN $4 OR paused_at IS NULL
                   THEN now() + least($5, interval '1s' * 2 ^ least(probes + $4::int, 20))
                   ELSE probe_at END)
           WHERE name = $1""",
        name,
        reason,
        at_least,
        probed,
        ledger.settings.delivery.max_pause,
    )


async def resume(connection: db.Connection | db.Pool, name: str) -> None:
    await connection.execute(
        """UPDATE providers SET paused_at = NULL, probe_at = NULL, reason = NULL, probes = 0,
               strikes = '{}', changed_at = now()
           WHERE name = $1""",
        name,
    )
    await db.notify(connection, "dispatch")


async def providers(ledger: Ledger) -> list[Provider]:
    """Those that are set up: email in the order of failover, then push."""
    rows = await ledger.pool.fetch(
        """SELECT name, paused_at IS NOT NULL OR held_by IS NOT NULL, held_by,
               coalesce(paused_at, CASE WHEN held_by IS NOT NULL THEN changed_at END), reason,
               CASE WHEN held_by IS NULL THEN probe_at END
           FROM providers"""
    )
    known = {name: state for name, *state in rows}
    return [
        Provider(name, channel, *known.get(name, [False]))
        for name, channel in ledger.settings.provider_channels.items()
    ]


async def hold(ledger: Ledger, name: str, *, actor: str) -> Provider:
    """Pause a provider until an operator releases it. Email moves to the next one, if any."""
    async with db.transaction(ledger.pool) as connection:
        await connection.execute(
            """INSERT INTO providers (name, held_by, changed_at) VALUES ($1, $2, now())
               ON CONFLICT (name) DO UPDATE SET held_by = $2, changed_at = now()""",
            _checked(ledger, name),
            actor,
        )
        await db.audit(connection, actor, "provider.pause", f"provider/{name}")
        await db.notify(connection, "dispatch")
    return await _provider(ledger, name)


async def release(ledger: Ledger, name: str, *, actor: str) -> Provider:
    """End an operator's pause, and an automatic one too."""
    async with db.transaction(ledger.pool) as connection:
        await connection.execute(
            "UPDATE providers SET held_by = NULL WHERE name = $1", _checked(ledger, name)
        )
        await resume(connection, name)
        await db.audit(connection, actor, "provider.resume", f"provider/{name}")
    return await _provider(ledger, name)


def _checked(ledger: Ledger, name: str) -> str:
    if name not in (names := ledger.settings.provider_channels):
        raise NotFound(
            f"name: no such provider is set up (there are: {', '.join(names) or 'none'})",
            code="PROVIDER_NOT_FOUND",
        )
    return name


async def _provider(ledger: Ledger, name: str) -> Provider:
    return next(each for each in await providers(ledger) if each.name == name)
