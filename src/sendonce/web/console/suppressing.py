"""The suppression list."""

from fastapi import APIRouter, Response

from sendonce.ledger.asking import Paging
from sendonce.ledger.providers import suppressions
from sendonce.model import Channel
from sendonce.web.console.rendering import url
from sendonce.web.console.visits import Operator

router = APIRouter(prefix="/admin/suppressions")


@router.get("")
async def listing(visit: Operator, channel: Channel = Channel.EMAIL) -> Response:
    contact = visit.contact()
    found = await suppressions.search(visit.ledger, contact, channel, visit.read(Paging))
    return visit.page("suppressions.html", found=found, contact=contact, channel=channel)


@router.post("/search")
async def search(visit: Operator) -> Response:
    typed = visit.given.get("q", "").strip()
    contact = typed and visit.seal_contact(typed)
    return visit.go(url(router.prefix, channel=visit.given.get("channel"), contact=contact))


@router.post("")
async def add(visit: Operator) -> Response:
    address, reason = visit.given.get("address", ""), visit.given.get("reason")
    entry = await suppressions.add_address(visit.ledger, address, reason, actor=visit.actor)
    return visit.go(router.prefix, f"{entry.contact} is on the list, and gets no more email.")


@router.post("/{id}/remove")
async def remove(visit: Operator, id: str) -> Response:
    entry = await suppressions.remove(visit.ledger, id, actor=visit.actor)
    saying = f"{entry.contact} is off the list. What was skipped meanwhile needs “Send again”."
    return visit.go(url(router.prefix, channel=entry.channel), saying)
