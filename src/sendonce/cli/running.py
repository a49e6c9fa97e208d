"""What every command does around its work: settings, the database, and errors in one line."""

import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO, TypeVar

import typer

from sendonce.cli.output import cell
from sendonce.model import Invalid, Misconfigured, Refusal

if TYPE_CHECKING:
    from sendonce.config import Settings
    from sendonce.ledger import Ledger

T = TypeVar("T")

Config = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="A TOML file. Default: $SENDONCE_CONFIG."),
]
# For a command that reads no settings, so that a script can pass the option to every command.
UnreadConfig = Annotated[Path | None, typer.Option("--config", hidden=True)]


@contextmanager
def plain_errors() -> Iterator[None]:
    import asyncpg

    from sendonce import db

    try:
        yield
    except (Misconfigured, Refusal) as error:
        typer.echo(f"sendonce: {cell(error)}", err=True)
        raise typer.Exit(2 if isinstance(error, Misconfigured) else 1) from None
    except BrokenPipeError:
        raise
    except (*db.AWAY, asyncpg.PostgresError) as error:
        typer.echo(f"sendonce: {type(error).__name__}: {cell(error)}", err=True)
        raise typer.Exit(1) from None


@contextmanager
def loaded(config_file: Path | None) -> Iterator["Settings"]:
    """The settings, with the embedded database running if they name no other."""
    from sendonce import config, embedded
    from sendonce.telemetry import logs

    with plain_errors():
        settings = config.load(config_file, os.environ)
        logs.configure(settings.telemetry.log_level)
        with embedded.provide(settings) as provided:
            yield provided


def opened(file: Path) -> BinaryIO:
    """A file that the user has named. `-` is stdin."""
    try:
        return sys.stdin.buffer if str(file) == "-" else file.open("rb")
    except OSError as error:
        raise Invalid(f"{file}: {error.strerror}") from None


def with_ledger(
    config_file: Path | None, work: Callable[["Ledger"], Awaitable[T]], *, check_kinds: bool = True
) -> T:
    import uvloop

    from sendonce import db
    from sendonce.ledger import open_ledger

    async def run(settings: "Settings") -> T:
        # asyncio's own handler could not end a wait for an answer, or for a pipe's next line.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        async with AsyncExitStack() as stack:
            opening = open_ledger(settings, check_kinds=check_kinds)
            try:
                ledger = await stack.enter_async_context(opening)
            except db.AWAY as error:
                cause = str(error) or type(error).__name__
                raise Refusal(f"database_url: PostgreSQL cannot be reached: {cause}") from None
            return await work(ledger)

    with loaded(config_file) as settings:
        return uvloop.run(run(settings))
