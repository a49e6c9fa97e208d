"""The two shapes of a stage's work: a loop that outlives faults, and a group commit."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from sendonce import db
from sendonce.telemetry.logs import log, remind

T = TypeVar("T")
R = TypeVar("R")
Step = Callable[[], Awaitable[object]]

_HUNG_SECONDS = 180  # Well above every timeout that one step can meet.
_BROKEN_AFTER = 3


class Loops:
    """Runs a process's loops, and knows which of them are in trouble."""

    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        self._alarms: defaultdict[str, list[asyncio.Event]] = defaultdict(list)
        self._beats: dict[str, float] = {}
        self._errors: dict[str, int] = {}

    async def repeat(self, name: str, step: Step, *, every: float = 1) -> None:
        """Run `step` until the stop: at once while it reports more to do, else when woken.

        A loop named `plan/2` is woken by `plan` too. Waking is a hint; `every` is the guarantee.
        """
        alarm = asyncio.Event()
        for topic in {name, name.partition("/")[0]}:
            self._alarms[topic].append(alarm)
        while not self.stopping.is_set():
            alarm.clear()
            self.beat(name, next_in=every)
            try:
                more = await step()
            except db.AWAY as error:
                _say_away(error)
            except Exception:
                self._errors[name] = self._errors.get(name, 0) + 1
                log.exception("a step failed", loop=name)
            else:
                self._errors.pop(name, None)
                if not more:
                    await _wait(alarm, every)
                continue
            await _wait(self.stopping, 1)

    def wake(self, topic: str) -> None:
        for alarm in self._alarms.get(topic, ()):
            alarm.set()

    def stop(self) -> None:
        self.stopping.set()
        for topic in self._alarms:
            self.wake(topic)

    def beat(self, name: str, *, next_in: float = 0) -> None:
        self._beats[name] = time.monotonic() + next_in

    def died(self, name: str) -> None:
        self._errors[name] = _BROKEN_AFTER

    def trouble(self) -> dict[str, str]:
        overdue = time.monotonic() - _HUNG_SECONDS
        hung = {name: "hung" for name, beat in self._beats.items() if beat < overdue}
        return hung | {name: "failing" for name, n in self._errors.items() if n >= _BROKEN_AFTER}


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _say_away(error: Exception) -> None:
    remind("PostgreSQL is away; waiting for it", error=repr(error))


async def insist(write: Callable[[], Awaitable[R]]) -> R:
    """Repeat a step that is safe to repeat until PostgreSQL takes it."""
    while True:
        try:
            return await write()
        except db.AWAY as error:
            _say_away(error)
            await asyncio.sleep(0.5)


def portions(items: Iterable[T], weigh: Callable[[T], int], enough: int) -> Iterator[list[T]]:
    """Cut a batch wherever it has become heavy enough, for a count alone does not bound memory."""
    portion, weight = [], 0
    for item in items:
        portion.append(item)
        if (weight := weight + weigh(item)) >= enough:
            yield portion
            portion, weight = [], 0
    if portion:
        yield portion


class GroupCommit(Generic[T, R]):
    """Whatever arrives during one write goes into the next, so that load makes batches."""

    def __init__(self, write: Callable[[list[T]], Awaitable[Sequence[R]]], most: int = 1000):
        self._write = write
        self._most = most
        self._waiting: list[tuple[Sequence[T], asyncio.Future[Sequence[R]]]] = []
        self._writer: asyncio.Task[None] | None = None

    def submit(self, items: Sequence[T]) -> asyncio.Future[Sequence[R]]:
        """Resolves to the items' results once they are stored."""
        stored: asyncio.Future[Sequence[R]] = asyncio.get_running_loop().create_future()
        self._waiting.append((items, stored))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._drain())
        return stored

    async def _drain(self) -> None:
        while self._waiting:
            batch: list[T] = []
            shares: list[tuple[asyncio.Future[Sequence[R]], slice]] = []
            for items, stored in self._waiting:
                if shares and len(batch) + len(items) > self._most:
                    break
                shares.append((stored, slice(len(batch), len(batch) + len(items))))
                batch += items
            del self._waiting[: len(shares)]
            try:
                results = await self._write(batch)
            except Exception as error:
                for stored, _ in shares:
                    if not stored.cancelled():
                        stored.set_exception(error)
            else:
                for stored, share in shares:
                    if not stored.cancelled():
                        stored.set_result(results[share])
