"""The demo's pages in the console: the customers' inbox, and the link that signs a browser in."""

import secrets

from fastapi import APIRouter, FastAPI, Response

from sendonce.demo import findings, story
from sendonce.demo.playground import Playground
from sendonce.model import Channel, NotFound
from sendonce.web import console
from sendonce.web.console import rendering
from sendonce.web.console.visits import Anyone, Denied, SignedIn

_PATH = "/admin/inbox"


def install(app: FastAPI, playground: Playground) -> str:
    """Return the path of the link."""
    router, outside, secret = APIRouter(prefix=_PATH), playground.outside, secrets.token_hex(16)

    @router.get("/enter/{given}")
    async def enter(visit: Anyone, given: str) -> Response:
        if not secrets.compare_digest(given.encode(), secret.encode()):
            raise Denied("This link is not from this run of the demo. Use the one that it printed.")
        response = visit.go(_PATH)
        guest = console.Principal("demo", frozenset([console.Role.ADMIN]))
        console.sign_in(response, visit.request, guest)
        return response

    @router.get("")
    async def inbox(visit: SignedIn) -> Response:
        found = await findings.gather(visit.ledger, outside)
        arrivals, emails = story.score(found)
        return visit.page(
            "demo_inbox.html",
            emails=[each for each in found.arrived if each.channel is Channel.EMAIL],
            pushes=[each for each in found.arrived if each.channel is Channel.PUSH],
            held=found.held,
            shipped={"order": story.SHIPPED["orderId"], "arrivals": arrivals, "emails": emails},
        )

    @router.get("/emails/{id}")
    async def email(_visit: SignedIn, id: str) -> Response:
        for message in outside.mailgun.taken:
            if message.id == id:
                return rendering.frame(message.html)
        raise NotFound("There is no such email.")

    @router.post("/again")
    async def again(visit: SignedIn) -> Response:
        await story.deliver(playground, visit.ledger, [story.SHIPPED])
        return visit.go(_PATH)

    app.state.console.include_router(router)
    console.add_link(app, "Demo inbox", _PATH)
    return f"{_PATH}/enter/{secret}"
