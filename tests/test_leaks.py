"""No address, token, payload value or secret is readable anywhere but at the provider."""

import re
from itertools import product

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from sendonce.demo.standins import Fault
from tests import dumps
from tests.world import ADMIN_TOKEN, event, until

# Every private value holds this, so that a part of one is found too.
MARK = "zq7private"
DELIVERY = {"retry_delays": ["10ms"], "send_timeout": "5s", "max_pause": "20ms"}
# By the result that it leads to: the fault of an email API, of a mail server and of FCM.
FAULTS = {
    "rejected": (Fault(status=400), Fault(status=550, stage="RCPT"), Fault(status=400)),
    "try_later": (Fault(status=503), Fault(status=451, stage="RCPT"), Fault(status=503)),
    "blocked": (Fault(status=429), Fault(status=535), Fault(status=403)),
    "unknown": (Fault(status=502), Fault(reset=True), Fault(status=502)),
}


def address(user):
    return f"{MARK}.{user}@example.com"


def token(user):
    return f"{user}:{MARK}-device-7781"


def leaks(text, secrets):
    """What of the private values is in a text, or in the binary values of a dump."""
    binary = [bytes.fromhex(run.decode()) for run in re.findall(rb"\\x((?:[0-9a-f]{2})+)", text)]
    return [
        found[0]
        for secret in secrets
        for place in (text, *binary)
        if secret.lower().encode() in place.lower()
        for found in re.finditer(rb"(?i).{0,80}" + re.escape(secret.encode()), place)
    ]


@pytest.fixture
async def collector():
    """An OTLP receiver. It keeps all that it is sent in `spans`."""

    async def receive(request):
        server.spans += await request.read()
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/traces", receive)
    async with TestServer(app) as server:
        server.spans = b""
        yield server


@pytest.mark.parametrize("provider", ["mailgun", "smtp", "resend"])
async def test_no_outcome_leaves_anything_private_in_the_clear(world, collector, provider):
    mail = getattr(world, provider)
    world.smtp.login, world.contacts.auth = ("shop", f"{MARK}-password"), "oauth"
    people = ["fine", "bounced", "complains", *FAULTS]
    for user in people:
        world.contacts.add(user, address(user), [token(user)])
    world.contacts.add("misspelt", f"{MARK}@@example", [])
    world.contacts.fail(Fault(status=503, text=address("away")), to="fine", times=2)
    world.contacts.fail(Fault(status=404, text=address("gone")), to="gone")
    for user, (api, server, push) in FAULTS.items():
        mail.fail(server if provider == "smtp" else api, to=address(user), times=1)
        world.fcm.fail(push, to=token(user), times=1)
    world.fcm.unregistered.add(token("bounced"))
    world.mailgun.bounces[address("bounced")] = "bounce"
    world.resend.bounces[address("bounced")] = "Permanent"
    telemetry = {"log_level": "debug", "otlp_endpoint": str(collector.make_url(""))}
    process = await world.spawn(providers=[provider], delivery=DELIVERY, telemetry=telemetry)
    world.receive_webhooks()

    def shipped(user, order=None, **more):
        return event(order=order or user, user=user, **{"trackingNumber": MARK} | more)

    outcomes = await world.post(
        *map(shipped, [*people, "misspelt", "gone"]),
        shipped("carried", contact={"email": address("carried"), "pushTokens": [token("c")]}),
        shipped("fine", trackingNumber=f"{MARK}-other", contact={"email": address("other")}),
        shipped("fine", "stale", occurredAt="2026-01-01T00:00:00Z"),
        shipped("fine", "rejected", amount=MARK),
        shipped("fine", "ignored", type="Unrouted"),
        event("DisputeOpened", "partial", reason=MARK),
    )
    assert set(outcomes) == {"accepted", "duplicate", "stale", "rejected", "ignored"}
    assert (await world.call("POST", "/api/v1/events", data=f'{{"a": {MARK}'))[0] == 400

    await world.idle()
    results = await world.sql("SELECT provider, result FROM delivery_attempts")
    assert {*map(tuple, results)} >= {*product([provider, "fcm"], ["accepted", *FAULTS])}
    [complaint] = [email for email in mail.taken if email.to == address("complains")]
    if provider != "smtp":
        mail.report(complaint, "complained" if provider == "mailgun" else "email.complained")
        await until(lambda: world.sql("SELECT FROM suppressions HAVING count(*) = 3"))
    await world.post(shipped("bounced", "suppressed"))
    await world.idle()
    await world.call("GET", "/api/v1/notifications", params={"contact": address("fine")})
    assert MARK in complaint.text
    metrics = (await world.call("GET", "/metrics"))[1].encode()
    await process.end()

    secrets = [
        *(MARK, ADMIN_TOKEN, world.key, "PRIVATE KEY", world.contacts.settings()["client_secret"]),
        *(world.mailgun.api_key, world.mailgun.signing_key),
        *(world.resend.api_key, world.resend.webhook_secret),
    ]
    # Each place, with something that proves it was really read.
    places = [
        (await dumps.dump(world, "plain"), b"z***@example.com"),
        (process.log.read_bytes(), b"is paused"),
        (collector.spans, b"message_id"),
        (metrics, b'status="FAILED"'),
    ]
    for text, proof in places:
        assert proof in text
        assert leaks(text, secrets) == []


async def test_the_search_finds_a_value_planted_as_text_or_as_bytes(world):
    await world.ledger()
    assert not leaks(await dumps.dump(world, "plain"), [MARK])

    planted = address("planted")
    await world.sql("INSERT INTO webhook_tokens VALUES ($1, $2)", planted.upper(), planted.encode())

    assert len(leaks(await dumps.dump(world, "plain"), [MARK])) == 2
