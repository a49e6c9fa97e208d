"""What fields from outside hold in real life, put through the whole service."""

import json
import tracemalloc
from asyncio import to_thread
from collections import Counter
from datetime import timedelta

import pytest

from sendonce import intake
from sendonce.demo.standins import Fault
from sendonce.ledger.flow import planning
from sendonce.model import Record
from sendonce.normalise import MAX_EVENT_BYTES, MAX_ID_LENGTH
from tests.world import event

HALF_AN_EMOJI = "Ana \ud83d"  # What JavaScript's and Java's substring leave.
# Four bytes a character, and PostgreSQL cannot compress it.
WIDEST_ID = "".join(chr(0x20000 + n * 7919 % 0xA6D0) for n in range(MAX_ID_LENGTH))
ODD = [
    *(None, "", " ", True, 1.5, -1, 10**30, [], ["a"], {"a": 1}, "a\0b", HALF_AN_EMOJI),
    *(WIDEST_ID, WIDEST_ID * 12, "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "\u202egnp"),
    *("x\r\nBcc: eve@example.com", "<b>${7}%recipient%", "../.."),
]


async def events_add_up(world):
    """Every event has all of its messages, or says why not."""
    assert not await world.sql(
        """SELECT * FROM processed_events e WHERE reason IS NULL
           AND 2 <> (SELECT count(*) FROM messages WHERE event = e.id)"""
    )
    assert set(await world.statuses()) | set(await world.statuses("PUSH")) == {"SENT"}


@pytest.mark.parametrize("way", ["http", "kafka"])
async def test_any_value_in_an_event_gives_its_messages_or_a_reason(world, kafka, way):
    names = "eventId type orderId userId refundId occurredAt amount currency orderNumber reason"
    fields = [{name: value} for name in [*names.split(), "traceparent"] for value in ODD]
    fields.append(dict.fromkeys(("eventId", "orderId", "userId", "refundId"), WIDEST_ID))
    contact = {"email": "ana@example.com", "pushTokens": ["phone"]}
    events = [
        event("OrderRefunded", f"order-{n}", amount=5, contact=contact) | odd
        for n, odd in enumerate(fields)
    ]
    events.append({"specversion": "1.0", "id": WIDEST_ID, "source": WIDEST_ID[::-1]})
    events[-1] |= {"type": "OrderPaid", "data": {"orderId": "last", "contact": contact}}
    await world.start(kafka=kafka.settings if way == "kafka" else None)

    if way == "http":
        await world.post(*events)
    else:
        kafka.publish(events)
        await to_thread(kafka.wait_until_read)
    await world.idle()

    await events_add_up(world)
    outcomes = Counter(row[0] for row in await world.sql("SELECT outcome FROM processed_events"))
    assert outcomes.total() == len(events)
    assert world.mailgun.count == world.fcm.count == outcomes["accepted"] > 100
    assert {email.to for email in world.mailgun.taken} == {"ana@example.com"}
    for email in world.mailgun.taken:
        assert not set(email.subject) & set("\r\n\0\u202e")
        assert "<b>$" not in email.html


async def test_an_odd_field_of_a_contact_costs_no_other_field(world):
    good = {"email": "ana@example.com", "pushTokens": ["phone"], "locale": "ru", "name": "Ana"}
    broken = ["ana@example.com, eve@example.com", "ana\ud83d@example.com", "an\ufffd@example.com"]
    bodies = [json.dumps(good | {name: value}).encode() for name in good for value in ODD]
    bodies += [json.dumps(good | {"email": address}).encode() for address in broken]
    bodies += [json.dumps(good).encode("utf-8-sig"), bodies[-1].replace(b"\\ufffd", b"\xe1")]
    for n, body in enumerate(bodies):
        world.contacts.fail(Fault(status=200, body=body), to=f"u-{n}")
    await world.start()

    await world.post(*(event(order=f"order-{n}", user=f"u-{n}") for n in range(len(bodies))))
    await world.idle()

    await events_add_up(world)
    emails = Counter(email.to for email in world.mailgun.taken)
    assert emails == {"ana@example.com": 3 * len(ODD) + 1}
    assert [push.to for push in world.fcm.taken].count("phone") == len(bodies) - len(ODD)


async def test_any_reply_of_a_provider_is_stored_beside_its_neighbours(world):
    faults = [Fault(status=400, body=json.dumps({"message": value}).encode()) for value in ODD]
    for value in ODD:
        said = {"id": "<1@mg.example.com>", "message": value}
        faults.append(Fault(status=200, body=json.dumps(said).encode()))
    faults.append(Fault(status=408, headers={"Retry-After": "через час"}))
    for n, fault in enumerate(faults):
        world.mailgun.fail(fault, to=f"u-{n}@example.com")
    await world.start()

    await world.post(*(event("OrderDelivered", f"o-{n}", f"u-{n}") for n in range(len(faults))))

    await world.reach(FAILED=len(ODD), SENT=len(ODD), QUEUED=1)


@pytest.mark.parametrize("provider_id", ["a\0b", WIDEST_ID * 12], ids=["NUL", "long"])
async def test_an_id_that_cannot_be_stored_is_no_reason_to_send_again(world, provider_id):
    odd = Fault(status=200, body=json.dumps({"id": provider_id}).encode(), taken=True)
    world.mailgun.fail(odd, to="u-0@example.com", times=1)
    await world.start()

    await world.post(*(event("OrderDelivered", f"o-{n}", f"u-{n}") for n in range(3)))
    await world.reach(DELIVERED=1, SENT=2)

    assert list(world.mailgun.copies.values()) == [1, 1, 1]


async def test_any_value_in_a_receipt_is_taken_with_a_time_that_can_be_true(world):
    world.mailgun.delivers = False
    await world.start()
    await world.post(event("OrderDelivered"))
    await world.reach(SENT=1)
    [email] = world.mailgun.taken

    for name in ("id", "recipient", "@timestamp", "delivery-status"):
        for value in ODD:
            news = world.mailgun.report(email, "failed", severity="permanent", reason="generic")
            body = json.loads(world.mailgun.signed(news)[0])
            body["event-data"][name] = {"message": value} if name == "delivery-status" else value
            status, _ = await world.call("POST", "/webhooks/email-events", data=json.dumps(body))
            assert status == 200, (name, value)

    assert await world.statuses() == {"BOUNCED": 1}
    assert not await world.sql(
        "SELECT at::text FROM receipts WHERE at NOT BETWEEN now() - '1h'::interval AND now()"
    )


async def test_an_odd_item_does_not_stop_the_reading_of_the_log(world):
    world.mailgun.delivers = False
    await world.start(delivery={"settle_after": "1s"})
    await world.post(event("OrderDelivered"))
    await world.reach(SENT=1)
    ours = {"event": "delivered", "user-variables": {"sendonce-id": world.mailgun.taken[0].id}}
    items = [ours | {"@timestamp": value} for value in ODD]
    items.insert(1, ours | {"timestamp": world.mailgun.taken[0].at, "subject": HALF_AN_EMOJI})

    world.mailgun.log_fault = Fault(status=200, body=json.dumps({"items": items}).encode())

    await world.reach(DELIVERED=1)
    assert not await world.sql("SELECT FROM providers WHERE log_read_until > now()")


async def test_the_largest_events_are_stored_and_planned_a_few_at_a_time(world):
    ledger = await world.ledger()
    large = (event(order=f"o-{n}", note="x" * (MAX_EVENT_BYTES - 100)) for n in range(30))
    records = [Record(json.dumps(each).encode(), "test") for each in large]

    tracemalloc.start()
    try:
        arrivals = await intake.take(ledger, records)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert [arrival.outcome for arrival in arrivals] == ["accepted"] * 30
    assert peak < 20 * MAX_EVENT_BYTES
    assert len(await planning.claim(ledger, 250, timedelta(0))) <= 2
    await world.start()
    await world.reach(SENT=30)


async def test_a_contact_past_its_limits_keeps_its_newest_tokens_or_says_why_not(world):
    tokens = [f"{n}-".ljust(4096, "x") for n in range(40)]
    world.contacts.add("large", push_tokens=tokens[:20])
    world.contacts.add("too large", push_tokens=tokens)
    await world.start()

    await world.post(event(user="large"), event(order="order-2", user="too large"))
    await world.idle()

    assert sorted(push.to for push in world.fcm.taken) == tokens[13:20]
    [(reason,)] = await world.sql("SELECT reason FROM processed_events WHERE outcome = 'failed'")
    assert "larger than" in reason
