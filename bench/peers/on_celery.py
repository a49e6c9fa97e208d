"""Celery on a Redis that keeps nothing on disk. Run as a program, this is its worker."""

import asyncio
import shutil
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import celery
import redis
import uvloop

from bench.contenders import RECOVERY_SECONDS, Tuning
from bench.peers.handler import READY, Handler, Peer


class Celery(Peer):
    best = Tuning(2, 200, 16)
    sweep = [
        Tuning(processes, *rest)
        for processes in (1, 2, 3)
        for rest in ((50, 64), (100, 4), (100, 16), (200, 16))
    ]

    async def start(self) -> None:
        if not shutil.which("redis-server"):
            sys.exit("Celery needs redis-server on PATH. Debian, Homebrew and conda-forge have it.")
        socket = self.rig.folder / "redis"
        self.rig.start("redis-server", "--port", 0, "--unixsocket", socket, "--save", "")
        self._redis = self.rig.stack.enter_context(redis.Redis(unix_socket_path=str(socket)))

        async def listening() -> object:
            with suppress(redis.ConnectionError):
                return self._redis.ping()
            return False

        await self.rig.until(listening)
        # A live worker must get through all that it has prefetched in this time.
        timeout = 3 * RECOVERY_SECONDS if self.killed else 3600
        self._app = self.rig.stack.enter_context(_app(str(socket), timeout))
        await self.start_workers(socket, timeout, self.concurrency, self.tuning.prefetch)

    async def offer(self, events: Sequence[bytes]) -> None:
        def publish() -> None:
            with self._app.producer_or_acquire() as producer:
                for event in events:
                    self._app.send_task("notify", [event.decode()], producer=producer, argsrepr="")

        await asyncio.to_thread(publish)

    async def busy(self) -> bool:
        return bool(self._redis.exists("celery", "unacked"))


def _app(socket: str, timeout: int) -> celery.Celery:
    app = celery.Celery(broker=f"redis+socket://{socket}")
    app.conf.update(
        task_acks_late=True,
        task_ignore_result=True,
        task_protocol=1,
        worker_disable_rate_limits=True,
        worker_enable_remote_control=False,
        worker_redirect_stdouts=False,
        broker_transport_options={
            "visibility_timeout": timeout,
            "unacked_restore_interval": 1,
            "unacked_restore_throttle": 1,
            "unacked_mutex_expire": RECOVERY_SECONDS,
        },
    )
    return app


def _work(socket: str, timeout: int, concurrency: int, prefetch: int) -> None:
    """The pool's threads hand their jobs to one event loop, and so to the same fast clients."""
    loop = uvloop.new_event_loop()
    handler = loop.run_until_complete(Handler.open(batched=True))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    app = _app(socket, timeout)

    def notify(task: Any, payload: str) -> None:
        asyncio.run_coroutine_threadsafe(handler.handle(task.request.id, payload), loop).result()

    app.task(name="notify", bind=True)(notify)
    celery.signals.worker_ready.connect(lambda **_: print(READY, flush=True), weak=False)
    sizes = (f"--concurrency={concurrency}", f"--prefetch-multiplier={prefetch}")
    quiet = ("--without-gossip", "--without-mingle", "--without-heartbeat")
    app.worker_main(["worker", "--pool=threads", *sizes, *quiet])


if __name__ == "__main__":
    _work(sys.argv[1], *map(int, sys.argv[2:]))
