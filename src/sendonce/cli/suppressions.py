"""`sendonce suppressions`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from sendonce.cli import output, searching
from sendonce.cli.groups import group
from sendonce.cli.output import Json
from sendonce.cli.running import Config, with_ledger
from sendonce.model import Channel

if TYPE_CHECKING:
    from sendonce.ledger.asking import Paging

app = group("Keep the list of addresses that nothing is sent to.")


@app.command("list")
@searching.takes(paging=searching.paging)
def search(
    paging: "Paging",
    contact: Annotated[str | None, typer.Option(help="An address, a domain or a token.")] = None,
    channel: Annotated[
        Channel, typer.Option(case_sensitive=False, help="PUSH lists device tokens.")
    ] = Channel.EMAIL,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """List or search them, newest first. Only masked forms are kept."""
    from sendonce.ledger.providers import suppressions

    searching.print_page(
        with_ledger(config, lambda ledger: suppressions.search(ledger, contact, channel, paging)),
        as_json,
        "id contact since reason",
        lambda entry: (entry.id, entry.contact, entry.created_at, entry.reason),
    )


@app.command()
def add(
    address: Annotated[str, typer.Argument(metavar="ADDRESS")],
    reason: Annotated[str | None, typer.Option(help="Shown with each skipped message.")] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Send no more email to an address."""
    from sendonce.ledger.providers import suppressions

    work = partial(suppressions.add_address, address=address, reason=reason, actor=output.actor())
    entry = with_ledger(config, work)
    output.report(entry, as_json, f"{entry.contact} is on the list: {entry.reason}")


@app.command()
def remove(
    which: Annotated[str, typer.Argument(metavar="CONTACT", help="An address, a token or an id.")],
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Take one off the list. What was skipped meanwhile stays skipped."""
    from sendonce.ledger.providers import suppressions

    entry = with_ledger(
        config, lambda ledger: suppressions.remove(ledger, which, actor=output.actor())
    )
    output.report(entry, as_json, f"{entry.contact} is off the list.")
