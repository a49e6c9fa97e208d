"""Every kind of fault, each kept within the limits that the promise states."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

from confluent_kafka import Consumer

from sendonce.demo.standins import Fault
from tests.chaos import facts
from tests.chaos.rig import LEASE, SEND_TIMEOUT, SETTLE_AFTER
from tests.world import until

_LONGEST_FREEZE = LEASE + 1.5
_LONGEST_LOG_LAG = 3
# A call begins within the timeout of its claim, may leave at the thaw, and must then reach the log.
assert SEND_TIMEOUT + _LONGEST_FREEZE + _LONGEST_LOG_LAG < LEASE + SETTLE_AFTER

_HANG = {"delay": SEND_TIMEOUT + 0.5, "reset": True}
_SMTP_FAULTS = (
    Fault(status=451, stage="RCPT"),
    Fault(status=451),
    Fault(reset=True, stage="DATA"),
    Fault(reset=True),
    Fault(reset=True, taken=True),
    Fault(**_HANG),
    Fault(**_HANG, taken=True),
)


class Kind(NamedTuple):
    play: Callable
    weight: int = 1
    hides_log: bool = False
    needs_log: bool = False
    """Only the log stands between this fault and a second email."""


@contextmanager
def _changed(thing, **values):
    before = {name: getattr(thing, name) for name in values}
    vars(thing).update(values)
    yield
    vars(thing).update(before)


async def _replace_process(number, rig, dice):
    process = await rig.take_process(dice)
    await process.end(number)
    await rig.start_process()


async def _kill_all(rig, dice):
    await asyncio.gather(*[_replace_process(signal.SIGKILL, rig, dice) for _ in rig.ready])


async def _freeze(rig, dice):
    process = await rig.take_process(dice)
    process.send(signal.SIGSTOP)
    await asyncio.sleep(dice.uniform(LEASE + 0.5, _LONGEST_FREEZE))
    process.send(signal.SIGCONT)
    await asyncio.sleep(1)  # Its look-ups time out now, as if the log had failed.
    rig.ready.append(process)


async def _crash_database(rig, _dice):
    [[crashed]] = await rig.sql("SELECT pg_postmaster_start_time()")
    rig.cluster.crash()
    await until(lambda: rig.sql("SELECT WHERE pg_postmaster_start_time() > $1", crashed))


async def _cut_connections(rig, dice):
    for _ in range(3):
        await rig.sql(
            """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
               WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"""
        )
        await asyncio.sleep(dice.uniform(0.1, 0.6))


async def _rebalance(rig, _dice):
    """A stranger joins the group, reads some records, and leaves without committing them."""
    kafka = rig.topic.settings
    settings = kafka["options"] | {
        "bootstrap.servers": kafka["bootstrap_servers"],
        "group.id": kafka["group_id"],
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "log_level": 2,
    }

    def intrude():
        with closing(Consumer(settings)) as stranger:
            stranger.subscribe([rig.topic.name])
            deadline = time.monotonic() + 10
            while not stranger.assignment() and time.monotonic() < deadline:
                stranger.poll(0.1)
            stranger.consume(500, 0.5)

    await asyncio.to_thread(intrude)


async def _replay(rig, dice):
    """The newest facts and some old ones come again, half of them under a new event id."""
    told = range(rig.published)
    again = [*told[-500:], *dice.sample(told, min(500, len(told)))]
    records = [facts.record(fact, dice.choice((0, dice.getrandbits(32)))) for fact in again]
    await asyncio.to_thread(rig.topic.publish, records)


async def _lose_broker(rig, dice):
    rig.broker.stop()
    await asyncio.sleep(dice.uniform(0.5, 1.5))
    rig.broker.start()


async def _lose_contacts(rig, dice):
    contacts = rig.world.contacts
    contacts.fail(dice.choice((Fault(status=503), Fault(reset=True), Fault(**_HANG))))
    await asyncio.sleep(dice.uniform(1, 3))
    contacts.mend()


async def _spoil(choices, rig, dice, *, outage=False):
    """Spoil some or all calls to the first email provider and to FCM."""
    fault, seconds = dice.choice(choices), dice.uniform(1, 2.5)
    share = 1 if outage else dice.choice((0.02, 0.1, 0.3))
    await asyncio.gather(
        rig.spoil(rig.email, fault, share, seconds),
        rig.spoil(rig.world.fcm, fault, share, seconds),
        # A fallback has calls to spoil only while the first provider is paused.
        rig.spoil(rig.world.smtp, dice.choice(_SMTP_FAULTS), 0.03, seconds),
    )


async def _deny_what_was_taken(rig, dice):
    """Lasts until the ledger has learnt of every email that Mailgun took meanwhile."""
    events = rig.world.mailgun.events
    first = len(events)
    await _spoil([Fault(status=status, taken=True) for status in (500, 503)], rig, dice)
    taken = {event.message_id.partition("@")[0] for event in events[first:]}
    unlearnt = """SELECT FROM messages JOIN notifications USING (id)
                  WHERE message_id = ANY($1) AND status IN ('QUEUED', 'SENDING', 'IN_DOUBT')"""
    async with asyncio.timeout(120):
        while await rig.sql(unlearnt, taken):  # noqa: ASYNC110
            await asyncio.sleep(0.5)


async def _refuse_connections(rig, dice):
    await rig.email.stop()
    await asyncio.sleep(dice.uniform(1, 2))
    await rig.email.start()


async def _lag_log(rig, dice):
    with _changed(rig.world.mailgun, log_lag=dice.uniform(1.5, _LONGEST_LOG_LAG)):
        await asyncio.sleep(dice.uniform(3, 6))


async def _fail_log(rig, dice):
    failures = (
        Fault(status=500),
        Fault(status=429, headers={"Retry-After": "1"}),
        Fault(status=200, body=b"{}"),
        Fault(reset=True),
        Fault(**_HANG),
    )
    with _changed(rig.world.mailgun, log_fault=dice.choice(failures)):
        await asyncio.sleep(dice.uniform(3, 6))
    await asyncio.sleep(SEND_TIMEOUT)  # For the look-ups that still hang.


async def _upset_receipts(rig, dice, **how):
    with _changed(rig.email.webhooks, **how):
        await asyncio.sleep(dice.uniform(2, 5))


def _calls(*choices, outage=False):
    return Kind(partial(_spoil, choices, outage=outage))


KINDS = {
    "kill -9": Kind(partial(_replace_process, signal.SIGKILL), weight=2),
    "kill -9 all": Kind(_kill_all),
    "SIGTERM": Kind(partial(_replace_process, signal.SIGTERM)),
    "SIGSTOP": Kind(_freeze, hides_log=True),
    "database crash": Kind(_crash_database),
    "connections cut": Kind(_cut_connections),
    "rebalance": Kind(_rebalance),
    "replay": Kind(_replay),
    "Kafka down": Kind(_lose_broker),
    "contacts down": Kind(_lose_contacts),
    "provider down": Kind(_refuse_connections, hides_log=True),
    "hang": _calls(Fault(**_HANG)),
    "hang after taking": _calls(Fault(**_HANG, taken=True)),
    "reset": _calls(Fault(reset=True)),
    "reset after taking": _calls(Fault(reset=True, taken=True)),
    "401": _calls(Fault(status=401), outage=True),
    "429": _calls(Fault(status=429, headers={"Retry-After": "1"}), outage=True),
    "503 to all": _calls(Fault(status=503), outage=True),
    "5xx": _calls(*(Fault(status=status) for status in (500, 502, 503, 504))),
    "502/504 after taking": _calls(Fault(status=502, taken=True), Fault(status=504, taken=True)),
    "500/503 after taking": Kind(_deny_what_was_taken, needs_log=True),
    "log lags": Kind(_lag_log, hides_log=True),
    "log fails": Kind(_fail_log, hides_log=True),
    "receipts late": Kind(partial(_upset_receipts, late=SETTLE_AFTER)),
    "receipts repeated": Kind(partial(_upset_receipts, repeated=1)),
    "receipts shuffled": Kind(partial(_upset_receipts, shuffled=3)),
    "receipts dropped": Kind(partial(_upset_receipts, dropped=1)),
}


def draw(count, providers, dice):
    """Names from a shuffled deck, so that a run of one deck's length meets every kind."""
    logged = "mailgun" in providers
    names = [name for name in KINDS if logged or not name.startswith("log ")]
    deck = [name for name in names for _ in range(KINDS[name].weight)]
    drawn = []
    while len(drawn) < count:
        drawn += dice.sample(deck, len(deck))
    return drawn[:count]


def may_join(name, playing):
    """Faults overlap freely, except one with itself, and a denial with a log out of sight."""
    kinds = [KINDS[each] for each in (name, *playing)]
    clash = any(kind.needs_log for kind in kinds) and any(kind.hides_log for kind in kinds)
    return name not in playing and not clash
