"""After `retention` only the fact key is left, and a replay finds it."""

import json

from sendonce.demo.standins import Fault
from sendonce.ledger import counts
from sendonce.ledger.privacy import retention
from sendonce.ledger.support import events, notifications
from sendonce.model import Stage
from sendonce.upkeep import Purge
from tests.world import event, until

UNDER_AN_EVENT = "processed_events plan_queue messages notifications delivery_attempts receipts"


async def age_events(world):
    await world.sql("UPDATE processed_events SET received_at = received_at - interval '91 days'")


async def rows_left(world, tables=UNDER_AN_EVENT):
    found = {table: len(await world.sql(f"TABLE {table}")) for table in tables.split()}
    return {table: count for table, count in found.items() if count}


async def purge(ledger):
    work = Purge(ledger)
    while await work.step():
        pass
    return work.deleted


async def test_all_but_the_fact_key_goes_and_a_replay_brings_nothing_back(world):
    await world.start()
    world.receive_webhooks()
    await world.post(old := event(eventId="e-1"), {"type": "OrderPaid"})
    await world.reach(DELIVERED=1)
    await world.idle()
    for target in (events.target(1), notifications.target(1)):
        await world.sql("INSERT INTO audit VALUES (DEFAULT, now(), 'a', 'b', $1, '{}')", target)
    await age_events(world)

    purged = await world.cli("purge", "--json")

    assert json.loads(purged.out) == {"events": 2}
    assert await rows_left(world) == {}
    assert not await world.sql("SELECT FROM audit WHERE actor = 'a'")
    assert await world.post(old) == ["duplicate"]
    assert [*map(tuple, await world.sql("SELECT payload, user_id FROM processed_events"))] == [
        (None, None)
    ]
    assert await rows_left(world) == {"processed_events": 1}
    assert (world.mailgun.count, world.fcm.count) == (1, 1)


async def test_upkeep_purges_batch_after_batch_and_stops_at_the_young(world):
    await world.start([Stage.WEB])
    for _ in range(2):
        await world.post(*[{"type": "Unrouted"}] * 600)
    await age_events(world)
    await world.post(event())

    await world.start([Stage.UPKEEP])

    await until(lambda: world.sql("SELECT FROM processed_events HAVING count(*) = 1"))
    assert await rows_left(world) == {"processed_events": 1, "plan_queue": 1}


async def test_an_event_stays_while_it_is_planned_or_sent_and_holds_up_no_other(world):
    world.mailgun.fail(Fault(hang=True), to="slow@example.com")
    world.contacts.fail(Fault(status=503), to="unknown")
    service = await world.start([Stage.WEB, Stage.PLAN, Stage.DISPATCH])
    await world.post(*(event("OrderDelivered", user, user) for user in ("slow", "unknown", "done")))
    await world.reach(SENDING=1, SENT=1)
    await age_events(world)

    assert await purge(service.ledger) == 1

    left = await world.sql("SELECT order_id FROM processed_events ORDER BY id")
    assert [row[0] for row in left] == ["slow", "unknown"]
    world.mailgun.release()
    await world.reach(SENT=1)


async def test_what_nobody_is_working_on_does_not_outstay_retention(world):
    await world.start([Stage.WEB, Stage.PLAN])
    await world.post(event())
    await world.reach(QUEUED=1)
    await world.stop()
    service = await world.start([Stage.WEB])
    await world.post(event(order="unplanned"))
    await counts.fold(service.ledger)
    await age_events(world)
    await world.pass_time("91 days")

    assert await purge(service.ledger) == 2
    assert await rows_left(world) == {}

    await counts.fold(service.ledger)
    await retention.purge_leftovers(service.ledger)
    assert not await world.sql("SELECT FROM counts WHERE hour < now() - interval '1 day'")


async def test_spent_tokens_and_dead_devices_age_out_but_bounced_addresses_do_not(world):
    ledger = await world.ledger()
    await world.sql(
        """INSERT INTO webhook_tokens VALUES ('spent', '', now() - interval '49 hours'),
                                             ('good', '', now() - interval '25 hours')"""
    )
    await world.sql(
        """INSERT INTO suppressions VALUES ('a', 'PUSH', 'old', '', now() - interval '91 days'),
               ('b', 'PUSH', 'new', '', now()), ('c', 'EMAIL', 'mail', '', '2000-01-01')"""
    )

    await purge(ledger)

    left = await world.sql("SELECT token FROM webhook_tokens UNION SELECT masked FROM suppressions")
    assert {row[0] for row in left} == {"good", "new", "mail"}
