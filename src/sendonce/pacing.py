"""Taking turns under a rate limit that all processes share."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from datetime import timedelta

from sendonce.ledger import Ledger
from sendonce.ledger.providers import turns

# Turns are spread a little wider than the rate needs. That margin is how late a call may be,
# here and on its way, without crowding into the next second.
_MARGIN = 0.03
_LATEST = _MARGIN / 2


class Pacer:
    def __init__(self, ledger: Ledger, name: str, per_second: float) -> None:
        self._ledger = ledger
        self._name = name
        self.gap = (1 + _MARGIN) / per_second
        self._clock_offsets: deque[float] = deque(maxlen=32)

    async def turns(self, count: int, until: float | None = None) -> AsyncIterator[None]:
        """Yield at each of `count` turns. Turns that a stall has missed are booked anew.

        A line that reaches past `until` is waited out, not joined: turns that were booked and
        then given up would make it longer without end.
        """
        while count:
            span = timedelta(seconds=count * self.gap)
            within = timedelta(seconds=max(0, until - time.monotonic())) if until else None
            booked = await turns.reserve(self._ledger, self._name, span, within)
            if not booked:
                await asyncio.sleep(within.total_seconds() if within else 0)
                return
            start, server_time = booked
            # The quickest of the recent replies tells best how the two clocks differ.
            self._clock_offsets.append(time.monotonic() - server_time)
            turn = start + min(self._clock_offsets)
            while count:
                if (early := turn - time.monotonic()) > 0:
                    await asyncio.sleep(early)
                if time.monotonic() - turn > _LATEST:
                    break
                yield
                count -= 1
                turn += self.gap

    async def close_for(self, wait: timedelta) -> None:
        await turns.close_for(self._ledger, self._name, wait)
