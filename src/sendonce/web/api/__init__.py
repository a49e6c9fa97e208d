"""The REST API."""

from functools import cache, partial

from fastapi import FastAPI

from sendonce.web.api import (
    document,
    events,
    notifications,
    providers,
    publishing,
    reports,
    suppressions,
    templates,
    users,
)

# Routes are tried in order, and publishing is the busiest.
_MODULES = (publishing, events, notifications, reports, providers, suppressions, templates, users)


def install(app: FastAPI) -> None:
    for module in _MODULES:
        app.include_router(module.router)
    app.openapi = cache(partial(document.build, app))  # type: ignore[method-assign]
