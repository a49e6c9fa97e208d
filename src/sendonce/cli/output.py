"""What commands print, for a person or a program, and what they ask before they act."""

import getpass
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated

import msgspec
import typer

from sendonce.model import Refusal

Json = Annotated[bool, typer.Option("--json", help="Print JSON, in the API's shapes.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def print_json(value: object) -> None:
    """One line. Structs name their own fields: declare them with `rename="camel"`."""
    typer.echo(msgspec.json.encode(value))


def cell(value: object) -> str:
    """A value on one line, with nothing in it that a terminal would obey."""
    match value:
        case None | "":
            return "-"
        case bool():
            return "yes" if value else "no"
        case datetime():
            return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        case list() | tuple():
            return ", ".join(map(cell, value)) or "-"
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if _is_harmless(c) else c.encode("unicode_escape").decode() for c in text)


def _is_harmless(character: str) -> bool:
    # Money and dates are written with no-break spaces, which Python counts as unprintable.
    return character.isprintable() or character in "\u00a0\u202f"


def print_text(text: str) -> None:
    """Users' text, with its line breaks."""
    for line in text.splitlines():
        typer.echo(cell(line.expandtabs()) if line else "")


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "Nothing found."
) -> None:
    """A line a row, never cut or wrapped, so that an id can be copied and a row found by grep."""
    from rich.cells import cell_len

    lines = [[heading.upper() for heading in headings], *([*map(cell, row)] for row in rows)]
    if len(lines) == 1:
        typer.echo(empty)
        return
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        padded = (c + " " * (width - cell_len(c)) for c, width in zip(line, widths, strict=True))
        typer.secho("  ".join(padded).rstrip(), bold=number == 0 or None)


def print_bytes(data: bytes) -> None:
    """As they are into a file or a pipe, and as text on a terminal."""
    if sys.stdout.isatty():
        print_text(data.decode(errors="backslashreplace"))
    else:
        typer.echo(data, nl=False)


def report(result: object, as_json: bool, sentence: str) -> None:
    """What a change came to."""
    if as_json:
        print_json(result)
    else:
        typer.echo(cell(sentence))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def print_struct(struct: msgspec.Struct, *, without: Sequence[str] = ()) -> None:
    fields = msgspec.structs.asdict(struct).items()
    print_fields({name.replace("_", " "): value for name, value in fields if name not in without})


def print_fields(fields: Mapping[str, object]) -> None:
    width = max(map(len, fields), default=0)
    for name, value in fields.items():
        typer.echo(f"{name:{width}}  {cell(value)}")


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function that adds to the work done. The bar is on stderr, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return

    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.advance(task, done)


def confirm(question: str, yes: bool) -> None:
    """Ends the command unless `--yes` was given or a person at a terminal agrees."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise Refusal(f"{question} Pass --yes to confirm.")
    typer.confirm(cell(question), abort=True, err=True)


def actor() -> str:
    """Who the audit trail says did it."""
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return f"cli:{os.getuid()}"
