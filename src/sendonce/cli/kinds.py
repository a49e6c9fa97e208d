"""`sendonce kinds`."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from sendonce.cli.groups import group
from sendonce.cli.output import Json, actor, print_json, print_table
from sendonce.cli.running import Config, with_ledger

if TYPE_CHECKING:
    from sendonce.ledger import Ledger
    from sendonce.ledger.kinds import Change

app = group("Show or change how each event type's fact key is made.")


@app.command("list")
def list_kinds(as_json: Json = False, config: Config = None) -> None:
    """Show what the database remembers, and where the settings differ."""
    from sendonce.ledger import kinds

    async def read(ledger: "Ledger") -> list[dict[str, object]]:
        wanted = {name: kinds.Keying.of(route) for name, route in ledger.settings.routes.items()}
        return [
            {"eventType": name, **own._asdict(), "changed": wanted.get(name, own) != own}
            for name, own in sorted((wanted | await kinds.known(ledger.pool)).items())
        ]

    items = with_ledger(config, read, check_kinds=False)
    if as_json:
        print_json({"items": items})
    else:
        headings = ["event type", "kind", "key", "per", "changed in the settings"]
        print_table(headings, [list(item.values()) for item in items])


@app.command()
def rename(
    event_type: str,
    keep_history: Annotated[
        bool, typer.Option("--keep-history", help="What was told stays told.")
    ] = False,
    tell_again: Annotated[
        bool, typer.Option("--tell-again", help="Start afresh: a repeat is sent again.")
    ] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Accept a route's changed kind, key or per. Stop every process first."""
    from sendonce.ledger import kinds

    if keep_history and tell_again:
        raise typer.BadParameter("choose --keep-history or --tell-again, not both")
    change = with_ledger(
        config,
        lambda ledger: kinds.change(ledger.pool, ledger.settings.routes, event_type),
        check_kinds=False,
    )
    typer.echo("\n".join(_explain(change)), err=True)
    keep = keep_history or (not tell_again and _ask())
    with_ledger(
        config,
        lambda ledger: kinds.rename(
            ledger.pool, ledger.process, change, keep_history=keep, actor=actor()
        ),
        check_kinds=False,
    )
    if as_json:
        print_json({"eventType": event_type, **change.new._asdict(), "keptHistory": keep})
    else:
        typer.echo(f"Renamed. {'History carries over' if keep else 'History starts afresh'}.")


def _explain(change: "Change") -> Iterator[str]:
    event_type, old, new, sharing = change
    for field, was, now in zip(old._fields, old, new, strict=True):
        if was != now:
            yield f"{event_type}: {field} changes from {was or 'unset'} to {now or 'unset'}."
    if old.kind != new.kind and sharing:
        yield (
            f"“{old.kind}” is also the kind of {', '.join(sharing)}. Unless that is renamed too, "
            "an order that has both events will get both messages."
        )
    if old.per and not new.per:
        yield f"From now on, only the first {old.per} of each {new.key} is told."

    keeping = "What was told stays told, so a replay sends nothing."
    if new.per and new.per != old.per:
        keeping += f" Where one was told already, no further {new.per} will be."
    again = "Customers who were told are told again when a repeat comes under a new event id."
    yield f"--keep-history: {change.obstacle(keep_history=True) or keeping}"
    yield f"--tell-again: {change.obstacle(keep_history=False) or again}"


def _ask() -> bool:
    if not sys.stdin.isatty():
        raise typer.BadParameter("choose --keep-history or --tell-again")
    answer = ""
    while answer not in ("keep-history", "tell-again"):
        answer = typer.prompt("Type keep-history or tell-again", err=True).strip(" -")
    return answer == "keep-history"
