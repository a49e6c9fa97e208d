"""An action on all that a filter matches: first the count, and only then the change."""

from collections.abc import Awaitable
from typing import Protocol

from fastapi import Response
from msgspec import Struct

from sendonce.ledger.support.bulk import Result
from sendonce.web.console import words
from sendonce.web.console.visits import Visit


class Run(Protocol):
    def __call__(self, *, actor: str, dry_run: bool) -> Awaitable[Result]: ...


class _Answer(Struct):
    agreed: int | None = None
    """The count that the operator was shown."""


async def count_then_run(
    visit: Visit, run: Run, deed: words.Deed, where: dict[str, str], back: str
) -> Response:
    agreed = visit.read(_Answer).agreed
    matched = (await run(actor=visit.actor, dry_run=True)).matched
    if agreed is None or matched > agreed:
        shown = where | ({"contact": visit.contact()} if "contact" in where else {})
        return visit.page(
            "confirm.html",
            deed=deed,
            matched=matched,
            grown=agreed is not None,
            where=where,
            shown=shown,
            back=back,
        )
    changed = (await run(actor=visit.actor, dry_run=False)).changed
    return visit.go(back, f"{deed.done} {words.counted(changed, deed.noun)}.")
