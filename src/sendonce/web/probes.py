"""/healthz, /readyz and /metrics: no token, no personal data."""

import asyncio

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sendonce.web.context import Ctx
from sendonce.web.problems import problem

router = APIRouter(include_in_schema=False)


@router.get("/healthz")
async def healthz(context: Ctx) -> Response:
    """Whether a restart would help, which it does not while PostgreSQL is away."""
    if trouble := context.loops.trouble():
        stages = ", ".join(f"{name} is {state}" for name, state in sorted(trouble.items()))
        return problem(503, "STAGE_UNHEALTHY", stages)
    return JSONResponse({"status": "ok"})


@router.get("/readyz")
async def readyz(context: Ctx) -> Response:
    if context.loops.stopping.is_set():
        return problem(503, "STOPPING", "This process is stopping.")
    await asyncio.wait_for(context.ledger.pool.execute("SELECT"), 2)
    return await healthz(context)


@router.get("/metrics")
async def metrics() -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
