"""`sendonce purge`."""

from typing import TYPE_CHECKING

import typer

from sendonce.cli.output import Json, actor, print_json, progress
from sendonce.cli.running import Config, with_ledger

if TYPE_CHECKING:
    from sendonce.ledger import Ledger


def purge(as_json: Json = False, config: Config = None) -> None:
    """Delete now what has outlived `retention`. `serve` does this by itself."""
    deleted = with_ledger(config, _purge)
    if as_json:
        print_json({"events": deleted})
    else:
        typer.echo(f"Events deleted: {deleted:,}. Their fact keys stay.")


async def _purge(ledger: "Ledger") -> int:
    from sendonce import db
    from sendonce.ledger import counts
    from sendonce.ledger.privacy import retention
    from sendonce.upkeep import Purge

    async with db.transaction(ledger.pool) as connection:
        await db.audit(
            connection, actor(), "ledger.purge", "ledger", retention=ledger.settings.retention
        )
    work, more = Purge(ledger), True
    with progress("Deleting", await retention.count_outlived(ledger)) as advance:
        while more:
            before, more = work.deleted, await work.step()
            advance(work.deleted - before)
    await counts.fold(ledger)
    return work.deleted
