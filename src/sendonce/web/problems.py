"""Errors as RFC 9457 problem documents."""

from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from sendonce import db
from sendonce.model import Conflict, Invalid, NotFound, Refusal


class TooLarge(Refusal):
    code = "BODY_TOO_LARGE"


_STATUSES = {Invalid: 400, NotFound: 404, Conflict: 409, TooLarge: 413}


def problem(status: int, code: str, detail: str) -> JSONResponse:
    title = HTTPStatus(status).phrase
    body = {"type": "about:blank", "title": title, "status": status, "code": code, "detail": detail}
    return JSONResponse(body, status, media_type="application/problem+json")


def install(app: FastAPI) -> None:
    app.add_exception_handler(Refusal, _refused)
    for error in db.AWAY:
        app.add_exception_handler(error, _away)


async def _refused(_request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, Refusal)
    return problem(_STATUSES[type(error)], error.code, str(error))


async def _away(_request: Request, _error: Exception) -> JSONResponse:
    return problem(503, "DATABASE_UNAVAILABLE", "The database is away. It is safe to try again.")


async def read_body(request: Request, most: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise TooLarge(f"The body is larger than {most:,} bytes.")
    return bytes(body)
