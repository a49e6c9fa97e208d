"""An email that Resend accepts and then declines, though it answers each repeat with a yes."""

import pytest

from sendonce.demo.standins import Fault
from sendonce.ledger.support import actions
from tests.world import event


@pytest.fixture
async def service(world):
    world.resend.delivers = False
    return await world.start(providers=["resend"], delivery={"retry_delays": ["10ms"]})


async def tell(world, news):
    body, headers = world.resend.signed(news)
    assert (await world.call("POST", "/webhooks/resend", data=body, headers=headers))[0] == 200


async def test_a_late_refusal_holds_for_the_repeats_of_its_call(world, service):
    world.resend.fail(Fault(reset=True, taken=True), times=1)
    await world.post(event("OrderDelivered"))
    await world.reach(SENT=1)
    [email] = world.resend.taken

    await tell(world, world.resend.report(email, "email.failed") | {"created_at": "2026-01-01"})

    assert len(world.resend.calls) == 2
    assert await world.statuses() == {"FAILED": 1}


async def test_a_retry_of_a_declined_email_really_sends_it(world, service):
    await world.post(event("OrderDelivered"))
    await world.reach(SENT=1)
    await tell(world, world.resend.report(world.resend.taken[0], "email.failed"))
    [row] = await world.sql("SELECT id FROM notifications WHERE status = 'FAILED'")

    await actions.retry(service.ledger, row["id"], actor="test")
    await world.reach(SENT=1)

    assert len(world.resend.taken) == 2
