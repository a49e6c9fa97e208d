"""The shorter measurements of one service: delay, receipts, SMTP, idling and starting."""

import asyncio
import random
import re
import time
from collections.abc import Iterator
from datetime import timedelta
from statistics import median
from urllib.parse import urlsplit

import msgspec

from bench import history
from bench.contenders import Sendonce, SendonceKafka, Tuning
from bench.job import Stream
from bench.report import Report, Row, percentile
from bench.rig import HOST, LATENCY, open_rig
from sendonce.demo.standins.mailgun import Event, Mailgun
from sendonce.model import Status
from sendonce.providers.mail import ID_LABEL


async def latency(
    report: Report, *, seconds: int = 30, rate: int = 500, processes: int = 1
) -> None:
    """From an event's 202 to its call to the provider: idle, loaded, and with slow providers."""
    rows = []
    for pace, providers in ((5, LATENCY), (rate, LATENCY), (rate, timedelta(milliseconds=100))):
        async with open_rig(providers) as rig:
            service = Sendonce(rig, Tuning(processes))
            await service.start()
            delays = await _delays(service, pace, seconds)
        rows.append(
            {"load": f"{pace}/s, {providers.total_seconds() * 1000:g} ms providers"} | delays
        )
    report.table("Event stored to provider call", rows)


async def _delays(service: Sendonce, rate: int, seconds: int) -> Row:
    """One event a request, at random moments that do not wait for earlier answers."""
    rig, stream, chance = service.rig, Stream(), random.Random(0)
    await service.work_through(stream, rate)
    # A user of its own tells which event a message is for.
    events = [stream.fact() | {"userId": f"u{number}"} for number in range(rate * seconds)]
    offsets = sorted(chance.uniform(0, seconds) for _ in events)
    stored: dict[int, float] = {}

    async def post(number: int) -> None:
        await service.post([msgspec.json.encode(events[number])])
        stored[number] = time.time()

    rig.ask("arrivals")
    began = time.time()
    async with asyncio.TaskGroup() as tasks:
        for number, offset in enumerate(offsets):
            await asyncio.sleep(began + offset - time.time())
            tasks.create_task(post(number))
    tally = await service.finish(stream)
    arrivals = [(int(re.findall(r"\d+", to)[0]), at) for to, at in rig.ask("arrivals")]
    delays = [1000 * (at - stored[number]) for number, at in arrivals]
    whole = [1000 * (at - began - offsets[number]) for number, at in arrivals]
    return {
        "events/s": len(events) / (max(stored.values()) - began),
        "notifications/s": len(arrivals) / (tally.last_at - began),
        "p50 ms": median(delays),
        "p99 ms": percentile(delays, 0.99),
        "p99 from request ms": percentile(whole, 0.99),
    }


async def receipts(
    report: Report, *, emails: int = 50_000, connections: int = 64, processes: int = 1
) -> None:
    """Signed `delivered` webhooks a second, one a request, each stored before its 200."""
    async with open_rig() as rig:
        await history.fill(rig, 2 * emails, status=Status.SENT)
        sent = await rig.pool.fetch("SELECT message_id FROM messages WHERE id % 2 = 0 ORDER BY 1")
        requests = iter([_webhook(number, id.hex) for number, (id,) in enumerate(sent)])
        service = Sendonce(rig, Tuning(processes))
        await service.start()
        meter = service.meter()
        urls = (service.urls[each % processes] for each in range(connections))
        await asyncio.gather(*(_post_each(url, requests) for url in urls))
        row = meter(emails)
        delivered = "SELECT count(*) FROM notifications WHERE status = 'DELIVERED'"
        if (stored := await rig.pool.fetchval(delivered)) != emails:
            raise RuntimeError(f"{stored} of {emails} receipts took effect.")
    report.table("Receipts", [{"connections": connections} | row])


def _webhook(number: int, id: str) -> bytes:
    about = (f"{id}@example.com", "customer@example.com", {ID_LABEL: id}, None)
    body, _ = Mailgun(keep=False).signed(Event(number, time.time(), "delivered", *about))
    head = f"POST /webhooks/email-events HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}"
    return f"{head}\r\nContent-Type: application/json\r\n\r\n".encode() + body


async def _post_each(url: str, requests: Iterator[bytes]) -> None:
    """On a bare socket, to leave the cores to the service. A 200 here has no body."""
    reader, writer = await asyncio.open_connection(HOST, urlsplit(url).port)
    for request in requests:
        writer.write(request)
        if not (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200"):
            raise RuntimeError(head.decode())
    writer.close()


async def smtp(
    report: Report,
    *,
    events: int = 15_000,
    connections: int = 8,
    latency: timedelta = timedelta(0),
    processes: int = 1,
) -> None:
    """Emails a second over SMTP, with push off. `connections` is each process's."""
    async with open_rig(latency, email="smtp") as rig:
        service, stream = Sendonce(rig, Tuning(processes)), Stream()
        await service.start(fcm={}, smtp=rig.settings["smtp"] | {"concurrency": connections})
        offered, meter = stream.take(events), service.meter()
        await service.offer(offered)
        await rig.received(stream.messages // 2)
        row = meter()
        await service.drain()
        if (tally := rig.tally()).emails != stream.messages // 2:
            raise RuntimeError(f"{stream.messages // 2} emails were due, and these came: {tally}")
    opened = {"connections": connections * processes, "ever opened": tally.smtp_connections}
    report.table(f"SMTP, {latency.total_seconds() * 1000:g} ms server", [opened | row])


async def idle(report: Report, *, seconds: int = 60) -> None:
    """The CPU that one process takes when it has sent a little and now waits for Kafka."""
    async with open_rig() as rig:
        service = SendonceKafka(rig, Tuning(1))
        await service.start()
        await service.work_through(Stream(), 1000)
        before = rig.cpu(service.workers)
        await asyncio.sleep(seconds)
        after = rig.cpu(service.workers)
    rows = [
        {"part": part, "% of a core": 100 * (after[part] - before[part]) / seconds}
        for part in ("workers", "PostgreSQL")
    ]
    report.table("Idle", rows)


async def start(report: Report, *, repeats: int = 9) -> None:
    """`sendonce --help`, and `sendonce serve` until /readyz on a running database."""
    helps, serves = [], []
    async with open_rig() as rig:
        service = Sendonce(rig, Tuning(1))
        for _ in range(repeats + 1):
            began = time.perf_counter()
            await rig.sendonce("--help")
            helps.append(time.perf_counter() - began)
            began = time.perf_counter()
            await service.start()
            serves.append(time.perf_counter() - began)
            await service.stop()
    times = {"--help": helps[1:], "serve": serves[1:], "serve, empty database": serves[:1]}
    rows = [
        {"command": name, "median s": median(each), "most s": max(each)}
        for name, each in times.items()
    ]
    report.table("Starting", rows)
