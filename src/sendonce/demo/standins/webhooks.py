"""A provider's calls back to us, as unreliable as asked for."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable

from sendonce import http

Signed = tuple[bytes, dict[str, str]]
"""A webhook's body and headers."""


class Webhooks:
    def __init__(self) -> None:
        self.url: str | None = None
        """Unset: none is sent."""
        self.late = 0.0
        """Seconds before each."""
        self.shuffled = 0.0
        """Up to so many seconds more, at random, which mixes their order."""
        self.repeated = 0.0
        """The share that is sent twice."""
        self.dropped = 0.0
        """The share that is never sent."""
        self.answers: Counter[int] = Counter()
        """By status; 0 stands for no answer. None is tried again."""
        self._random = random.Random(0)
        self._posting: set[asyncio.Task[None]] = set()
        self._client: http.Client | None = None
        self._slots = asyncio.Semaphore(100)

    def post(self, sign: Callable[[], Signed]) -> None:
        if not self.url or self._random.random() < self.dropped:
            return
        signed = sign()
        for _ in range(1 + (self._random.random() < self.repeated)):
            delay = self.late + self._random.random() * self.shuffled
            task = asyncio.create_task(self._post(self.url, signed, delay))
            self._posting.add(task)
            task.add_done_callback(self._posting.discard)

    async def drain(self) -> None:
        """Until every webhook so far has been answered."""
        while self._posting:
            await asyncio.wait(self._posting)

    async def close(self) -> None:
        for task in self._posting:
            task.cancel()
        await self.drain()
        if self._client:
            await self._client.close()
            self._client = None

    async def _post(self, url: str, signed: Signed, delay: float) -> None:
        await asyncio.sleep(delay)
        self._client = self._client or http.Client(60, {"Content-Type": "application/json"})
        async with self._slots:
            reply = await self._client.call(url, *signed)
        self.answers[reply.status if isinstance(reply, http.Reply) else 0] += 1
