"""A message that may have been sent goes again only on evidence, or under the same key."""

import pytest

from sendonce.demo.standins import Fault
from tests.world import event, until

LOST = Fault(status=502)
KEPT = Fault(status=502, taken=True)


async def in_doubt(world, fault, *, witness=True, **settings):
    """One email in doubt, to u-1, and perhaps one that went well, to u-2."""
    world.mailgun.delivers = False
    world.mailgun.fail(fault, to="u-1@example.com", times=1)
    await world.start(mailgun={"log_requests_per_second": 100}, **settings)
    await world.post(event("OrderDelivered"), *[event("OrderDelivered", "o-2", "u-2")] * witness)
    await world.mailgun.wait_for_calls(1 + witness)
    await world.idle()


async def looked_up_twice(world, *, after):
    """The second look-up shows that the first has been acted on."""
    for interval in (after, "3 min"):
        asked = len(world.mailgun.log_queries)
        await world.pass_time(interval)
        await until(lambda asked=asked: len(world.mailgun.log_queries) > asked)


def calls_to_u1(world):
    return sum(call.to == "u-1@example.com" for call in world.mailgun.calls)


async def test_a_hit_in_the_log_settles_a_doubt_as_sent(world):
    await in_doubt(world, KEPT, witness=False)

    await world.reach(SENT=1)

    assert calls_to_u1(world) == 1


async def test_silence_counts_only_after_settle_after_and_then_spends_a_retry(world):
    await in_doubt(world, LOST)

    await looked_up_twice(world, after="20 min")
    assert (await world.statuses(), calls_to_u1(world)) == ({"SENT": 1, "IN_DOUBT": 1}, 1)

    await world.pass_time("10 min")
    await world.reach(SENT=2)
    assert sorted(world.mailgun.copies.values()) == [1, 1]
    assert await world.sql("SELECT FROM notifications WHERE failures = 1")


async def test_an_email_proved_unsent_with_no_retry_left_fails(world):
    await in_doubt(world, LOST, delivery={"retry_delays": []})

    await world.pass_time("31 min")

    await world.reach(SENT=1, FAILED=1)


@pytest.mark.parametrize("log", ["fails", "shows nothing", "has no witness"])
async def test_a_log_that_proves_nothing_leaves_the_doubt(world, log):
    world.mailgun.log_fault = Fault(status=500) if log == "fails" else None
    world.mailgun.log_lag = 0 if log == "fails" else 3600
    await in_doubt(world, KEPT, witness=log != "has no witness")

    await looked_up_twice(world, after="1 hour")

    assert ((await world.statuses())["IN_DOUBT"], calls_to_u1(world)) == (1, 1)


async def test_a_doubt_older_than_the_log_is_left_to_a_person(world):
    await in_doubt(world, LOST)

    await world.pass_time("25 hours")
    await until(lambda: world.sql("SELECT FROM notifications WHERE last_error LIKE '%older than%'"))

    assert (await world.statuses(), calls_to_u1(world)) == ({"SENT": 1, "IN_DOUBT": 1}, 1)


async def test_an_email_that_the_log_shows_as_rejected_fails(world):
    world.mailgun.log_lag = 3600
    await in_doubt(world, KEPT, witness=False)
    world.mailgun.report(world.mailgun.taken[0], "rejected", reject={"reason": "Sandbox"})

    world.mailgun.log_lag = 0
    await world.pass_time("3 min")

    await world.reach(FAILED=1)


async def test_many_doubts_take_few_look_ups_within_the_logs_rate_limit(world):
    world.mailgun.delivers, world.mailgun.log_limit.per_second = False, 5
    world.mailgun.fail(Fault(taken=True, hang=True))
    await world.start(delivery={"send_timeout": "1h"}, mailgun={"concurrency": 500})
    await world.post(*(event("OrderDelivered", f"o-{n}") for n in range(500)))
    await world.mailgun.wait_for(500)

    await world.pass_time("2 hours")
    await world.reach(SENT=500)

    assert len(world.mailgun.log_queries) == 10
    assert len(world.mailgun.calls) == 500


async def test_a_push_is_repeated_on_the_schedule_under_its_collapse_id(world):
    world.fcm.fail(Fault(reset=True, taken=True), times=1)
    await world.start()
    await world.post(event())
    await world.reach("PUSH", IN_DOUBT=1)

    await world.pass_time("35 s")
    await world.reach("PUSH", SENT=1)

    assert list(world.fcm.copies.values()) == [2]


async def test_resends_doubt_is_settled_by_repeating_the_request(world):
    world.resend.fail(Fault(reset=True, taken=True), times=1)
    await world.start(providers=["resend"])
    await world.post(event("OrderDelivered"))
    await world.reach(IN_DOUBT=1)
    world.contacts.add("u-1", email="new@example.com")

    await world.pass_time("1 hour")
    await world.reach(SENT=1)

    assert [call.to for call in world.resend.calls] == ["u-1@example.com"] * 2
    assert world.resend.count == 1


@pytest.mark.parametrize("provider", ["resend", "smtp"])
async def test_a_doubt_that_cannot_be_settled_waits_for_a_person(world, provider):
    stand_in = getattr(world, provider)
    stand_in.fail(Fault(reset=True, taken=True), times=1)
    await world.start(providers=[provider])
    await world.post(event("OrderDelivered"))
    await world.reach(IN_DOUBT=1)

    await world.pass_time("25 hours")  # Past the life of Resend's key.
    await until(lambda: world.sql("SELECT FROM notifications WHERE due_at IS NULL"))

    assert (await world.statuses(), len(stand_in.calls)) == ({"IN_DOUBT": 1}, 1)
