"""Upkeep: chores in small batches. Each is safe to run twice, so none needs a leader."""

import asyncio
import time
from datetime import timedelta
from functools import partial

from sendonce.ledger import Ledger, counts
from sendonce.ledger.privacy import retention, rotation
from sendonce.ledger.providers import turns
from sendonce.loops import Loops

_REST = 10  # While there is sending to do, chores rest this many times as long as they work.
_LONGEST_REST_SECONDS = 5
_KEYS_SECONDS = 10


async def run(ledger: Ledger, loops: Loops) -> None:
    await asyncio.gather(
        loops.repeat("upkeep/counts", partial(counts.fold, ledger), every=2),
        loops.repeat("upkeep/retention", Purge(ledger).step, every=60),
        loops.repeat("upkeep/keys", partial(_reseal, ledger), every=_KEYS_SECONDS),
    )


class Purge:
    """Goes through all that has outlived `retention`, and then starts over."""

    def __init__(self, ledger: Ledger) -> None:
        self.deleted = 0
        """Events, so far."""
        self._ledger = ledger
        self._after: int | None = 0

    async def step(self) -> bool:
        """Delete one batch, rest if need be, and say whether there is more."""
        began = time.monotonic()
        if self._after is not None:
            deleted, self._after = await retention.purge_batch(self._ledger, self._after)
            self.deleted += deleted
        if self._after is None and not await retention.purge_leftovers(self._ledger):
            self._after = 0
            return False
        await _rest(self._ledger, began)
        return True


async def _reseal(ledger: Ledger) -> bool:
    began = time.monotonic()
    if more := await rotation.reseal_batch(ledger):
        await _rest(ledger, began)
    return more


async def _rest(ledger: Ledger, began: float) -> None:
    """All processes rest in one line of turns, so that more of them take no larger a share."""
    seconds = min((time.monotonic() - began) * _REST, _LONGEST_REST_SECONDS)
    rest = timedelta(seconds=seconds)
    if await retention.is_busy(ledger) and (booked := await turns.reserve(ledger, "upkeep", rest)):
        start, now = booked
        await asyncio.sleep(start + seconds - now)
