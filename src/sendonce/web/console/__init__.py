"""The console at /admin: pages over the same functions as the API."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.routing import Route

from sendonce.web.auth import Principal, Role
from sendonce.web.console import (
    auditing,
    editing,
    errors,
    events,
    log,
    messages,
    overview,
    signing_in,
    suppressing,
)
from sendonce.web.console.sessions import sign_in
from sendonce.web.console.visits import Link

__all__ = ["Principal", "Role", "add_link", "install", "sign_in"]

_LINKS = (
    Link("Overview", "/admin", "overview", Role.SUPPORT),
    Link("Log", "/admin/log", "log", Role.SUPPORT),
    Link("Events", "/admin/events", "event", Role.SUPPORT),
    Link("Templates", "/admin/templates", "template", Role.TEMPLATE_EDITOR),
    Link("Suppressions", "/admin/suppressions", "blocked", Role.SUPPORT),
    Link("Audit trail", "/admin/audit", "clock", Role.ADMIN),
)


def install(app: FastAPI) -> None:
    # An application of its own, so that its errors are pages while the API's stay JSON.
    console = app.state.console = FastAPI(openapi_url=None)
    console.state = app.state
    app.state.links = list(_LINKS)
    errors.install(console)
    for module in (signing_in, overview, log, messages, events, editing, suppressing, auditing):
        console.include_router(module.router)
    console.mount("/admin/static", StaticFiles(directory=Path(__file__).parent / "static"))
    app.router.routes += [
        Route("/", lambda _request: RedirectResponse("/admin")),
        Route("/admin", console),
        Route("/admin/{rest:path}", console),
    ]


def add_link(app: FastAPI, label: str, href: str) -> None:
    """One more entry in the navigation, for everyone who is signed in."""
    app.state.links.append(Link(label, href))
