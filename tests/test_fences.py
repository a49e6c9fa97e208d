"""A process that stalls, and wakes to find that the world has moved on."""

import asyncio
from datetime import timedelta

import pytest

from sendonce.demo.standins import Fault
from sendonce.dispatch.verdicts import Call, judge
from sendonce.ledger.flow import planning, sending
from sendonce.ledger.providers import pauses
from sendonce.ledger.support import actions
from sendonce.model import Accepted, Channel, Content, Stage, TryLater
from tests.world import event, until

HOUR = timedelta(hours=1)


class Mailer:
    name, channel, repeat_window = "mailgun", Channel.EMAIL, None


@pytest.fixture
async def overtaken(world):
    """A function that stores the first attempt's outcome during the second."""
    ledger = (await world.start([Stage.WEB, Stage.PLAN])).ledger
    await world.post(event("OrderDelivered"))
    await world.reach(QUEUED=1)
    claims = []
    for _ in range(2):
        await world.sql("UPDATE notifications SET status = 'QUEUED', due_at = now()")
        claims += await sending.claim(
            ledger.pool, Channel.EMAIL, "mailgun", [""], most=1, lease=HOUR, expire_after=HOUR
        )
    assert [claim.attempt for claim in claims] == [1, 2]

    async def store(outcome):
        call = Call(claims[0], "u-1@example.com", outcome)
        await sending.record(ledger, [judge(call, Mailer, [timedelta(0)], outage=False)])

    return store


async def test_a_late_failure_does_not_queue_what_a_later_attempt_is_sending(world, overtaken):
    await overtaken(TryLater("no connection"))

    assert await world.statuses() == {"SENDING": 1}


@pytest.mark.parametrize("status", ["SENDING", "QUEUED", "ABANDONED"])
async def test_a_late_acceptance_counts_whatever_has_happened_since(world, overtaken, status):
    await world.sql("UPDATE notifications SET status = $1", status)

    await overtaken(Accepted("m-1"))

    assert await world.statuses() == {"SENT": 1}


async def test_no_call_is_made_under_a_lease_that_has_run_out(world, monkeypatch):
    thawed, claim = asyncio.Event(), sending.claim

    async def claim_and_freeze(*arguments, **options):
        if claims := await claim(*arguments, **options):
            await thawed.wait()
        return claims

    monkeypatch.setattr(sending, "claim", claim_and_freeze)
    service = await world.start(delivery={"send_timeout": "300ms"})
    await world.post(event("OrderDelivered"))
    [(id,)] = await until(
        lambda: world.sql("SELECT id FROM notifications WHERE doubt_since < now()")
    )
    await actions.abandon(service.ledger, id, actor="test")

    thawed.set()

    async def over():
        return not await world.sql("SELECT FROM delivery_attempts WHERE result IS NULL")

    await until(over)
    assert (world.mailgun.calls, await world.statuses()) == ([], {"ABANDONED": 1})


async def test_a_doubt_is_repeated_only_to_the_provider_that_knows_its_key(world):
    world.resend.fail(Fault(reset=True, taken=True), times=1)
    service = await world.start(providers=["resend", "smtp"])
    await world.post(event("OrderDelivered"))
    await world.reach(IN_DOUBT=1)
    await pauses.hold(service.ledger, "resend", actor="test")

    await world.pass_time("1 min")
    await until(
        lambda: world.sql("SELECT FROM notifications WHERE status = 'QUEUED' OR attempt > 1")
    )
    await world.post(event("OrderDelivered", "order-2", "u-2"))
    await world.reach(QUEUED=1, SENT=1)

    assert [call.to for call in world.smtp.calls] == ["u-2@example.com"]
    assert len(await world.sql("SELECT FROM notifications WHERE pinned_to = 'resend'")) == 1


async def test_a_plan_that_was_overtaken_adds_no_push_for_a_newer_token(world):
    ledger = (await world.start([Stage.WEB])).ledger
    await world.post(event())
    [pending] = await planning.claim(ledger, 1, HOUR)

    for token in ("the phone's token", "the same phone's next token"):
        push = ("buyer", "u-1", Channel.PUSH, token, True, "en", "key", 1, Content("Hi", "Hi"))
        await planning.finish(ledger, [planning.Plan(pending, [planning.Draft(*push)])])

    assert await world.statuses("PUSH") == {"QUEUED": 1}
