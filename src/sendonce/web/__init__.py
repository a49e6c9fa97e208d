"""HTTP: the API, the console, providers' webhooks and the probes."""

from importlib.metadata import version

from fastapi import FastAPI

from sendonce.web import console, probes, problems, webhooks
from sendonce.web.api import publishing, users
from sendonce.web.context import Context

__all__ = ["Context", "create_app"]


def create_app(context: Context, *, everything: bool = True) -> FastAPI:
    """Without `everything`, only the probes: a worker has no other business with the network."""
    # FastAPI's own documentation pages load their scripts from another host.
    app = FastAPI(title="sendonce", version=version("sendonce"), docs_url=None, redoc_url=None)
    app.state.context = context
    problems.install(app)
    probes.install(app, context)
    if everything:
        webhooks.install(app, context.ledger)
        console.install(app)
        app.include_router(publishing.router)
        app.include_router(users.router)
    return app
