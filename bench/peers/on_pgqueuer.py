"""pgqueuer on asyncpg and uvloop. Run as a program, this is its worker."""

import sys
from collections.abc import Sequence
from datetime import timedelta

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Job, Queries, QueueManager

from bench.contenders import RECOVERY_SECONDS, Tuning, in_batches
from bench.peers.handler import READY, Handler, Peer


class Pgqueuer(Peer):
    best = Tuning(3, 1600, 400)
    sweep = [
        Tuning(processes, *rest)
        for processes in (1, 2, 3)
        for rest in ((200, 50), (800, 200), (1600, 400), (3200, 800))
    ]
    batched = False

    async def start(self) -> None:
        self._queries = Queries(AsyncpgPoolDriver(self.rig.pool))
        await self._queries.install()
        timeout = RECOVERY_SECONDS if self.killed else 30
        url = self.rig.settings["database_url"]
        await self.start_workers(
            url, self.concurrency, self.tuning.prefetch, timeout, +self.batched
        )

    async def offer(self, events: Sequence[bytes]) -> None:
        for batch in in_batches(events):
            await self._queries.enqueue(["notify"] * len(batch), [*batch], [0] * len(batch))

    async def busy(self) -> bool:
        return bool(await self.rig.pool.fetchval("SELECT EXISTS (TABLE pgqueuer)"))


class PgqueuerBatched(Pgqueuer):
    """Beyond what the queue offers: the jobs in flight share their writes, as sendonce's do."""

    best = Tuning(2, 1600, 400)
    batched = True


async def _work(url: str, concurrency: int, batch: int, timeout: int, batched: int) -> None:
    handler = await Handler.open(batched=bool(batched))
    # On a connection of its own, the queue never waits behind the jobs' statements.
    manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(url))))

    @manager.entrypoint("notify")
    async def notify(job: Job) -> None:
        await handler.handle(str(job.id), job.payload or b"")

    print(READY, flush=True)
    await manager.run(
        dequeue_timeout=timedelta(seconds=1),
        batch_size=batch,
        max_concurrent_tasks=concurrency,
        heartbeat_timeout=timedelta(seconds=timeout),
        log_aggregation_interval=timedelta(0),
    )


if __name__ == "__main__":
    uvloop.run(_work(sys.argv[1], *map(int, sys.argv[2:])))
