"""The sample orders. Only what goes in is written here; what comes out is looked up."""

import asyncio
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from sendonce.demo import findings
from sendonce.demo.findings import Arrived, Findings, Held
from sendonce.demo.playground import Playground
from sendonce.demo.standins import Fault, Outside
from sendonce.ledger import Ledger
from sendonce.model import Channel, Conflict

_PATIENCE_SECONDS = 60


class Scene(NamedTuple):
    caption: str
    events: list[dict[str, Any]]


class Played(NamedTuple):
    """What a scene has added."""

    caption: str
    arrived: list[Arrived]
    held: list[Held]


def _event(id: str, type: str, number: int, user: str, **details: object) -> dict[str, Any]:
    order = {"orderId": f"order-{number}", "orderNumber": str(number)}
    return {"eventId": id, "type": type, **order, "userId": user, **details}


SHIPPED = _event("e-1", "OrderShipped", 9912, "ana", trackingNumber="RA123456789RU")


def _scenes() -> list[Scene]:
    roubles = {"amount": "12990.50", "currency": "RUB"}
    dollars = {"amount": "64.95", "currency": "USD"}
    last_week = (datetime.now(UTC) - timedelta(days=7)).isoformat()
    return [
        Scene("order-9912 ships.", [SHIPPED]),
        Scene(
            "The warehouse restarts and tells us again, under a new event id.",
            [SHIPPED | {"eventId": "e-2"}],
        ),
        Scene(
            "The parcel is delivered, which is another fact.",
            [_event("e-3", "OrderDelivered", 9912, "ana")],
        ),
        Scene(
            "More orders, each in its reader's language.",
            [
                _event("e-4", "OrderPaid", 9913, "boris", total=roubles),
                _event("e-5", "OrderRefunded", 9914, "chen", refundId="r-1", total=dollars),
            ],
        ),
        Scene(
            "Four go wrong: a week-old event, a dead address, a refusal, a dropped connection.",
            [
                _event("e-6", "OrderCancelled", 9915, "chen", occurredAt=last_week),
                _event("e-7", "OrderConfirmed", 9916, "dara", total=dollars),
                _event("e-8", "OrderPaid", 9917, "emil", total=dollars),
                _event("e-9", "OrderConfirmed", 9918, "faina", total=roubles),
            ],
        ),
    ]


def _set_the_stage(outside: Outside) -> None:
    contacts, mailgun = outside.contacts, outside.mailgun
    contacts.add("ana", "ana@example.com", ["phone-of-ana"], "en")
    contacts.add("boris", "boris@example.com", ["phone-of-boris"], "ru-RU")
    for user, locale in {"chen": "en-GB", "dara": "en", "emil": "en", "faina": "ru"}.items():
        contacts.add(user, f"{user}@example.com", locale=locale)
    mailgun.bounces["dara@example.com"] = "bounce"
    # Once each, so that a Retry in the console succeeds.
    refusal = Fault(status=400, text="The message was refused")
    mailgun.fail(refusal, to="emil@example.com", times=1)
    mailgun.fail(Fault(reset=True), to="faina@example.com", times=1)


async def play(playground: Playground, ledger: Ledger) -> AsyncIterator[Played]:
    outside = playground.outside
    _set_the_stage(outside)
    before = await findings.gather(ledger, outside)
    for scene in _scenes():
        await deliver(playground, ledger, scene.events)
        now = await findings.gather(ledger, outside)
        known = [each.message for each in before.arrived]
        arrived = [each for each in now.arrived if each.message not in known]
        yield Played(scene.caption, arrived, [each for each in now.held if each not in before.held])
        before = now


async def deliver(playground: Playground, ledger: Ledger, events: list[dict[str, Any]]) -> None:
    """Publish events, and wait for all that comes of them."""
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            await playground.publish(events)
            await findings.wait_until_quiet(ledger, playground.outside)
    except TimeoutError:
        raise Conflict(f"The service was still busy after {_PATIENCE_SECONDS} seconds.") from None


def score(found: Findings) -> tuple[int, int]:
    """How often `SHIPPED` has been told to us, and how many emails have told it on."""
    fact = (SHIPPED["orderId"], SHIPPED["type"])
    told = sum(event.seen for event in found.events if (event.order_id, event.event_type) == fact)
    sent = (each.notification for each in found.arrived if each.channel is Channel.EMAIL)
    return told, sum((item.order_id, item.event_type) == fact for item in sent if item)
