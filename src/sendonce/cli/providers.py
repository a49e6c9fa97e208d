"""`sendonce providers`."""

from typing import Annotated

import typer

from sendonce.cli import output
from sendonce.cli.groups import group
from sendonce.cli.output import Json
from sendonce.cli.running import Config, with_ledger

app = group("See, pause and resume the providers.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="mailgun, smtp, resend or fcm.")]


@app.command("list")
def states(as_json: Json = False, config: Config = None) -> None:
    """List those that are set up: email in the order of failover, then push."""
    from sendonce.ledger.providers import pauses

    providers = with_ledger(config, pauses.providers)
    if as_json:
        output.print_json(providers)
        return
    rows = [
        (p.name, p.channel, "paused" if p.paused else "active", p.paused_at, p.held_by, p.reason)
        for p in providers
    ]
    headings = ("name", "channel", "state", "since", "by", "reason")
    output.print_table(headings, rows, empty="No provider is set up.")


@app.command()
def pause(name: Name, as_json: Json = False, config: Config = None) -> None:
    """Stop sending through one, in every process, until it is resumed."""
    from sendonce.ledger.providers import pauses

    provider = with_ledger(config, lambda ledger: pauses.hold(ledger, name, actor=output.actor()))
    output.report(provider, as_json, f"{provider.name} is paused.")


@app.command()
def resume(name: Name, as_json: Json = False, config: Config = None) -> None:
    """End a pause, whether an operator or a fault began it."""
    from sendonce.ledger.providers import pauses

    actor = output.actor()
    provider = with_ledger(config, lambda ledger: pauses.release(ledger, name, actor=actor))
    output.report(provider, as_json, f"{provider.name} is active.")
