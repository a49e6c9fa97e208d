"""The operators' features, through each interface, at a usual size and at ten times that."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from bench import history, job
from bench.contenders import Sendonce, Tuning
from bench.report import Report
from bench.rig import Rig, open_rig
from sendonce import crypto, db
from sendonce.model import Status

_USERS = 100
_NOTIFICATIONS = "SELECT count(*) FROM notifications"
_FAILED = f"{_NOTIFICATIONS} WHERE status = 'FAILED'"
_FACTS = "SELECT count(*) FROM sends"
_NAMED = "SELECT count(user_id) FROM messages"
_TEMPLATE = "order.paid.email"
_LINE = "{% if amount %}Order ${orderNumber} is paid: ${amount}.{% endif %}\n"


async def features(report: Report, *, size: int = 20_000) -> None:
    """send, import, purge, rotation, bulk Retry, erasure, export and preview, by CLI and API."""
    runs = []
    for notifications in (size, 10 * size):
        async with open_rig() as rig:
            runs.append(await _Tour(rig, notifications).run())
    usual, tenfold = runs
    rows = [
        {"feature": name, "rows": work, "s": seconds}
        | dict(zip(("10x rows", "10x s"), tenfold[name], strict=True))
        | {"growth": tenfold[name][1] / seconds}
        for name, (work, seconds) in usual.items()
    ]
    report.table("Features", rows)


class _Tour:
    """Each step leaves the database as the next one needs it."""

    def __init__(self, rig: Rig, size: int) -> None:
        self._rig, self._size = rig, size
        self._service = Sendonce(rig, Tuning(1))
        self._times: dict[str, tuple[int, float]] = {}

    async def run(self) -> dict[str, tuple[int, float]]:
        rig, old = self._rig, timedelta(days=180)
        await history.fill(rig, self._size, age=old, users=_USERS, status=Status.FAILED)
        async with self._timed("any command: `kinds list`", 1):
            await rig.sendonce("kinds", "list")
        await self._rotate()
        await self._service.start("--roles", "web")
        await self._preview()
        await self._people()
        await self._retry()
        # Chores hold back while anything waits to be sent.
        await rig.pool.execute("UPDATE notifications SET status = 'FAILED' WHERE status = 'QUEUED'")
        async with self._timed("purge, CLI", _NOTIFICATIONS):
            await rig.sendonce("purge")
        await self._take_in()
        return self._times

    @asynccontextmanager
    async def _timed(self, name: str, work: int | str) -> AsyncIterator[None]:
        """`work` is how much there is to do, or the query for a count that it must change."""
        count = self._rig.pool.fetchval
        before, began = await count(work) if isinstance(work, str) else 0, time.perf_counter()
        yield
        seconds = time.perf_counter() - began
        if not (done := abs(await count(work) - before) if isinstance(work, str) else work):
            raise RuntimeError(f"{name} did nothing.")
        self._times[name] = (done, seconds)

    async def _call(self, method: str, path: str, body: Any = None) -> None:
        url = f"{self._service.urls[0]}/api/v1/{path}"
        async with self._rig.http.request(method, url, json=body) as reply:
            await reply.read()

    def _file(self, name: str, content: str) -> str:
        (self._rig.folder / name).write_text(content)
        return str(self._rig.folder / name)

    async def _preview(self) -> None:
        lines = max(self._size // 1000, 1)
        text = self._file("text", _LINE * lines)
        async with self._timed("preview, CLI", lines):
            await self._rig.sendonce("templates", "preview", _TEMPLATE, "en", "--text", text)
        draft = {"subject": "Paid", "text": _LINE * lines}
        async with self._timed("preview, API", lines):
            await self._call("POST", f"templates/{_TEMPLATE}/en/preview", draft)

    async def _people(self) -> None:
        (one, held), (other, _) = await self._rig.pool.fetch(
            "SELECT user_id, count(*) FROM messages GROUP BY 1 ORDER BY 2 DESC LIMIT 2"
        )
        async with self._timed("export, CLI", held):
            await self._rig.sendonce("users", "export", one)
        async with self._timed("export, API", held):
            await self._call("GET", f"users/{one}/export")
        async with self._timed("erasure, CLI", _NAMED):
            await self._rig.sendonce("users", "erase", one, "--yes")
        async with self._timed("erasure, API", _NAMED):
            await self._call("DELETE", f"users/{other}")

    async def _retry(self) -> None:
        async with self._timed("bulk Retry, CLI", _FAILED):
            await self._rig.sendonce("notifications", "retry-all", "--channel", "email", "--yes")
        async with self._timed("bulk Retry, API", _FAILED):
            await self._call("POST", "notifications/retry", {"channel": "PUSH", "dryRun": False})

    async def _take_in(self) -> None:
        stream = job.Stream()
        events = self._file("events.jsonl", b"\n".join(stream.take(self._size)).decode())
        async with self._timed("send, CLI", _FACTS):
            await self._rig.sendonce("send", events)
        more = stream.take(self._size)
        async with self._timed("send, API", _FACTS):
            await self._service.offer(more)
        told = (f"{stream.fact()['orderId']},paid,2024-05-06T07:08:09Z" for _ in range(self._size))
        facts = self._file("facts.csv", "\n".join(["order_id,kind,sent_at", *told]))
        async with self._timed("ledger import, CLI", _FACTS):
            await self._rig.sendonce("ledger", "import", facts)

    async def _rotate(self) -> None:
        """One pass of re-encryption, without the minute for which an old key first rests."""
        rig = self._rig
        [old] = crypto.Keyring(rig.settings["encryption_keys"]).key_ids
        rig.settings["encryption_keys"].insert(0, crypto.new_key())
        await self._service.start("--roles", "upkeep", retention=history.FOR_EVER)
        await rig.pool.execute("UPDATE keys SET used_at = 'epoch' WHERE id = $1", old)

        async def passed() -> object:
            return await rig.pool.fetchval("SELECT used_at > 'epoch' FROM keys WHERE id = $1", old)

        sealed = f"SELECT count(*) FROM messages WHERE position('\\x{old.hex()}' IN content) = 1"
        async with self._timed("key rotation", sealed):
            await db.notify(rig.pool, "upkeep")
            await rig.until(passed)
        await self._service.stop()
