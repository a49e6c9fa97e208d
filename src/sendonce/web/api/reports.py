"""Views across the ledger: an order, a person, the counts, the overview and the audit."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from msgspec import Meta, Struct, field
from msgspec.structs import asdict

from sendonce.ledger import counts
from sendonce.ledger.asking import Page, Paging
from sendonce.ledger.support import audit, inbox, overview, timelines
from sendonce.model import Channel
from sendonce.web.api import wire
from sendonce.web.api.document import described
from sendonce.web.auth import Admin, Operator, Service
from sendonce.web.context import Ctx

router = APIRouter(prefix="/api/v1", tags=["reports"])

OrderId = Annotated[str, Path(alias="orderId", examples=["order-9912"])]
UserId = Annotated[str, Path(alias="userId", examples=["u-1"])]


class Counted(Struct, rename="camel"):
    since: datetime | None = field(default=None, name="from")
    until: datetime | None = field(default=None, name="to")
    step: counts.Step = counts.Step.HOUR
    channel: Channel | None = None
    event_type: str | None = None


class Audited(Struct):
    target: Annotated[str, Meta(examples=["notification/7"])] | None = None


@router.get("/orders/{orderId:path}/timeline", **described(timelines.Timeline))
async def get_timeline(order_id: OrderId, context: Ctx, _: Operator) -> Response:
    return wire.reply(await timelines.of_order(context.ledger, order_id))


@router.get("/users/{userId:path}/inbox", **described(Page[inbox.InboxItem], query=[Paging]))
async def get_inbox(user_id: UserId, request: Request, context: Ctx, _: Service) -> Response:
    return wire.reply(await inbox.of_user(context.ledger, user_id, wire.query(request, Paging)))


@router.get("/counts", **described(counts.Report, query=[Counted]))
async def count_notifications(request: Request, context: Ctx, _: Operator) -> Response:
    """Every hour that the period touches counts whole. By default it is the last 24 hours."""
    return wire.reply(await counts.report(context.ledger, **asdict(wire.query(request, Counted))))


@router.get("/overview", **described(overview.Overview))
async def get_overview(context: Ctx, _: Operator) -> Response:
    return wire.reply(await overview.now(context.ledger))


@router.get("/audit", **described(Page[audit.Change], query=[Audited, Paging]))
async def search_audit(request: Request, context: Ctx, _: Admin) -> Response:
    where, paging = wire.paged(request, Audited)
    return wire.reply(await audit.search(context.ledger, where.target, paging))
