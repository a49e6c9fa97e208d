"""The log, and what an operator does to a notification."""

import re
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from msgspec import Meta, Struct

from sendonce.ledger.asking import Page, Paging
from sendonce.ledger.support import actions, bulk, log, notifications
from sendonce.web.api import wire
from sendonce.web.api.document import described
from sendonce.web.auth import Operator
from sendonce.web.context import Ctx

router = APIRouter(prefix="/api/v1/notifications", tags=["notifications"])

Id = Annotated[str, Path(examples=["7"])]


class NotificationSelection(log.Filter, kw_only=True):
    """A dry run changes nothing, and gives the count."""

    dry_run: bool


class Confirmation(Struct):
    confirm: Annotated[bool, Meta(description="Retry it though it may have been sent.")] = False


def _number(id: str) -> int:
    if not re.fullmatch("[0-9]{1,19}", id):
        raise notifications.not_found()
    return int(id)


@router.get("", **described(Page[log.Notification], query=[log.Filter, Paging]))
async def search_notifications(request: Request, context: Ctx, _: Operator) -> Response:
    return wire.reply(await log.search(context.ledger, *wire.paged(request, log.Filter)))


@router.post("/retry", **described(bulk.Result, body=NotificationSelection))
async def retry_notifications(request: Request, context: Ctx, caller: Operator) -> Response:
    """Retry every FAILED one that matches. A doubt is never retried in bulk."""
    where = await wire.body(request, NotificationSelection)
    return wire.reply(
        await actions.retry_all(context.ledger, where, actor=caller.name, dry_run=where.dry_run)
    )


@router.post("/abandon", **described(bulk.Result, body=NotificationSelection))
async def abandon_notifications(request: Request, context: Ctx, caller: Operator) -> Response:
    """Abandon every one that matches. `status` must be given."""
    where = await wire.body(request, NotificationSelection)
    return wire.reply(
        await actions.abandon_all(context.ledger, where, actor=caller.name, dry_run=where.dry_run)
    )


@router.get("/{id}", **described(notifications.Detail))
async def get_notification(id: Id, context: Ctx, _: Operator) -> Response:
    return wire.reply(await notifications.get(context.ledger, _number(id)))


@router.post("/{id}/retry", **described(log.Notification, query=[Confirmation], errors=[409]))
async def retry_notification(id: Id, request: Request, context: Ctx, caller: Operator) -> Response:
    """From FAILED, or with `confirm` from IN_DOUBT."""
    confirm = wire.query(request, Confirmation).confirm
    return wire.reply(
        await actions.retry(context.ledger, _number(id), actor=caller.name, confirm=confirm)
    )


@router.post("/{id}/abandon", **described(errors=[409]))
async def abandon_notification(id: Id, context: Ctx, caller: Operator) -> None:
    """From FAILED, IN_DOUBT or QUEUED."""
    await actions.abandon(context.ledger, _number(id), actor=caller.name)


@router.post("/{id}/send-again", **described(log.Notification, status=201, errors=[409]))
async def send_again(id: Id, context: Ctx, caller: Operator) -> Response:
    """Make a deliberate copy of a finished notification. Each can be copied once."""
    return wire.reply(await actions.send_again(context.ledger, _number(id), actor=caller.name), 201)
