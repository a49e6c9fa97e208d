"""A PostgreSQL cluster in a folder, which runs while any process is using it."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self
from urllib.parse import quote

from sendonce.embedded import binaries, keeper
from sendonce.embedded.keeper import PORT, USER, closing, open_private
from sendonce.model import Misconfigured

_LONGEST_SOCKET_PATH = 103  # On macOS; Linux allows 107.

_PARAMETERS = {
    # The only way in is a socket in the data folder, which is closed to other accounts.
    "listen_addresses": "",
    "unix_socket_directories": ".",
    "unix_socket_permissions": "0700",
    "port": str(PORT),
    "max_connections": "200",
    "shared_buffers": "256MB",
    # Rare checkpoints mean few full-page writes.
    "max_wal_size": "4GB",
    "checkpoint_timeout": "15min",
    # Every message leaves dead rows at the head of the queue.
    "autovacuum_naptime": "10s",
    "autovacuum_vacuum_cost_limit": "1000",
    "random_page_cost": "1.1",
    "jit": "off",
    # Errors quote the values that caused them, and the client is told anyway.
    "log_min_messages": "log",
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
    "log_checkpoints": "off",
}


class Cluster:
    """A context manager that starts or joins the cluster in `folder`, making it if need be.

    `major` picks PostgreSQL's version for a new cluster, and `parameters` override the server's.
    """

    bin_dir: Path

    def __init__(
        self, folder: Path, *, major: int | None = None, parameters: Mapping[str, str] = {}
    ) -> None:
        self.folder = folder.expanduser().resolve()
        self._data = self.folder / "postgres"
        self._major = major
        self._parameters = _PARAMETERS | dict(parameters)

    def exists(self) -> bool:
        return self._data.exists()

    def url(self, database: str = "postgres") -> str:
        host = quote(os.fsencode(self._socket_dir))
        return f"postgresql://{USER}@/{database}?host={host}&port={PORT}"

    @property
    def pid(self) -> int:
        """The postmaster's."""
        return int((self._data / "postmaster.pid").read_bytes().split()[0])

    def crash(self) -> None:
        """Kill the postmaster outright. A keeper starts it again within a second or so."""
        os.kill(self.pid, signal.SIGKILL)

    def __enter__(self) -> Self:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._prepare()
        with ExitStack() as stack:
            users = stack.enter_context(closing(open_private(self.folder / "users.lock")))
            fcntl.flock(users, fcntl.LOCK_SH)  # Waits for a stop that is under way.
            self._socket_dir = self._reachable_socket_dir()
            where = (self.folder, self.bin_dir, self._socket_dir)
            options = [f"--{name}={value}" for name, value in self._parameters.items()]
            # The keeper does this too, unless it has been killed.
            stack.callback(keeper.Keeper(*where, options).leave, users)
            process = stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-I", "-S", keeper.__file__, *where, str(users), *options],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    pass_fds=[users],
                    start_new_session=True,
                )
            )
            assert process.stdout
            if not process.stdout.readline():
                raise self._failure("start")
            # A forked child may hold the pipe open, so the keeper is told in so many words.
            stack.callback(process.communicate, b"leave\n")
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def _prepare(self) -> None:
        with closing(open_private(self.folder / "setup.lock")) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self.exists():
                self._data.chmod(0o700)  # Copies and mounted volumes come back more open.
                self.bin_dir = binaries.find(int((self._data / "PG_VERSION").read_text()))
            else:
                self.bin_dir = binaries.find(self._major)
                self._create(lock)

    def _create(self, lock: int) -> None:
        # Only a finished folder gets the real name. An initdb that outlives us keeps the lock.
        draft = self.folder / "postgres.new"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        if account := keeper.account():
            os.chown(draft, account["user"], account["group"])
        options = ["--encoding=UTF8", "--locale=C", "--auth-local=trust", "--auth-host=reject"]
        if self._parameters.get("fsync") == "off":
            options.append("--no-sync")
        command = [str(self.bin_dir / "initdb"), f"--username={USER}", *options]
        with closing(open_private(self.folder / "postgres.log")) as log:
            if keeper.spawn(command, draft, log, [lock]).wait():
                raise self._failure("make its folder")
        draft.rename(self._data)
        with closing(os.open(self.folder, os.O_RDONLY)) as folder:
            os.fsync(folder)

    def _reachable_socket_dir(self) -> Path:
        socket = os.fsencode(self._data / f".s.PGSQL.{PORT}")
        # To a client, a comma separates hosts.
        if len(socket) <= _LONGEST_SOCKET_PATH and b"," not in socket:
            return self._data
        link = Path(tempfile.mkdtemp(prefix="sendonce-", dir="/tmp"), "socket")
        link.symlink_to(self._data)
        return link

    def _failure(self, step: str) -> Misconfigured:
        log = self.folder / "postgres.log"
        lines = log.read_text(errors="replace").splitlines()[-10:]
        causes = [line for line in lines if "FATAL" in line or "error" in line] or lines
        cause = causes[-1] if causes else "no cause was logged"
        return Misconfigured(f"data_dir: PostgreSQL could not {step}: {cause} (see {log})")
