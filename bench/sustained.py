"""Long runs at full speed: on a large database, during a purge, and with an eye on memory."""

import asyncio
import hashlib
import shutil
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import psutil

from bench import history, reading
from bench.contenders import BATCH, Sendonce, Tuning
from bench.job import Stream
from bench.report import Report, Row
from bench.rig import Rig, open_rig

_AHEAD = 8000  # Messages: enough to keep every stage busy.


async def large(
    report: Report,
    *,
    notifications: int = 10_000_000,
    queued: int = 1_000_000,
    seconds: int = 60,
    processes: int = Sendonce.best.processes,
    requests: int = 40,
    late: bool = False,
    folder: Path = Path(".bench"),
) -> None:
    """Throughput and searches with a long log and queue. The database is kept for next time."""
    data = folder / "large"
    await _provide(data, notifications, queued)
    if seconds:
        async with open_rig() as rig, _flat_out(rig, processes) as service:
            runs = {"empty": await _measure(service, seconds)}
        for name, due_in in (("queue waiting", timedelta(days=1)), ("queue due", timedelta(0))):
            async with open_rig(data=data) as rig:
                await _date_the_queue(rig, timedelta(hours=1) * late, due_in)
                async with _flat_out(rig, processes, retention=history.FOR_EVER) as service:
                    runs[name] = await _measure(service, seconds)
        title = f"Throughput with {notifications:,} logged and {queued:,} queued"
        report.table(f"{title}{', an hour late' if late else ''}", _against(runs))
    if requests:
        async with open_rig(data=data) as rig:
            service = Sendonce(rig, Tuning(1))
            await service.start("--roles", "web")
            rows = await reading.time_pages(service, requests)
        report.table(f"Reading {notifications:,} notifications", rows)


async def purge(
    report: Report,
    *,
    notifications: int = 1_000_000,
    seconds: int = 30,
    processes: int = Sendonce.best.processes,
) -> None:
    """Throughput while old rows are purged, against the same database with none due."""
    count_old = (
        "SELECT coalesce(sum(count), 0)::bigint FROM counts WHERE hour < now() - '1d'::interval"
    )
    runs = {}
    async with open_rig() as rig:
        await history.fill(rig, notifications, age=timedelta(days=180))
        for name, retention in (("none due", history.FOR_EVER), ("purging", "90d")):
            async with _flat_out(rig, processes, retention=retention) as service:
                before = await rig.pool.fetchval(count_old)
                run = await _measure(service, seconds)
                left = await rig.pool.fetchval(count_old)
            runs[name] = run | {"purged a second": (before - left) / seconds, "old left": left}
    report.table("Throughput during a purge", _against(runs))


async def memory(report: Report, *, minutes: float = 20.0, queued: int = 1_000_000) -> None:
    """One process's resident memory, at full speed behind a long queue."""
    rows = []
    async with open_rig() as rig:
        await history.fill(rig, 0, queued=queued)
        async with _flat_out(rig, processes=1) as service:
            worker = psutil.Process(service.workers[0].process.pid)
            for tenth in range(1, 11):
                samples, end = [], time.monotonic() + minutes * 6
                while time.monotonic() < end:
                    samples.append(worker.memory_info().rss / 1e6)
                    await asyncio.sleep(0.2)
                sent = rig.tally().messages
                rows.append({"minute": minutes * tenth / 10, "most MB": max(samples), "sent": sent})
    report.table("Memory of one process", rows)


async def _provide(data: Path, notifications: int, queued: int) -> None:
    """Fill the database, unless it is there already with this size and this schema."""
    scripts = sorted(each.read_bytes() for each in (files("sendonce") / "migrations").iterdir())
    mark = data / f"filled-{notifications}-{queued}-{hashlib.sha256(b''.join(scripts)).hexdigest()}"
    if not mark.exists():
        print(f"Filling {data}", file=sys.stderr)
        shutil.rmtree(data, ignore_errors=True)
        async with open_rig(data=data) as rig:
            await history.fill(rig, notifications, queued=queued)
        mark.touch()


async def _date_the_queue(rig: Rig, age: timedelta, due_in: timedelta) -> None:
    """A late message costs a second look-up, so a kept queue must not age by chance."""
    await rig.pool.execute(
        """UPDATE notifications SET queued_at = at, reviewed_at = at, contact_at = at,
               due_at = at + $2
           FROM (SELECT now() - $1::interval) moment (at) WHERE status = 'QUEUED'""",
        age,
        due_in,
    )
    await rig.pool.execute("VACUUM ANALYZE notifications")
    await rig.pool.execute("CHECKPOINT")


@asynccontextmanager
async def _flat_out(rig: Rig, processes: int, **settings: Any) -> AsyncIterator[Sendonce]:
    """A warm service, given new events as fast as it both plans them and sends as many messages."""
    service, stream, earlier = Sendonce(rig, Tuning(processes)), Stream(None), rig.tally().messages

    async def feed() -> None:
        while True:
            unplanned = await rig.pool.fetchval("SELECT count(*) FROM plan_queue")
            ahead = max(2 * unplanned, earlier + stream.messages - rig.tally().messages)
            if ahead < _AHEAD:
                await service.offer(stream.take(BATCH * processes))
            else:
                await asyncio.sleep(0.1)

    await service.start(**settings)
    async with asyncio.TaskGroup() as tasks:
        feeding = tasks.create_task(feed())
        await rig.received(earlier + 2 * _AHEAD)
        yield service
        feeding.cancel()
    await service.stop()


async def _measure(service: Sendonce, seconds: int) -> Row:
    """Behind a queue that is due, sending can outrun planning, so both are counted."""
    latest = partial(service.rig.pool.fetchval, "SELECT last_value FROM messages_id_seq")
    before, meter = await latest(), service.meter()
    await asyncio.sleep(seconds)
    run = meter()
    return {"planned a second": (await latest() - before) / seconds} | run


def _against(runs: dict[str, Row]) -> list[Row]:
    first = next(iter(runs.values()))["a second"]
    return [
        {"database": name, "% of first": 100 * run["a second"] / first} | run
        for name, run in runs.items()
    ]
