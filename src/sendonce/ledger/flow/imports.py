"""Taking the keys of facts that an earlier system has told."""

from collections.abc import Sequence
from datetime import datetime

from sendonce import db
from sendonce.ledger.flow import facts
from sendonce.ledger.opening import Ledger
from sendonce.model import Fact

Told = Sequence[tuple[Fact, datetime | None]]


async def add(ledger: Ledger, told: Told, actor: str) -> int:
    """Returns how many of them were new."""
    async with db.transaction(ledger.pool) as connection:
        won = await facts.take(connection, [facts.Bid(fact, None, at) for fact, at in told])
        if won:
            await db.audit(connection, actor, "ledger.import", "ledger", facts=len(won))
    return len(won)


async def count_new(ledger: Ledger, told: Told) -> int:
    distinct = list({fact for fact, _ in told})
    async with ledger.pool.acquire() as connection:
        return len(distinct) - len(await facts.holders(connection, distinct))
