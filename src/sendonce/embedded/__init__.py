"""A private PostgreSQL, with its secrets, for those who have set no `database_url`."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs
from pydantic import SecretStr

from sendonce import config, crypto
from sendonce.config import Settings
from sendonce.embedded.cluster import Cluster
from sendonce.model import Misconfigured

__all__ = ["Cluster", "default_data_dir", "provide"]


def default_data_dir() -> Path:
    if os.geteuid() == 0:
        return Path("/var/lib/sendonce")
    return platformdirs.user_data_path("sendonce")


@contextmanager
def provide(settings: Settings) -> Iterator[Settings]:
    """Yield settings that name a running database, starting or joining the private one."""
    if settings.database_url:
        yield settings
        return
    cluster = Cluster(settings.data_dir or default_data_dir())
    with ExitStack() as stack:
        try:
            cluster.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            files = _secret_files(settings, cluster)
            stored = config.parse({f"{name}_file": file for name, file in files.items()})
            stack.enter_context(cluster)
        except OSError as error:
            path = error.filename or cluster.folder
            raise Misconfigured(f"data_dir: {path}: {error.strerror}") from None
        yield settings.model_copy(
            update={name: getattr(stored, name) for name in files}
            | {"data_dir": cluster.folder, "database_url": SecretStr(cluster.url())}
        )


def _secret_files(settings: Settings, cluster: Cluster) -> dict[str, Path]:
    """The files that hold the secrets that are unset, by the setting's name."""
    files = {}
    if not settings.encryption_keys:
        keys = files["encryption_keys"] = cluster.folder / "encryption_keys"
        # The key is on disk before the cluster is, so a cluster without one has lost it.
        if not cluster.exists():
            _write_once(keys, crypto.new_key())
        elif not keys.exists():
            raise Misconfigured(
                f"encryption_keys: the database in {cluster.folder} needs the key that it was "
                f"made with; set it, or restore {keys}"
            )
    if not settings.admin_token:
        token = files["admin_token"] = cluster.folder / "admin_token"
        _write_once(token, secrets.token_urlsafe(36))
    return files


def _write_once(file: Path, line: str) -> None:
    # A link appears whole, and fails for all but the first of those who race.
    with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft, suppress(FileExistsError):
        print(line, file=draft, flush=True)
        os.fsync(draft.fileno())
        file.hardlink_to(draft.name)
