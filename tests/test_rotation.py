"""Changing the encryption key, while the service runs."""

import asyncio
import json
import signal

import pytest

from sendonce import crypto
from sendonce.ledger import processes
from sendonce.ledger.privacy import rotation
from sendonce.ledger.support import log
from sendonce.model import Misconfigured, Stage
from tests.world import event, until

NEW = crypto.new_key()
NEW_ID = crypto.Keyring([NEW]).current
NOT_SEALED = {
    *("keys.id", "processes.keys", "erased_payloads.digest", "webhook_tokens.digest"),
    *("messages.contact_hash", "suppressions.contact_hash"),
}
# A pass is put off by a minute, and looked for every ten seconds.
HURRIED = """
import datetime, sendonce.ledger.processes as p
p.BEAT_SECONDS, p.SILENCE = 0.2, datetime.timedelta(seconds=2)
import sendonce.ledger.privacy.rotation as r, sendonce.upkeep as u, sendonce.cli as c
r._BATCH, u._KEYS_SECONDS, u._REST = 20, 0.1, 1
c.main()
"""


async def keys_in_use(world):
    columns = [*rotation.SEALED, ("installation", "hash_key", None)]
    query = " UNION ".join(
        f"SELECT substr({name}, 1, 4) FROM {table}" for table, name, _ in columns
    )
    return {row[0] for row in await world.sql(query)} - {None}


async def one_pass(world, ledger):
    await world.sql("UPDATE keys SET used_at = used_at - $1::interval", processes.SILENCE)
    while await rotation.reseal_batch(ledger):
        pass
    return [key.state for key in await rotation.keys(ledger)]


async def send_one(world):
    await world.start()
    await world.post(event())
    await world.idle()
    await world.stop()


async def test_every_binary_column_is_rotated_or_known_not_to_be_sealed(world):
    await world.ledger()

    columns = await world.sql(
        """SELECT table_name || '.' || column_name FROM information_schema.columns
           WHERE table_schema = 'public' AND udt_name IN ('bytea', '_bytea')"""
    )

    sealed = {f"{table}.{name}" for table, name, _ in rotation.SEALED} | {"installation.hash_key"}
    assert {row[0] for row in columns} == sealed | NOT_SEALED


async def test_a_rotation_under_load_that_is_killed_half_way_loses_nothing(world, monkeypatch):
    monkeypatch.setattr(processes, "BEAT_SECONDS", 0.2)
    posted = 0

    async def post(count):
        nonlocal posted
        orders = range(posted, posted := posted + count)
        await world.post(*(event(order=f"o-{n}", user=f"u-{n}") for n in orders))
        assert await world.post(event(order="o-0", user="u-0")) == ["duplicate"]

    async def under_load(query):
        await post(1)
        found = await log.search(service.ledger, log.Filter(contact="u-0@example.com"))
        assert [item.contact for item in found.items] == ["u-0@example.com"]
        await asyncio.sleep(0.05)
        return await world.sql(query)

    async def spawn_upkeep():
        return await world.spawn("--roles=upkeep", program=("-c", HURRIED), **both)

    await world.start()
    await post(300)
    await world.idle()
    await world.stop()
    both = {"encryption_keys": [NEW, world.key]}
    service = await world.start([stage for stage in Stage if stage is not Stage.UPKEEP], **both)

    # The pass crawls through this table, so the kill is sure to come in the middle of it.
    await world.sql(
        """CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
           'BEGIN PERFORM pg_sleep(0.5); RETURN NULL; END'"""
    )
    await world.sql("CREATE TRIGGER stall AFTER UPDATE ON messages EXECUTE FUNCTION stall()")
    upkeep = await spawn_upkeep()
    world.url = service.url
    await until(lambda: under_load("SELECT FROM keys WHERE step = 1 AND after > 0"))
    await upkeep.end(signal.SIGKILL)
    await world.sql("DROP TRIGGER stall ON messages")
    assert len(await keys_in_use(world)) == 2
    with pytest.raises(Misconfigured, match="not listed"):
        await world.ledger(encryption_keys=[NEW])

    await spawn_upkeep()
    world.url = service.url
    await until(lambda: under_load("SELECT FROM keys HAVING count(*) = 1"), timeout=90)
    await world.idle()

    assert await keys_in_use(world) == {NEW_ID}
    vault = (await world.ledger(encryption_keys=[NEW])).vault
    stored = await world.sql("SELECT contact, content, order_id FROM messages")
    sent = world.mailgun.taken + world.fcm.taken
    assert len(sent) == 2 * posted
    assert sorted((vault.open_contact(c), vault.open_content(t).subject) for c, t, _ in stored) == (
        sorted((message.to, message.subject) for message in sent)
    )
    for order, payload in await world.sql("SELECT order_id, payload FROM processed_events"):
        assert vault.open_details(payload).fields["orderId"] == order


async def test_a_key_goes_only_after_a_pass_that_finds_nothing(world):
    await send_one(world)
    [(old_contact,)] = await world.sql("SELECT contact FROM messages WHERE id = 1")
    ledger = await world.ledger(encryption_keys=[NEW, world.key])

    assert await one_pass(world, ledger) == ["sealing", "resting"]
    # As a claim would that had read the message before the pass rewrote it.
    await world.sql("UPDATE delivery_attempts SET contact = $1", old_contact)
    assert await one_pass(world, ledger) == ["sealing", "resting"]
    assert await one_pass(world, ledger) == ["sealing", "unused"]

    assert await keys_in_use(world) == {NEW_ID}
    shown = await world.cli("keys", "--json", encryption_keys=[NEW, world.key])
    assert [key["state"] for key in json.loads(shown.out)["items"]] == ["sealing", "unused"]
    assert await world.ledger(encryption_keys=[NEW])


async def test_processes_with_different_first_keys_leave_each_other_alone(world, monkeypatch):
    monkeypatch.setattr(processes, "BEAT_SECONDS", 0.05)
    await send_one(world)
    old = await keys_in_use(world)
    ledgers = [
        await world.ledger(encryption_keys=keys) for keys in ([world.key, NEW], [NEW, world.key])
    ]

    await world.sql("UPDATE keys SET used_at = now() - interval '1 day'")
    await until(lambda: world.sql("SELECT FROM keys HAVING min(used_at) > now() - interval '1m'"))

    assert [await rotation.reseal_batch(ledger) for ledger in ledgers] == [False, False]
    assert await keys_in_use(world) == old


async def test_a_new_key_seals_only_once_every_process_can_open_it(world, monkeypatch):
    monkeypatch.setattr(processes, "BEAT_SECONDS", 0.05)
    old = await world.spawn("--roles=plan,dispatch")
    new = await world.start([Stage.WEB], encryption_keys=[NEW, world.key])

    await world.post(event())
    await world.reach(SENT=1)
    assert (await rotation.keys(new.ledger))[0].lacked_by == 1

    await old.end()
    await until(lambda: new.ledger.vault.keyring.current == NEW_ID)
