"""Every refusal as a page that says what is wrong."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from sendonce import db
from sendonce.model import Refusal
from sendonce.web.console import sessions
from sendonce.web.console.rendering import url
from sendonce.web.console.signing_in import within_console
from sendonce.web.console.visits import SignedOut, Visit
from sendonce.web.problems import status_of

_TITLES = {403: "Not allowed", 404: "Not found", 409: "Nothing was changed", 503: "Unavailable"}


def install(app: FastAPI) -> None:
    for kind in (SignedOut, Refusal, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _answer)
    for outage in db.AWAY:
        app.add_exception_handler(outage, _answer)


async def _answer(request: Request, error: Exception) -> Response:
    visit = Visit(request, sessions.current(request))
    if isinstance(error, SignedOut):
        wanted = f"{request.url.path}?{request.url.query}".rstrip("?")
        back = wanted if request.method == "GET" else _came_from(request)
        return visit.go(url("/admin/sign-in", next=None if back == "/admin" else back))
    code, detail = _explain(error)
    title = _TITLES.get(code, "That will not work")
    return visit.page("error.html", code, title=title, detail=detail, back=_came_from(request))


def _explain(error: Exception) -> tuple[int, str]:
    match error:
        case Refusal():
            return status_of(error), str(error)
        case RequestValidationError():
            return 400, _name_fields(error.errors())
        case HTTPException():
            return error.status_code, "There is no page to show at this address."
    return 503, "The database is away. It is safe to try again in a moment."


def _name_fields(errors: Sequence[Any]) -> str:
    return "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in errors)


def _came_from(request: Request) -> str:
    try:
        referrer = urlsplit(request.headers.get("referer", ""))
    except ValueError:
        return "/admin"
    return within_console(f"{referrer.path}?{referrer.query}".rstrip("?"))
