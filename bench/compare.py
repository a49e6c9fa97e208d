"""sendonce beside pgqueuer and Celery: how fast, and what kills do."""

import asyncio
import pkgutil
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from bench.contenders import Contender, Sendonce, Tuning
from bench.job import Stream
from bench.report import Report, Row
from bench.rig import LATENCY, Program, open_rig

# By name, so that a peer is imported only when it runs.
CONTENDERS = {
    "sendonce-http": "bench.contenders:Sendonce",
    "sendonce-kafka": "bench.contenders:SendonceKafka",
    "pgqueuer": "bench.peers.on_pgqueuer:Pgqueuer",
    "pgqueuer-batched": "bench.peers.on_pgqueuer:PgqueuerBatched",
    "celery": "bench.peers.on_celery:Celery",
}
_EVENTS_PER_KILL = 1500
_RECOVERY_LIMIT = 120
_UNANSWERED = """SELECT count(*) FROM notifications
                 WHERE channel = 'EMAIL' AND status = ANY($1) AND attempted_at > $2"""


def title(latency: timedelta) -> str:
    return f"Notifications a second, {latency.total_seconds() * 1000:g} ms providers"


async def compare(
    report: Report,
    *,
    contenders: str = ",".join(CONTENDERS),
    events: int = 20_000,
    latency: timedelta = LATENCY,
    repeats: int = 3,
    kills: int = 5,
    tuning: str = "",
    tune: bool = False,
    profile: bool = False,
) -> None:
    """Throughput beside the peers, then duplicates and losses after kill -9."""
    if unknown := set(contenders.split(",")) - set(CONTENDERS):
        sys.exit(f"No contender is called {min(unknown)}; choose from {', '.join(CONTENDERS)}.")
    kinds = {name: pkgutil.resolve_name(CONTENDERS[name]) for name in contenders.split(",")}
    chosen = [Tuning(*map(int, each.split("/"))) for each in tuning.split(",") if each]
    entries = [
        (name, each)
        for name, kind in kinds.items()
        for each in chosen or (kind.sweep if tune else [kind.best])
    ]
    runs: dict[tuple[str, Tuning], list[Row]] = defaultdict(list)
    # In turns, so that a slow minute of the machine's falls on everyone.
    for name, each in entries * repeats:
        async with open_rig(latency) as rig:
            run = await _race(kinds[name](rig, each), events, name if profile else None)
        runs[name, each].append(run)
        print(f"{name} {each}: {run['a second']:,.0f} a second", file=sys.stderr)
    if runs:
        rows = [{"contender": name, "tuning": str(t)} | _sum_up(runs[name, t]) for name, t in runs]
        trial = tune or profile or chosen
        report.table(f"{title(latency)}{' (trial)' if trial else ''}", rows)
    if kills and not (tune or profile):
        rows = []
        for name, each in entries:
            async with open_rig(latency) as rig:
                outcome = await _survive(kinds[name](rig, each, killed=True), kills)
            rows.append({"contender": name} | outcome)
        report.table(f"After {kills} kills, {title(latency).partition(', ')[2]}", rows)


async def _race(contender: Contender, events: int, profile: str | None) -> Row:
    stream = Stream()
    await contender.start()
    await contender.work_through(stream, events // 10)
    offered = stream.take(events)
    with _profiled(contender.workers if profile else [], f"profile-{profile}"):
        meter = contender.meter()
        await contender.offer(offered)
        await contender.rig.received(stream.messages)
        run = meter()
    await contender.finish(stream)
    return run


def _sum_up(runs: Sequence[Row]) -> Row:
    rates = [run.pop("a second") for run in runs]
    spread = {"median": median(rates), "least": min(rates), "most": max(rates)}
    return spread | {name: median(run[name] for run in runs) for name in runs[0]}


@contextmanager
def _profiled(workers: Sequence[Program], stem: str) -> Iterator[None]:
    """Write each worker's stacks, folded: a line each, ending in its count of samples."""
    spies = []
    for number, worker in enumerate(workers):
        Path(".bench").mkdir(exist_ok=True)
        spy = shutil.which("py-spy", path=Path(sys.executable).parent) or "py-spy"
        how = f"record -f raw -r 200 --nonblocking -p {worker.process.pid}"
        spies.append(subprocess.Popen([spy, *how.split(), "-o", f".bench/{stem}-{number}.txt"]))
    try:
        yield
    finally:
        for each in spies:
            each.send_signal(signal.SIGINT)
            each.wait()


async def _survive(contender: Contender, kills: int) -> Row:
    """Each round offers more events, and kills every worker once a third of them have gone out."""
    rig, stream, doubts, opened = contender.rig, Stream(), [], datetime.now(UTC)
    await contender.start()
    for _ in range(kills):
        began, due, came = datetime.now(UTC), stream.messages, rig.tally().messages
        offering = asyncio.create_task(contender.offer(stream.take(_EVENTS_PER_KILL)))
        await rig.received(came + (stream.messages - due) // 3)
        for worker in contender.workers:
            worker.process.kill()
        for worker in contender.workers:
            worker.process.wait()
            worker.start()
        if isinstance(contender, Sendonce):
            doubts.append(await rig.pool.fetchval(_UNANSWERED, ["SENDING"], began))
        await offering
    killed = datetime.now(UTC)
    with suppress(TimeoutError):
        await asyncio.wait_for(contender.drain(), _RECOVERY_LIMIT)
    tally = rig.tally()
    row = {
        "messages": stream.messages,
        "emails twice": tally.repeated_emails,
        "pushes twice": tally.repeated_pushes,
        "lost": stream.messages - tally.messages,
        "s to recover": (datetime.now(UTC) - killed).total_seconds(),
    }
    if doubts:
        left = await rig.pool.fetchval(_UNANSWERED, ["SENDING", "IN_DOUBT"], opened)
        row |= {"most emails in doubt": max(doubts), "at the end": left}
    return row
