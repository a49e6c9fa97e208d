"""Only mail that has certainly not gone moves to the next provider."""

import pytest

from sendonce.demo.standins import Fault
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
    await world.smtp.wait_for(1)

    await world.pass_time("40 min")
    await world.post(*emails(3))
    await world.smtp.wait_for(2)

    assert [call.to for call in world.smtp.calls] == ["u-2@example.com", "u-3@example.com"]
    assert (await world.statuses())["SENT"] == 2
