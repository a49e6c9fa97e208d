"""Each provider's state, and an operator's pause."""

from typing import Annotated

from fastapi import APIRouter, Path, Response

from sendonce.ledger.providers import pauses
from sendonce.web.api.document import described
from sendonce.web.api.wire import reply
from sendonce.web.auth import Admin, Operator
from sendonce.web.context import Ctx

router = APIRouter(prefix="/api/v1/providers", tags=["providers"])

Name = Annotated[str, Path(examples=["mailgun"])]


@router.get("", **described(list[pauses.Provider]))
async def list_providers(context: Ctx, _: Operator) -> Response:
    return reply(await pauses.providers(context.ledger))


@router.post("/{name}/pause", **described(pauses.Provider))
async def pause_provider(name: Name, context: Ctx, caller: Admin) -> Response:
    """Email moves to the next provider, if there is one, and otherwise waits."""
    return reply(await pauses.hold(context.ledger, name, actor=caller.name))


@router.post("/{name}/resume", **described(pauses.Provider))
async def resume_provider(name: Name, context: Ctx, caller: Admin) -> Response:
    """Ends an automatic pause too."""
    return reply(await pauses.release(context.ledger, name, actor=caller.name))
