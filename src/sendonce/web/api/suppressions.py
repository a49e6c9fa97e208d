"""The list of addresses and tokens that nothing is sent to."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from msgspec import Meta, Struct

from sendonce.ledger.asking import Page, Paging
from sendonce.ledger.providers import suppressions
from sendonce.ledger.providers.suppressions import Suppression
from sendonce.model import Channel
from sendonce.web.api import wire
from sendonce.web.api.document import described
from sendonce.web.auth import Operator
from sendonce.web.context import Ctx

router = APIRouter(prefix="/api/v1/suppressions", tags=["suppressions"])


class Sought(Struct):
    contact: Annotated[str, Meta(description="A whole address or token, or a domain.")] | None = (
        None
    )
    channel: Channel = Channel.EMAIL


class Listing(Struct, forbid_unknown_fields=True):
    contact: str
    reason: str | None = None


@router.get("", **described(Page[Suppression], query=[Sought, Paging]))
async def search_suppressions(request: Request, context: Ctx, _: Operator) -> Response:
    where, paging = wire.paged(request, Sought)
    return wire.reply(
        await suppressions.search(context.ledger, where.contact, where.channel, paging)
    )


@router.post("", **described(Suppression, body=Listing, errors=[409]))
async def add_suppression(request: Request, context: Ctx, caller: Operator) -> Response:
    """An address that is listed already keeps its first reason and date."""
    new = await wire.body(request, Listing)
    return wire.reply(
        await suppressions.add_address(context.ledger, new.contact, new.reason, actor=caller.name)
    )


@router.delete("/{id:path}", **described())
async def remove_suppression(id: str, context: Ctx, caller: Operator) -> None:
    """By the entry's id, or by the address itself."""
    await suppressions.remove(context.ledger, id, actor=caller.name)
