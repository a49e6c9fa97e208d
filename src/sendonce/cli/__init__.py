"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import typer

from sendonce.cli import serving

app = typer.Typer(
    name="sendonce",
    help="One business fact, one message: never twice, never silently lost.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(serving.serve)


def main() -> None:
    app()
