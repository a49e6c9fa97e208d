"""One message: what the customer got, how it went, and what can be done about it."""

from fastapi import APIRouter, Response

from sendonce.ledger.providers import suppressions
from sendonce.ledger.support import actions, notifications
from sendonce.model import Channel, Status
from sendonce.web.console import rendering
from sendonce.web.console.visits import Operator

router = APIRouter(prefix="/admin/log/messages")


@router.get("/{id}")
async def message(visit: Operator, id: int) -> Response:
    item = await notifications.get(visit.ledger, id)
    suppressed = []
    if item.channel is Channel.EMAIL:
        suppressed = (await suppressions.search(visit.ledger, item.contact)).items
    return visit.page(
        "message.html", item=item, suppressed=suppressed, contact=visit.seal_contact(item.contact)
    )


@router.get("/{id}/html")
async def html(visit: Operator, id: int) -> Response:
    return rendering.frame((await notifications.get(visit.ledger, id)).content.html)


@router.post("/{id}/retry")
async def retry(visit: Operator, id: int) -> Response:
    confirm = "confirm" in visit.given
    retried = await actions.retry(visit.ledger, id, actor=visit.actor, confirm=confirm)
    held = retried.status is Status.IN_DOUBT
    return visit.go(f"{router.prefix}/{id}", "Held as a doubt." if held else "Queued again.")


@router.post("/{id}/abandon")
async def abandon(visit: Operator, id: int) -> Response:
    await actions.abandon(visit.ledger, id, actor=visit.actor)
    return visit.go(f"{router.prefix}/{id}", "Abandoned. It will not be tried again.")


@router.post("/{id}/send-again")
async def send_again(visit: Operator, id: int) -> Response:
    copy = await actions.send_again(visit.ledger, id, actor=visit.actor)
    return visit.go(f"{router.prefix}/{copy.id}", f"This is the copy of message {id}.")
