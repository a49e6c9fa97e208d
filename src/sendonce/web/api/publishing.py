"""POST /api/v1/events."""

import secrets

import msgspec
from fastapi import APIRouter, Request, Response

from sendonce import normalise
from sendonce.web.context import Ctx
from sendonce.web.problems import problem, read_body

router = APIRouter()


@router.post("/api/v1/events", status_code=202)
async def publish(request: Request, context: Ctx) -> Response:
    token = context.ledger.settings.admin_token
    given = request.headers.get("authorization", "").encode()
    if not token or not secrets.compare_digest(
        given, f"Bearer {token.get_secret_value()}".encode()
    ):
        return problem(401, "UNAUTHENTICATED", "A valid bearer token is needed.")
    records = normalise.from_body(await read_body(request, 16 << 20), request.headers)
    results = [
        {"eventId": arrival.event.event_id, "outcome": arrival.outcome, "reason": arrival.reason}
        for arrival in await context.intake.submit(records)
    ]
    return Response(msgspec.json.encode({"results": results}), 202, media_type="application/json")
