"""What is checked again before a message goes: its contact, its point, and who may be reached."""

import pytest

from sendonce.demo.standins import Fault
from sendonce.model import Stage
from tests.world import event, until


async def queued(world, *events):
    """Plan these while nothing sends."""
    await world.start([Stage.WEB, Stage.PLAN])
    await world.post(*events)
    await until(lambda: world.sql("SELECT WHERE NOT EXISTS (TABLE plan_queue)"))


async def reasons(world, status):
    rows = await world.sql("SELECT last_error FROM notifications WHERE status = $1", status)
    return [row[0] for row in rows]


@pytest.mark.parametrize(
    ("waited", "emailed", "pushed"),
    [("4 min", "old@example.com", ["gone", "kept"]), ("30 min", "new@example.com", ["kept"])],
)
async def test_a_late_message_goes_to_the_contact_as_it_is_now(world, waited, emailed, pushed):
    world.contacts.add("u-1", email="old@example.com", push_tokens=["gone", "kept"])
    await queued(world, event())
    world.contacts.add("u-1", email="new@example.com", push_tokens=["kept", "added"])

    await world.pass_time(waited)
    await world.start()
    await until(lambda: world.sql("SELECT FROM notifications HAVING every(status >= 'SENT')"))

    assert [email.to for email in world.mailgun.taken] == [emailed]
    assert sorted(call.to for call in world.fcm.calls) == pushed


async def test_a_late_message_waits_for_the_contact_service(world):
    await queued(world, event("OrderDelivered"))
    await world.pass_time("6 min")
    world.contacts.fail(Fault(status=503))
    await world.start()

    await until(lambda: world.sql("SELECT FROM notifications WHERE last_error LIKE 'Waiting%'"))
    assert not world.mailgun.calls

    world.contacts.mend()
    await world.pass_time("1 min")
    await world.reach(SENT=1)


async def test_a_token_that_is_unregistered_is_never_tried_again_and_others_are(world):
    world.contacts.add("u-1", push_tokens=["dead", "bad-data", "fine"])
    world.fcm.fail(Fault(status=404, code="UNREGISTERED"), to="dead")
    world.fcm.fail(Fault(status=400, code="INVALID_ARGUMENT"), to="bad-data")
    await world.start()

    await world.post(event())
    await world.reach("PUSH", SENT=1, FAILED=2)
    await world.post(event(order="order-2"))
    await world.reach("PUSH", SENT=2, FAILED=3, SKIPPED=1)

    assert sorted(call.to for call in world.fcm.calls) == [*["bad-data"] * 2, "dead", *["fine"] * 2]


async def test_after_an_outage_shipped_gives_way_to_delivered_but_money_does_not(world):
    world.mailgun.fail(Fault(status=401))
    await world.start(fcm=None)
    await world.post(event("OrderPaid"), event("OrderShipped"), event(order="order-2"))
    await world.mailgun.wait_for_calls(1)
    await world.post(event("OrderDelivered"))
    await until(lambda: world.sql("SELECT FROM notifications HAVING count(*) = 4"))
    await until(lambda: world.sql("SELECT FROM notifications WHERE status = 'SKIPPED'"))

    world.mailgun.mend()
    await world.reach(SENT=3, SKIPPED=1)

    assert "superseded by “delivered”" in (await reasons(world, "SKIPPED"))[0]
    [skipped] = await world.sql(
        "SELECT template_key, order_id FROM messages JOIN notifications USING (id) "
        "WHERE status = 'SKIPPED'"
    )
    assert (tuple(skipped), world.mailgun.count) == (("order.shipped.email", "order-1"), 3)


async def test_a_message_that_is_on_time_is_not_superseded(world):
    await world.start()

    await world.post(event("OrderShipped"), event("OrderDelivered"))

    await world.reach(SENT=2)


@pytest.mark.parametrize(
    ("staging", "emailed", "pushed"),
    [
        ({"allow_addresses": ["U-1@example.com"]}, ["u-1@example.com"], []),
        ({"allow_addresses": ["qa.test"], "allow_users": ["u-2"]}, ["a@qa.test"], ["token-u-2"]),
        ({"allow_users": ["u-1"]}, [], ["token-u-1"]),
        ({"allow_addresses": []}, [], []),
    ],
)
async def test_a_copy_of_production_reaches_only_the_allow_list(world, staging, emailed, pushed):
    world.contacts.add("u-3", email="a@qa.test")
    world.contacts.add("u-4", email="a@not-qa.test")
    await queued(world, *(event(order=f"order-{n}", user=f"u-{n}") for n in (1, 2, 3, 4)))

    await world.start(staging=staging)
    await world.idle()

    assert [call.to for call in world.mailgun.calls] == emailed
    assert [call.to for call in world.fcm.calls] == pushed
    skipped = await reasons(world, "SKIPPED")
    assert len(skipped) == 6 - len(emailed + pushed)
    assert all("allow-list" in reason for reason in skipped)
    assert len(await world.sql("SELECT FROM delivery_attempts")) == len(emailed + pushed)
