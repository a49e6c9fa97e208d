"""Mailgun's word on a message: by webhook, in any order, or from its log."""

import json
from itertools import permutations

import pytest

from sendonce.demo.standins import Fault
from tests.world import event, until

BOUNCE = {"severity": "permanent", "reason": "bounce"}


@pytest.fixture
async def sent(world):
    """A function that sends so many emails, of which Mailgun then says nothing by itself."""
    world.mailgun.delivers = False

    async def sent(count=1, **settings):
        await world.start(**settings)
        await world.post(*(event("OrderDelivered", f"o-{n}", f"u-{n}") for n in range(count)))
        await world.reach(SENT=count)
        return world.mailgun.taken

    return sent


async def webhook(world, body):
    return (await world.call("POST", "/webhooks/email-events", data=body))[0]


async def tell(world, email, name, **more):
    body, _ = world.mailgun.signed(world.mailgun.report(email, name, **more))
    assert await webhook(world, body) == 200


async def test_only_a_recent_signature_by_the_signing_key_is_believed(world, sent):
    [email] = await sent()
    delivered = world.mailgun.report(email, "delivered")

    for wrong in ({"key": world.mailgun.api_key}, {"age": 25 * 3600}):
        body, _ = world.mailgun.signed(delivered, **wrong)
        status, problem = await world.call("POST", "/webhooks/email-events", data=body)
        assert (status, problem["code"]) == (401, "WEBHOOK_SIGNATURE_INVALID")
    assert await world.statuses() == {"SENT": 1}

    assert await webhook(world, world.mailgun.signed(delivered, age=9 * 3600)[0]) == 200
    assert await world.statuses() == {"DELIVERED": 1}


async def test_a_token_is_good_for_one_event_which_may_be_repeated(world, sent):
    [email] = await sent()
    delivered = world.mailgun.report(email, "delivered")
    genuine, _ = world.mailgun.signed(delivered)
    bounce, _ = world.mailgun.signed(world.mailgun.report(email, "failed", **BOUNCE))
    borrowed = json.loads(bounce) | {"signature": json.loads(genuine)["signature"]}

    assert [await webhook(world, genuine) for _ in range(2)] == [200, 200]
    assert await webhook(world, world.mailgun.signed(delivered)[0]) == 200
    assert await webhook(world, json.dumps(borrowed)) == 401

    assert await world.statuses() == {"DELIVERED": 1}
    assert len(await world.sql("SELECT FROM receipts")) == 1


@pytest.mark.parametrize(
    ("last", "end", "listed"),
    [({"severity": "temporary"}, "DELIVERED", 0), (BOUNCE, "BOUNCED", 6)],
)
async def test_any_order_of_receipts_gives_the_same_end(world, sent, last, end, listed):
    orders = list(permutations([("accepted", {}), ("delivered", {}), ("failed", last)]))

    for email, order in zip(await sent(len(orders)), orders, strict=True):
        for name, more in order:
            await tell(world, email, name, **more)

    assert await world.statuses() == {end: 6}
    assert len(await world.sql("SELECT FROM notifications WHERE delivered_at IS NOT NULL")) == 6
    assert len(await world.sql("SELECT FROM suppressions")) == listed


async def test_a_receipt_that_beats_the_send_result_is_kept(world):
    world.mailgun.fail(Fault(taken=True, hang=True))
    await world.start()
    world.receive_webhooks()
    await world.post(event("OrderDelivered"))
    await world.reach(DELIVERED=1)

    world.mailgun.release()
    await until(lambda: world.sql("SELECT FROM notifications WHERE external_id IS NOT NULL"))

    assert await world.statuses() == {"DELIVERED": 1}


@pytest.mark.parametrize("early", [False, True])
async def test_a_receipt_that_names_only_the_providers_id_is_matched(world, early):
    world.mailgun.swaps_ids, world.mailgun.delivers = True, False
    world.mailgun.fail(Fault(taken=True, hang=early))
    await world.start()
    await world.post(event("OrderDelivered"))
    [email] = await world.mailgun.wait_for(1)
    await world.reach(**{"SENDING" if early else "SENT": 1})
    body = json.loads(world.mailgun.signed(world.mailgun.report(email, "delivered"))[0])
    body["event-data"]["user-variables"] = {}

    assert await webhook(world, json.dumps(body)) == 200
    world.mailgun.release()

    await world.reach(DELIVERED=1)


async def test_a_receipt_for_a_stranger_is_taken_and_leaves_no_address(world, sent):
    [email] = await sent()
    body = json.loads(world.mailgun.signed(world.mailgun.report(email, "failed", **BOUNCE))[0])
    body["event-data"] |= {"user-variables": {}, "message": {"headers": {"message-id": "1@x.com"}}}

    assert await webhook(world, json.dumps(body)) == 200

    assert await world.statuses() == {"SENT": 1}
    assert not await world.sql("SELECT FROM suppressions UNION ALL SELECT FROM receipts")
    assert email.to not in str(await world.sql("SELECT receipt FROM early_receipts"))


@pytest.mark.parametrize(
    ("name", "more", "end", "listed"),
    [
        ("failed", BOUNCE, "BOUNCED", True),
        ("complained", {}, "DELIVERED", True),
        ("failed", BOUNCE | {"reason": "espblock"}, "BOUNCED", False),
        ("failed", BOUNCE | {"reason": "suppress-complaint"}, "BOUNCED", False),
    ],
)
async def test_only_a_hard_bounce_or_a_complaint_stops_later_mail(
    world, sent, name, more, end, listed
):
    [email] = await sent()
    await tell(world, email, name, **more)
    await world.stop()
    await world.start(providers=["smtp"])

    await world.post(event("OrderDelivered", "o-2", contact={"email": email.to.upper()}))

    await world.reach(**{end: 1, "SKIPPED" if listed else "SENT": 1})
    assert len(world.smtp.calls) == (not listed)
    if listed:
        [row] = await world.sql("SELECT last_error FROM notifications WHERE status = 'SKIPPED'")
        assert row[0].startswith("Suppressed since 20")


async def test_receipts_whose_webhooks_never_came_are_read_from_the_log(world):
    world.mailgun.bounces["u-0@example.com"] = "bounce"
    await world.start(delivery={"settle_after": "1s"})

    await world.post(*(event("OrderDelivered", f"o-{n}", f"u-{n}") for n in range(150)))

    await world.reach(DELIVERED=149, BOUNCED=1)
