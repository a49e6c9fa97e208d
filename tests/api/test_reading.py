"""Searches give what a plain scan of the log would, and say what happened in words."""

import random
from datetime import UTC, datetime, timedelta

from sendonce.demo.standins import Fault
from sendonce.model import Stage
from tests.api.calls import email, failed, get, items, post
from tests.world import event, until

START = datetime(2026, 1, 1, tzinfo=UTC)


async def fill(world, ledger, count):
    """Rows in every lane, three to a moment, under a few orders, users and addresses."""
    vault = ledger.vault
    await world.sql(
        """WITH e AS (
               INSERT INTO processed_events (id, outcome, source, position, order_id, user_id)
               SELECT n, 'accepted', '', '', 'o-' || n % 7, 'u-' || n % 5
               FROM generate_series(1, $1) n RETURNING *
           ), m AS (
               INSERT INTO messages (id, message_id, event, received_at, template_version, order_id,
                   role, user_id, locale, template_key, contact_hash, contact, content)
               SELECT id, gen_random_uuid(), id, now(), 1, order_id, 'buyer', user_id, 'en', 'k',
                   ($2::bytea[])[1 + id % 3], $3, '' FROM e)
           INSERT INTO notifications (id, status, channel, event_type, created_at)
           SELECT id, ('{SENT,DELIVERED,FAILED,DELIVERED}'::status[])[1 + id / 2 % 4],
               ('{EMAIL,PUSH}'::channel[])[1 + id % 2],
               ('{OrderPaid,OrderShipped}'::text[])[1 + id / 11 % 2],
               $4::timestamptz + (id * 7919 % $1) / 3 * interval '1 minute' FROM e""",
        count,
        [vault.hash_contact(f"c-{n}@example.com") for n in range(3)],
        vault.seal_contact("c@example.com"),
        START,
    )
    return await world.sql(
        """SELECT id, order_id AS "orderId", user_id AS "userId", status, channel, created_at,
               event_type AS "eventType", 'c-' || id % 3 || '@example.com' AS contact
           FROM notifications JOIN messages USING (id) ORDER BY created_at DESC, id DESC"""
    )


async def test_any_filters_and_page_give_what_a_scan_gives(world):
    rows = await fill(world, (await world.start([Stage.WEB])).ledger, 10_500)
    dice = random.Random(4)

    for _ in range(60):
        names = ["status", "channel", "eventType"] * 3 + ["orderId", "userId", "contact"]
        where = {name: dice.choice(rows)[name] for name in dice.sample(names, dice.randrange(4))}
        since, until = (START + timedelta(minutes=dice.randrange(n, n + 900)) for n in (0, 2500))
        wanted = [
            row["id"]
            for row in rows
            if since <= row["created_at"] < until and all(row[n] == where[n] for n in where)
        ]
        page = dice.randrange(len(wanted) // 20 + 1)
        where |= {"from": since.isoformat(), "to": until.isoformat(), "size": 20}

        found = await get(world, "notifications", page=page, **where)
        ids = [item["id"] for item in found["items"]]
        if found["hasNext"]:
            ids += [each["id"] for each in await items(world, cursor=found["nextCursor"], **where)]
        assert ids == wanted[page * 20 :][:40], where
        assert found["total"] == min(len(wanted), 10_000)

    last = await get(world, "notifications", page=49, size=200)
    assert (last["total"], last["totalCapped"]) == (10_000, True)
    beyond = await items(world, cursor=last["nextCursor"])
    assert [item["id"] for item in beyond] == [row["id"] for row in rows[10_000:10_050]]
    assert (await post(world, "notifications/retry", dryRun=True))[1]["matched"] == sum(
        row["status"] == "FAILED" for row in rows
    )
    days = await get(world, "counts", step="day", **{"from": "2026-01-02", "to": "2026-01-03"})
    assert days["total"] == sum(row["created_at"].day == 2 for row in rows)


async def test_a_complaint_is_found_by_each_key_as_people_paste_it(world):
    await world.start()
    await world.post(event(order="order-9912", user="ann"), event("DisputeOpened", sellerId="s-1"))
    await world.idle()

    for where in (
        {"orderId": " order-9912\u200b", "userId": "", "channel": "email"},
        {"userId": "ann\n", "channel": "EMAIL"},
        {"contact": "Ann <ANN@Example.com>"},
    ):
        assert [item["contact"] for item in await items(world, **where)] == ["ann@example.com"]
    [push] = await items(world, userId="s-1")
    assert push["role"] == "seller"
    assert "token-s-1" not in str(await get(world, f"notifications/{push['id']}"))
    assert "order-9912?" in (await get(world, "notifications", orderId="#9912"))["hint"]
    assert "found by their id" in (await get(world, "events", orderId="77"))["hint"]


async def test_a_timeline_tells_an_orders_story_and_outlives_its_data(world):
    await world.start()
    world.receive_webhooks()
    [id] = await failed(world)
    await world.post(email())
    await post(world, f"notifications/{id}/retry")
    await world.reach(DELIVERED=1)
    await world.idle()

    entries = (await get(world, "orders/order-1/timeline"))["entries"]

    assert [(entry["kind"], entry["state"]) for entry in entries if entry["kind"] != "receipt"] == [
        ("event", "accepted"),
        ("notification", "DELIVERED"),
        ("attempt", "rejected"),
        ("event", "duplicate"),
        ("action", "notification.retry"),
        ("attempt", "accepted"),
    ]
    assert "Mailgun delivered it." in [entry["summary"] for entry in entries]
    await world.sql("DELETE FROM processed_events")
    [left] = (await get(world, "orders/order-1/timeline"))["entries"]
    assert (left["kind"], left["state"]) == ("fact", "purged")


async def test_events_show_why_they_wait_and_a_rejected_one_keeps_its_bytes(world):
    await world.start()
    world.contacts.fail(Fault(status=503))
    await world.post(email(eventId="e-1"), email(eventId="e-1"), {"type": "OrderPaid"})

    async def reason():
        return (await get(world, "overview"))["waitingReason"]

    assert "contact service" in await until(reason)
    [waiting] = await items(world, "events", waiting="true")
    assert (waiting["seen"], waiting["waiting"]) == (2, True)
    assert "contact service" in waiting["reason"]
    first = await get(world, "events", size=1)
    assert (await items(world, "events", cursor=first["nextCursor"]))[0]["id"] == waiting["id"]
    [rejected] = await items(world, "events", outcome="rejected")
    assert await get(world, f"events/{rejected['id']}/record") == '{"type": "OrderPaid"}'


async def test_an_inbox_has_each_fact_once_and_nobody_elses_messages(world):
    await world.start()
    await world.post(event(), event("OrderDelivered"), event("DisputeOpened", sellerId="s-1"))
    await world.idle()

    inbox = await items(world, "users/u-1/inbox")

    assert sorted(item["eventType"] for item in inbox) == ["OrderDelivered", "OrderShipped"]
    assert "@" not in str(inbox)
    assert [item["eventType"] for item in await items(world, "users/s-1/inbox")] == [
        "DisputeOpened"
    ]
