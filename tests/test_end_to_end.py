"""A real `sendonce serve`, from Kafka to the receiving end."""

import json
import re
import time
from asyncio import to_thread
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime

from sendonce.demo.kafka import KafkaRecord, Topic
from tests.world import event

BOTH = ("OrderConfirmed", "OrderPaid", "OrderShipped", "OrderCancelled", "OrderRefunded")
TYPES = (*BOTH, "DisputeResolved", "OrderDelivered", "DisputeOpened")


async def read(world, topic):
    await to_thread(topic.wait_until_read)
    await world.idle()


async def replay(world, kafka, servers):
    """Read the topic from its start, as a group whose offsets have expired does."""
    group = f"{kafka.name}-again"
    await world.spawn(kafka=kafka.settings | {"group_id": group})
    with closing(Topic(servers, kafka.name, group)) as again:
        await read(world, again)


def received(world):
    return Counter(message.to for message in world.mailgun.taken + world.fcm.taken)


async def test_each_type_three_times_and_a_replay_give_each_message_once(
    world, kafka, kafka_servers
):
    await world.spawn(kafka=kafka.settings)

    kafka.publish(
        event(type, f"order-{type}", type, sellerId="seller", eventId=f"{type}-{number}")
        for type in TYPES
        for number in (1, 1, 2)
    )
    await read(world, kafka)

    once = Counter(
        [f"{type}@example.com" for type in (*BOTH, "DisputeResolved", "OrderDelivered")]
        + [f"token-{type}" for type in (*BOTH, "DisputeResolved")]
        + ["token-seller", "support@example.com"]
    )
    assert received(world) == once
    await replay(world, kafka, kafka_servers)
    assert received(world) == once
    [(seen,)] = await world.sql("SELECT sum(seen) FROM processed_events")
    assert seen == 2 * 3 * len(TYPES)


async def test_after_offsets_expire_only_the_new_fact_is_sent(world, kafka):
    await world.start(kafka=kafka.settings | {"bootstrap_servers": None})
    await world.post(event("OrderDelivered", "sent", "told"))
    long_ago = int((time.time() - 120 * 86400) * 1000)
    kafka.publish(
        [
            event("OrderDelivered", "sent", "told"),
            KafkaRecord(event("OrderDelivered", "old", "forgotten"), timestamp_ms=long_ago),
            event("OrderDelivered", "new", "waiting"),
        ]
    )

    await world.start(kafka=kafka.settings)
    await read(world, kafka)

    assert received(world) == {"told@example.com": 1, "waiting@example.com": 1}


async def test_unreadable_records_are_kept_and_hold_nothing_up(world, kafka):
    await world.start(kafka=kafka.settings)

    values = (None, b"\xff\xfe", b"[]", event("OrderDelivered"))
    kafka.publish(KafkaRecord(value, key="one partition") for value in values)
    await read(world, kafka)

    rows = await world.sql("SELECT * FROM processed_events ORDER BY id")
    assert [row["outcome"] for row in rows] == ["ignored", "rejected", "rejected", "accepted"]
    assert all(row["reason"] and row["payload"] for row in rows[1:3])
    assert re.fullmatch(rf"{kafka.name}\[\d\]@1", rows[1]["position"])
    assert received(world) == {"u-1@example.com": 1}


async def test_a_russian_buyer_of_the_order_service_reads_roubles(world, kafka):
    world.contacts.add("buyer", email="olga@example.com", push_tokens=["phone"], locale="ru-RU")
    await world.start(kafka=kafka.settings)
    now = f"{datetime.now(UTC):%FT%T.%f}123Z"
    headers = {"event-id": "e-1", "event-type": "OrderConfirmed", "occurred-at": now}
    people = {"customerId": {"value": "buyer"}, "sellerId": {"value": "seller"}}
    value = json.dumps({"aggregateId": "order-1", **people, "total": "TOTAL"})
    value = value.replace('"TOTAL"', '{"amount": 12990.50, "currency": "RUB", "zero": false}')

    kafka.publish([KafkaRecord(value, "order-1", headers)])
    await read(world, kafka)

    [email], [push] = world.mailgun.taken, world.fcm.taken
    for part in (email.text, email.html, push.text):
        assert "12\xa0990,50\xa0₽" in part
