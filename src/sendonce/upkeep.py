"""Upkeep: chores in small batches. Each is safe to run twice, so none needs a leader."""

from functools import partial

from sendonce.ledger import Ledger, counts
from sendonce.loops import Loops


async def run(ledger: Ledger, loops: Loops) -> None:
    await loops.repeat("upkeep/counts", partial(counts.fold, ledger), every=2)
