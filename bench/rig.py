"""What a scenario runs on: PostgreSQL, the stand-ins, and the processes that it starts."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

import aiohttp
import asyncpg
import msgspec
import psutil

from bench.receiver import Tally
from sendonce import config, db
from sendonce.embedded import Cluster, provide

HOST = "127.0.0.1"
SENDONCE = (sys.executable, "-m", "sendonce")
LATENCY = timedelta(milliseconds=20)
_ADMIN_TOKEN = "admin-token-of-the-benchmark"


@dataclass
class Program:
    command: list[str]
    environment: Mapping[str, str]
    log: Path
    process: "subprocess.Popen[bytes]" = field(init=False)

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, env=self.environment, stdout=log, stderr=log
            )

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def check(self) -> None:
        """Raise if it has ended, other than by `kill`."""
        if self.process.poll() not in (None, -9):
            raise RuntimeError(f"{' '.join(self.command)} ended:\n{self.log.read_text()[-3000:]}")


class Rig:
    settings: dict[str, Any]
    """sendonce's defaults, but for the rate limit and the way to this rig."""
    pool: db.Pool

    def __init__(self, stack: AsyncExitStack, folder: Path, data: Path, latency: timedelta) -> None:
        self.stack, self.folder, self.latency = stack, folder, latency
        self.cluster = Cluster(data)
        self.http = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {_ADMIN_TOKEN}"},
            timeout=aiohttp.ClientTimeout(total=None),
            raise_for_status=True,
            cookie_jar=aiohttp.CookieJar(unsafe=True),  # Or it keeps none for an IP address.
        )
        stack.push_async_callback(self.http.close)
        self._programs: list[Program] = []
        command = [
            sys.executable,
            "-m",
            "bench.receiver",
            str(folder),
            str(latency.total_seconds()),
        ]
        pipe = subprocess.PIPE
        self.receiver = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))

    def ask(self, question: str) -> Any:
        """Call a method of the `Receiver`."""
        assert self.receiver.stdin and self.receiver.stdout
        self.receiver.stdin.write(f"{question}\n".encode())
        self.receiver.stdin.flush()
        return msgspec.json.decode(self.receiver.stdout.readline())

    def tally(self) -> Tally:
        return Tally(**self.ask("tally"))

    def environment(self, **settings: Any) -> dict[str, str]:
        """Ours, with the rig's settings and these in place of any that it had."""
        given = self.settings | settings
        return {name: value for name, value in os.environ.items() if "SENDONCE" not in name} | {
            f"SENDONCE_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
            for name, value in given.items()
        }

    def start(self, *command: object, **settings: Any) -> Program:
        log = self.folder / f"{time.monotonic_ns()}.log"
        program = Program(list(map(str, command)), self.environment(**settings), log)
        program.start()
        self.stack.callback(program.kill)
        self._programs.append(program)
        return program

    async def stop(self, program: Program) -> None:
        program.check()
        self._programs.remove(program)
        program.process.terminate()
        await asyncio.to_thread(program.process.wait)

    async def sendonce(self, *arguments: object, **settings: Any) -> None:
        """Run a command to its end."""
        program = self.start(*SENDONCE, *arguments, **settings)
        if await asyncio.to_thread(program.process.wait):
            program.check()
        self._programs.remove(program)

    async def until(self, condition: Callable[[], Awaitable[object]], every: float = 0.05) -> None:
        async with asyncio.timeout(1800):
            while not await condition():
                for program in self._programs:
                    program.check()
                await asyncio.sleep(every)

    async def received(self, messages: int) -> Tally:
        """Wait until so many have come. A minute without any is a failure."""
        began = time.time()

        async def all_came() -> bool:
            tally = self.tally()
            if time.time() - max(began, tally.last_at) > 60:
                logs = "".join(program.log.read_text()[-2000:] for program in self._programs)
                raise RuntimeError(f"Only {tally.messages} of {messages} messages came.\n{logs}")
            return tally.messages >= messages

        await self.until(all_came)
        return self.tally()

    def cpu(self, workers: Iterable[Program]) -> dict[str, float]:
        """Seconds so far. The feed is the rest: this process, and Redis or the Kafka broker."""
        used = _cpu_by_process()
        server = psutil.Process(self.cluster.pid)
        parts = {
            "workers": [each.process.pid for each in workers],
            "PostgreSQL": [each.pid for each in (server, *server.children())],
            "stand-ins": [self.receiver.pid],
        }
        seconds = {part: sum(used.pop(pid, 0) for pid in pids) for part, pids in parts.items()}
        return seconds | {"feed": sum(used.values())}


@asynccontextmanager
async def open_rig(
    latency: timedelta = LATENCY, *, email: str = "mailgun", data: Path | None = None
) -> AsyncIterator[Rig]:
    """With a new cluster, unless `data` is the folder of one to keep."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        rig = Rig(stack, folder, data or folder / "data", latency)
        embedded = stack.enter_context(provide(config.parse({"data_dir": rig.cluster.folder})))
        assert embedded.database_url
        url = embedded.database_url.get_secret_value()
        rig.settings = rig.ask(f"settings {email}") | {
            "database_url": url,
            "encryption_keys": [key.get_secret_value() for key in embedded.encryption_keys],
            "admin_token": _ADMIN_TOKEN,
        }
        rig.settings["email"]["rate_per_second"] = 0
        rig.pool = await asyncpg.create_pool(url, min_size=1, max_size=4)
        stack.callback(rig.pool.terminate)
        yield rig


def _cpu_by_process() -> dict[int, float]:
    """Ours and our descendants'. One that has ended counts in its parent's."""
    ours, seconds = psutil.Process(), {}
    for process in (ours, *ours.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            seconds[process.pid] = sum(process.cpu_times()[:4])
    return seconds


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])
