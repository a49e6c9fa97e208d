"""Signing in and out: by the identity provider where there is one, else by the admin token."""

import re
import secrets
from datetime import timedelta

from fastapi import APIRouter, Response
from msgspec import Struct

from sendonce.web.auth import ADMIN
from sendonce.web.console import code_flow, sessions
from sendonce.web.console.cookies import Cookie, origin
from sendonce.web.console.visits import Anyone, Denied, SignedIn, Visit
from sendonce.web.problems import Forbidden, Unauthenticated

router = APIRouter(prefix="/admin")

_OURS = re.compile(r"/admin([/?][!-~]{0,1500})?")
_CALLBACK = "/sign-in/callback"


class _Attempt(Struct, frozen=True):
    flow: code_flow.Secrets
    next: str


_ATTEMPT = Cookie("sendonce_attempt", _Attempt, timedelta(minutes=15))
_FORM = Cookie("sendonce_form", str, timedelta(days=1))


def within_console(target: str | None) -> str:
    """A link must not be able to send someone elsewhere once they have signed in."""
    return target if target and _OURS.fullmatch(target) else "/admin"


@router.get("/sign-in")
async def door(visit: Anyone) -> Response:
    if visit.session:
        return visit.go(within_console(visit.given.get("next")))
    return _door(visit)


@router.post("/sign-in")
async def by_token(visit: Anyone) -> Response:
    try:
        visit.check_csrf(_FORM.read(visit.request))
        if visit.ledger.settings.oidc.issuer:
            raise Denied("Here, people sign in under their own names.")
        if not visit.context.auth.is_admin_token(visit.given.get("token", "")):
            raise Denied("That is not the admin token.")
    except Denied as refusal:
        return _door(visit, str(refusal))
    response = visit.go(within_console(visit.given.get("next")))
    sessions.sign_in(response, visit.request, ADMIN)
    return response


@router.get("/sign-in/start")
async def start(visit: Anyone) -> Response:
    attempt = _Attempt(code_flow.Secrets(), within_console(visit.given.get("next")))
    response = visit.go(await _flow(visit, attempt).begin())
    _ATTEMPT.write(response, visit.request, attempt)
    return response


@router.get(_CALLBACK)
async def callback(visit: Anyone) -> Response:
    try:
        if not (attempt := _ATTEMPT.read(visit.request)):
            raise Denied("This sign-in took too long, or began in another browser. Try again.")
        principal = await _flow(visit, attempt).finish(visit.given)
    except (Forbidden, Unauthenticated) as refusal:
        return _door(visit, str(refusal))
    response = visit.go(attempt.next)
    _ATTEMPT.clear(response, visit.request)
    sessions.sign_in(response, visit.request, principal)
    return response


@router.post("/sign-out")
async def sign_out(visit: SignedIn) -> Response:
    response = visit.go("/admin/sign-in", "You are signed out.")
    sessions.sign_out(response, visit.request)
    return response


def _flow(visit: Visit, attempt: _Attempt) -> code_flow.CodeFlow:
    return_to = f"{origin(visit.request)}{router.prefix}{_CALLBACK}"
    return code_flow.CodeFlow(visit.context, attempt.flow, return_to)


def _door(visit: Visit, problem: str | None = None) -> Response:
    settings = visit.ledger.settings
    csrf = _FORM.read(visit.request) or secrets.token_urlsafe()
    response = visit.page(
        "sign_in.html",
        403 if problem else 200,
        who=None,
        way="oidc" if settings.oidc.issuer else settings.admin_token and "token",
        next=within_console(visit.given.get("next")),
        csrf=csrf,
        problem=problem,
    )
    _FORM.write(response, visit.request, csrf)
    return response
