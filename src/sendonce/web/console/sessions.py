"""Who is signed in."""

import hashlib
import secrets
from datetime import timedelta

from fastapi import Request, Response
from msgspec import Struct

from sendonce.web.auth import Principal, Role
from sendonce.web.console.cookies import Cookie, ledger_of


class Session(Struct, frozen=True):
    name: str
    roles: frozenset[Role]
    csrf: str
    stamp: str

    @property
    def principal(self) -> Principal:
        return Principal(self.name, self.roles)


_SESSION = Cookie("sendonce_session", Session, timedelta(hours=8))


def sign_in(response: Response, request: Request, principal: Principal) -> None:
    """Start a session for the browser that gets `response`. The caller has checked who it is."""
    session = Session(principal.name, principal.roles, secrets.token_urlsafe(), _stamp(request))
    _SESSION.write(response, request, session)


def sign_out(response: Response, request: Request) -> None:
    _SESSION.clear(response, request)


def current(request: Request) -> Session | None:
    session = _SESSION.read(request)
    return session if session and session.stamp == _stamp(request) else None


def _stamp(request: Request) -> str:
    """Changes with what people sign in by, so a new admin token ends every session."""
    settings = ledger_of(request).settings
    token = settings.admin_token and settings.admin_token.get_secret_value()
    grounds = (token, settings.oidc.issuer, settings.oidc.audience)
    return hashlib.sha256(repr(grounds).encode()).hexdigest()
