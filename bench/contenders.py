"""What the comparison asks of a contender, and sendonce's two ways of answering."""

import asyncio
import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import aiohttp

from bench.job import Stream
from bench.receiver import Tally
from bench.report import Row
from bench.rig import HOST, SENDONCE, Program, Rig, free_port
from sendonce.demo.kafka import MockKafka, Topic

BATCH = 500
RECOVERY_SECONDS = 4
"""Every timeout that must pass after a kill is cut to about this."""


class Tuning(NamedTuple):
    processes: int
    concurrency: int = 0
    """A peer's jobs in flight in one process."""
    prefetch: int = 0
    """pgqueuer's batch size, or Celery's prefetch multiplier."""

    def __str__(self) -> str:
        return "/".join(str(value) for value in self if value)


class Contender(ABC):
    best: Tuning
    """For two cores."""
    sweep: Sequence[Tuning]
    """What `--tune` tries."""

    def __init__(self, rig: Rig, tuning: Tuning | None = None, *, killed: bool = False) -> None:
        self.rig, self.tuning, self.killed = rig, tuning or self.best, killed
        self.workers: list[Program] = []

    @abstractmethod
    async def start(self) -> None:
        """Return once every worker is ready."""

    @abstractmethod
    async def offer(self, events: Sequence[bytes]) -> None:
        """Return once they are all in the contender's care."""

    @abstractmethod
    async def busy(self) -> bool:
        """Whether any work is queued, in hand, or yet to be recorded."""

    def meter(self) -> Callable[..., Row]:
        """Start the clock. The result reads it, per message received unless it is given a count."""
        rig = self.rig
        came, before, began = rig.tally().messages, rig.cpu(self.workers), time.time()

        def read(count: int | None = None) -> Row:
            tally = rig.tally()
            seconds = (time.time() if count else tally.last_at) - began
            count = count or tally.messages - came
            spent = {part: now - before[part] for part, now in rig.cpu(self.workers).items()}
            return {
                "a second": count / seconds,
                **{f"{part} µs": 1e6 * used / count for part, used in spent.items()},
                "stand-ins %": 100 * spent["stand-ins"] / sum(spent.values()),
                "cores busy": sum(spent.values()) / seconds,
            }

        return read

    async def drain(self) -> None:
        async def idle() -> bool:
            return not await self.busy()

        await self.rig.until(idle, every=0.2)

    async def work_through(self, stream: Stream, events: int) -> Tally:
        await self.offer(stream.take(events))
        return await self.finish(stream)

    async def finish(self, stream: Stream) -> Tally:
        """Wait for the stream's messages, and insist on each of them once and nothing else."""
        await self.rig.received(stream.messages)
        await self.drain()
        tally = self.rig.tally()
        if not tally.emails == tally.pushes == stream.messages / 2 == tally.messages / 2:
            raise RuntimeError(f"{stream.messages} messages were due, and these came: {tally}")
        return tally


class Sendonce(Contender):
    best = Tuning(2)
    sweep = [Tuning(processes) for processes in (1, 2, 3)]

    async def start(self, *arguments: str, **settings: Any) -> None:
        if self.killed:
            lease = {"send_timeout": f"{RECOVERY_SECONDS / 2}s", "retry_delays": ["1s"] * 3}
            settings["delivery"] = lease | {"settle_after": f"{RECOVERY_SECONDS}s"}
        ports = [free_port() for _ in range(self.tuning.processes)]
        self.urls = [f"http://{HOST}:{port}" for port in ports]
        self._turns = itertools.cycle(self.urls)
        serve = (*SENDONCE, "serve", *arguments)
        self.workers = [self.rig.start(*serve, http={"port": port}, **settings) for port in ports]
        for url in self.urls:
            await self.rig.until(partial(self._ready, url), every=0.01)

    async def stop(self) -> None:
        for worker in self.workers:
            await self.rig.stop(worker)

    async def offer(self, events: Sequence[bytes]) -> None:
        async def post_each(batches: Iterator[Sequence[bytes]]) -> None:
            for batch in batches:
                await self.post(batch)

        waiting = iter(in_batches(events))
        await asyncio.gather(*(post_each(waiting) for _ in self.urls))

    async def post(self, events: Sequence[bytes]) -> None:
        """Across a kill, repeat the request until it is answered, as a publisher must."""
        body, headers = b"[%b]" % b",".join(events), {"Content-Type": "application/json"}
        while True:
            url = f"{next(self._turns)}/api/v1/events"
            with suppress(
                *[aiohttp.ClientConnectionError, aiohttp.ClientPayloadError] * self.killed
            ):
                async with self.rig.http.post(url, data=body, headers=headers) as reply:
                    await reply.read()
                    return
            await asyncio.sleep(0.1)

    async def busy(self) -> bool:
        return bool(
            await self.rig.pool.fetchval(
                """SELECT EXISTS (TABLE plan_queue) OR EXISTS (SELECT FROM notifications
                   WHERE status IN ('QUEUED', 'SENDING', 'IN_DOUBT'))"""
            )
        )

    async def _ready(self, url: str) -> bool:
        with suppress(aiohttp.ClientError):
            async with self.rig.http.get(f"{url}/readyz"):
                return True
        return False


class SendonceKafka(Sendonce):
    async def start(self, *arguments: str, **settings: Any) -> None:
        broker = self.rig.stack.enter_context(MockKafka())
        broker.create_topic("orders", partitions=12)
        self._topic = Topic(broker.bootstrap_servers, "orders", "bench")
        self.rig.stack.callback(self._topic.close)
        kafka = {
            "bootstrap_servers": broker.bootstrap_servers,
            "topic": "orders",
            "group_id": "bench",
            # The mock broker spends a whole session on every rebalance.
            "options": {
                "session.timeout.ms": RECOVERY_SECONDS * 1000,
                "heartbeat.interval.ms": 500,
            },
        }
        await super().start(*arguments, kafka=kafka, **settings)
        await asyncio.sleep(RECOVERY_SECONDS + 1)

    async def offer(self, events: Sequence[bytes]) -> None:
        await asyncio.to_thread(self._topic.publish, events, paced=True)

    async def busy(self) -> bool:
        return bool(await asyncio.to_thread(self._topic.unread)) or await super().busy()


def in_batches(events: Sequence[bytes]) -> list[Sequence[bytes]]:
    return [events[start : start + BATCH] for start in range(0, len(events), BATCH)]
