"""The process that keeps the server up for one user of a cluster, and outlives that user.

Every user has a keeper, and they agree through two locks, which the kernel frees however
their holders die:

- `users.lock` is shared by all users. Whoever can take it alone was the last, and stops the server.
- `server.lock` is inherited by every process of the server. Whoever can take it starts one.

This file runs as a script on the standard library alone, so that it starts fast and stays small.
"""

import fcntl
import os
import pwd
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PORT = 5432  # Only names the socket: nothing listens on TCP.
USER = "sendonce"


def open_private(file: Path) -> int:
    return os.open(file, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)


@contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def account() -> dict[str, Any]:
    """Popen's arguments for the account that runs PostgreSQL, which refuses to be root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def spawn(
    command: Sequence[str | Path], data: Path, output: int, inherit: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    """Start one of PostgreSQL's programs on a data folder, out of reach of Ctrl-C."""
    with closing(os.open(data, os.O_RDONLY)) as folder:
        # An open folder lets `nobody` in without passing through root's folders above it.
        path = f"/proc/self/fd/{folder}" if account() else str(data)
        return subprocess.Popen(
            command,
            env={"PGDATA": path, "PATH": os.defpath},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[folder, *inherit],
            start_new_session=True,
            **account(),
        )


def _try_alone(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _user_leaves(*, within: float) -> bool:
    # Our input is a pipe from the user, which closes however that process ends.
    return bool(select.select([sys.stdin], [], [], within)[0])


@dataclass
class Keeper:
    folder: Path
    bin_dir: Path
    socket_dir: Path
    options: list[str]
    child: subprocess.Popen[bytes] | None = None

    def start(self) -> bool:
        """Wait until the server answers, whoever starts it. False if there is no point."""
        probe = [f"{self.bin_dir}/pg_isready", "-q", "-h", str(self.socket_dir), "-p", str(PORT)]
        while subprocess.call([*probe, "-U", USER, "-d", "postgres"], env={}):
            if self.child and self.child.poll() not in (None, -signal.SIGKILL):
                return False
            self.revive()
            if _user_leaves(within=0.02):
                return False
        return True

    def revive(self) -> None:
        if self.child and self.child.poll() is None:
            return
        data = self.folder / "postgres"
        with closing(open_private(self.folder / "server.lock")) as lock:
            if not _try_alone(lock):
                return
            # PostgreSQL would trust the pid in these, which may be a zombie's or a stranger's.
            for stale in ("postmaster.pid", f".s.PGSQL.{PORT}.lock"):
                (data / stale).unlink(missing_ok=True)
            with closing(open_private(self.folder / "postgres.log")) as log:
                self.child = spawn([self.bin_dir / "postgres", *self.options], data, log, [lock])

    def leave(self, users: int) -> None:
        """Give up this user's share, and stop the server if it was the last."""
        fcntl.flock(users, fcntl.LOCK_UN)
        if _try_alone(users):
            stop = [str(self.bin_dir / "pg_ctl"), "stop", "--mode=fast", "--no-wait"]
            with closing(open_private(self.folder / "server.lock")) as lock:
                while not _try_alone(lock):
                    spawn(stop, self.folder / "postgres", subprocess.DEVNULL).wait()
                    time.sleep(0.02)
            fcntl.flock(users, fcntl.LOCK_UN)
        if self.socket_dir != self.folder / "postgres":  # This user's own short cut to it.
            shutil.rmtree(self.socket_dir.parent, ignore_errors=True)


def main(folder: str, bin_dir: str, socket_dir: str, users: str, *options: str) -> None:
    keeper = Keeper(Path(folder), Path(bin_dir), Path(socket_dir), list(options))
    try:
        if keeper.start():
            os.write(sys.stdout.fileno(), b"ready\n")
            while not _user_leaves(within=0.5):
                keeper.revive()
    except BrokenPipeError:
        pass  # The user was killed while it waited.
    finally:
        keeper.leave(int(users))


if __name__ == "__main__":
    main(*sys.argv[1:])
