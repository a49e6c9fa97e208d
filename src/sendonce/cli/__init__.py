"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from sendonce.cli import (
    checking,
    demo,
    events,
    keys,
    kinds,
    ledger,
    notifications,
    providers,
    purge,
    send,
    serving,
    suppressions,
    templates,
    users,
)
from sendonce.cli.groups import Group
from sendonce.cli.output import cell

app = typer.Typer(
    name="sendonce",
    help="One business fact, one message: never twice, never silently lost.",
    cls=Group,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(serving.serve)
app.command()(send.send)
app.command()(checking.check)
app.add_typer(notifications.app, name="notifications")
app.add_typer(events.app, name="events")
app.add_typer(templates.app, name="templates")
app.add_typer(providers.app, name="providers")
app.add_typer(suppressions.app, name="suppressions")
app.add_typer(users.app, name="users")
app.add_typer(keys.app, name="keys")
app.add_typer(kinds.app, name="kinds")
app.add_typer(ledger.app, name="ledger")
app.command()(purge.purge)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"sendonce {version('sendonce')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="sendonce", standalone_mode=False))
    except typer.Abort:
        sys.exit("sendonce: Nothing was changed.")
    except typer.TyperException as error:
        typer.echo(f"sendonce: {cell(error.format_message())}", err=True)
        sys.exit(error.exit_code)
