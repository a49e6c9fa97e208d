"""PostgreSQL's programs: the machine's own, or else conda-forge's."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

from sendonce.embedded.keeper import account, closing, open_private
from sendonce.model import Misconfigured

OLDEST = 15
DOWNLOADED = 18
"""The version that a new cluster gets on a machine that has none."""

# Packages keep the server's programs off the PATH.
_PACKAGED = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/libexec/postgresql*",
    "opt/homebrew/opt/postgresql@*/bin",
    "usr/local/opt/postgresql@*/bin",
)
_PROGRAMS = ("postgres", "initdb", "pg_ctl", "pg_isready")


def find(major: int | None) -> Path:
    """The folder of that version's programs, or of the newest at hand."""
    found = {_major_of(folder): folder for folder in _installed()}
    wanted = major or max((version for version in found if version >= OLDEST), default=DOWNLOADED)
    return found.get(wanted) or _downloaded(wanted)


def _installed() -> Iterator[Path]:
    for pattern in _PACKAGED:
        yield from Path("/").glob(pattern)
    if on_path := shutil.which("postgres"):
        yield Path(on_path).resolve().parent


def _major_of(folder: Path) -> int:
    """0 for programs that are incomplete, or that the server's account cannot run."""
    if not all(os.access(folder / program, os.X_OK) for program in _PROGRAMS):
        return 0
    try:
        answer = subprocess.check_output(
            [folder / "postgres", "--version"], cwd="/", env={}, text=True, **account()
        )
    except (OSError, subprocess.CalledProcessError):
        return 0
    version = re.search(r"\d+", answer)
    return int(version[0]) if version else 0


def _downloaded(major: int) -> Path:
    # Root's home is closed to the account that will run these.
    cache = Path("/var/cache/sendonce") if account() else platformdirs.user_cache_path("sendonce")
    prefix = cache / f"postgresql-{major}"
    complete = prefix / "complete"
    if complete.exists():
        return prefix / "bin"
    umask = os.umask(0o022)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with closing(open_private(cache / "download.lock")) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                print(f"Downloading PostgreSQL {major} from conda-forge, once.", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                # In a thread, as our caller may be inside an event loop.
                with ThreadPoolExecutor() as thread:
                    thread.submit(asyncio.run, install(f"postgresql {major}.*", prefix)).result()
                complete.touch()
    except Exception as error:  # rattler's errors share no base class.
        cause = " ".join(str(error).split())
        raise Misconfigured(
            f"database_url: set it, or install PostgreSQL {major}; the download failed: {cause}"
        ) from None
    finally:
        os.umask(umask)
    return prefix / "bin"


async def install(package: str, prefix: Path) -> None:
    """Put a package of conda-forge's, and all that it needs, into `prefix`."""
    import rattler  # Slow to load, and seldom needed.

    records = await rattler.solve(
        ["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)
