"""Exporting and erasing one person."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Path, Response

from sendonce.ledger.privacy import erasure, people
from sendonce.web.auth import Admin
from sendonce.web.context import Ctx

router = APIRouter(prefix="/api/v1/users", tags=["users"])

# Ids are opaque, and may hold a slash.
UserId = Annotated[str, Path(alias="userId")]


@router.get("/{userId:path}/export")
async def export_user(user_id: UserId, caller: Admin, context: Ctx) -> Response:
    """Everything that is held on a person."""
    held = await people.export(context.ledger, user_id, caller.name)
    return Response(
        msgspec.json.encode(held),
        media_type="application/json",
        headers={"Cache-Control": "no-store"},
    )


@router.delete("/{userId:path}", status_code=204, response_class=Response)
async def erase_user(user_id: UserId, caller: Admin, context: Ctx) -> None:
    """Erase a person's data, and stop what is queued for them. An unknown id is no error."""
    await erasure.erase(context.ledger, user_id, caller.name)
