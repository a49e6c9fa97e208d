"""Only mail that has certainly not gone moves to the next provider."""

import pytest

from sendonce.demo.standins import Fault
from sendonce.ledger.providers import pauses
from sendonce.ledger.support import actions
from tests.world import event, until

BOTH = {"providers": ["mailgun", "smtp"]}


def emails(*numbers):
    return [event("OrderDelivered", f"order-{n}", f"u-{n}") for n in numbers]


@pytest.mark.parametrize("trouble", ["wrong key", "no connection"])
async def test_mail_moves_on_and_traffic_returns_by_itself(world, trouble):
    if trouble == "wrong key":
        world.mailgun.fail(Fault(status=401))
    else:
        await world.mailgun.stop()
    await world.start(**BOTH, delivery={"retry_delays": ["10ms"], "max_pause": "1h"})

    await world.post(*emails(*range(5)))
    await world.reach(SENT=5)
    assert (world.mailgun.count, len(world.smtp.copies), world.smtp.count) == (0, 5, 5)

    world.mailgun.mend()
    if trouble == "no connection":
        await world.mailgun.start()
    await world.pass_time("1 hour")
    for number in (5, 6):
        await world.post(*emails(number))
        await world.reach(SENT=number + 1)
    assert (world.mailgun.count, world.smtp.count) == (2, 5)


@pytest.mark.parametrize("status", [502, 503])
async def test_mail_that_may_have_been_taken_stays_with_its_provider(world, status):
    world.mailgun.log_lag = 3600
    world.mailgun.fail(Fault(status=status, taken=True), times=1)
    world.mailgun.fail(Fault(status=429, headers={"Retry-After": "3000"}))
    await world.start(**BOTH)
    await world.post(*emails(1))
    await until(lambda: world.sql("SELECT FROM delivery_attempts WHERE result IS NOT NULL"))
    await world.post(*emails(2))
    await until(lambda: world.sql("SELECT FROM notifications WHERE status = 'SENT'"))

    await world.pass_time("40 min")
    await world.post(*emails(3))
    await world.reach(SENT=2, **{"IN_DOUBT" if status == 502 else "QUEUED": 1})

    assert [call.to for call in world.smtp.calls] == ["u-2@example.com", "u-3@example.com"]


async def failed_after_503(world, provider, *, taken):
    getattr(world, provider).fail(Fault(status=503, taken=taken), times=1)
    service = await world.start(providers=[provider, "smtp"], delivery={"retry_delays": []})
    await world.post(*emails(1))
    await world.reach(FAILED=1)
    [(id,)] = await world.sql("SELECT id FROM notifications")
    return service.ledger, id


@pytest.mark.parametrize("provider", ["mailgun", "resend"])
async def test_a_retry_after_a_503_stays_with_the_provider_that_may_have_it(world, provider):
    world.mailgun.log_fault = Fault(status=500)
    ledger, id = await failed_after_503(world, provider, taken=True)
    await pauses.hold(ledger, provider, actor="test")

    await actions.retry(ledger, id, actor="test")
    await world.post(*emails(2))
    await world.reach(QUEUED=1, SENT=1)
    world.mailgun.log_fault = None
    await pauses.release(ledger, provider, actor="test")
    await until(lambda: world.sql("SELECT FROM notifications HAVING count(sent_at) = 2"))

    assert [call.to for call in world.smtp.calls] == ["u-2@example.com"]
    assert getattr(world, provider).count == 1


@pytest.mark.parametrize(
    ("provider", "address"), [("mailgun", "new@example.com"), ("resend", "u-1@example.com")]
)
async def test_a_retry_after_a_503_takes_a_new_address_unless_a_key_guards_it(
    world, provider, address
):
    ledger, id = await failed_after_503(world, provider, taken=False)
    world.contacts.add("u-1", email="new@example.com")

    await actions.retry(ledger, id, actor="test")
    await world.reach(SENT=1)

    assert [email.to for email in getattr(world, provider).taken] == [address]


async def test_a_retry_leaves_a_provider_that_is_no_longer_set_up(world):
    _, id = await failed_after_503(world, "mailgun", taken=False)
    await world.stop()
    service = await world.start(providers=["smtp"])

    await actions.retry(service.ledger, id, actor="test")

    await world.smtp.wait_for(1)
