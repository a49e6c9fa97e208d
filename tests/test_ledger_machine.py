"""Any order of claims, answers, receipts, deadlines and operators keeps the promise.

The ledger, the review and the settling are the real ones, on PostgreSQL. The providers are a
model, and `now()` is a clock that the machine moves.
"""

import asyncio
import functools
import json
import random
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from uuid import UUID

import asyncpg
import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from msgspec.structs import replace

from sendonce import config, crypto, intake, settle, templates
from sendonce.dispatch.review import Reviewer
from sendonce.dispatch.verdicts import Call, Withheld, judge
from sendonce.evidence import LogReader
from sendonce.ledger import counts, open_ledger
from sendonce.ledger.flow import doubts, receipts, sending
from sendonce.ledger.support import actions
from sendonce.model import Accepted, Conflict, ReceiptKind, Record, Status, Webhook
from sendonce.plan import Planner
from tests.provider_model import FATES, LOG_LAG, MEMORY, Providers
from tests.world import event

LEASE = timedelta(minutes=2)
SETTLE_AFTER = timedelta(minutes=30)
RETRY_DELAY = timedelta(seconds=5)
TICK = timedelta(seconds=2)
WAITS = [timedelta(minutes=n) for n in (1, 3, 3, 3, 15, 33, 33, 33, 25 * 60, 73 * 60)]
RANKS = {"SENT": 1, "DELIVERED": 2, "BOUNCED": 3}
EVIDENCE = {ReceiptKind.DELIVERED: 2, ReceiptKind.BOUNCED: 3}

CLOCK = """CREATE TABLE clock AS SELECT now() AS at;
           CREATE FUNCTION public.now() RETURNS timestamptz STABLE RETURN (SELECT at FROM clock);
           ALTER DATABASE {} SET search_path = public, pg_catalog"""
TABLES = """sends processed_events messages notifications delivery_attempts receipts witnesses
            count_changes folded_counts"""

STEPS = ("dispatch", "wait") * 2 + ("catch_up", "webhooks", "operator")
LOG_STATES = ("works", "works", "works", "fails", "blind")


@dataclass
class Flight:
    """A claim in the hands of some process."""

    provider: object
    claim: sending.Claim
    claimed_at: datetime
    outcome: object = Withheld(Status.QUEUED, "")


def blocking(method):
    @functools.wraps(method)
    def run(self, **arguments):
        self.runner.run(method(self, **arguments))

    return run


class Machine(RuleBasedStateMachine):
    def __init__(self, runner, ledger, planner, start, first):
        super().__init__()
        self.first = first
        self.runner, self.ledger, self.planner = runner, ledger, planner
        self.outside = Providers(start)
        self.reviewer = Reviewer(ledger, list(self.outside.by_name.values()), None)
        self.reader = LogReader(ledger, "mailgun", self.outside.log)
        self.rows = {}
        self.held, self.stalled, self.answered = [], [], []
        self.calls = Counter()
        self.excused = Counter()
        """Second copies that an operator has agreed to, or that lie outside the stated limits."""
        self.proved = Counter()
        """The rank that the evidence handed to the ledger warrants."""
        self.abandoned = set()

    @initialize(seed=st.integers())
    @blocking
    async def begin(self, seed):
        # Hypothesis orders the steps, and these dice give each message its fate within one.
        # Drawn by Hypothesis, the fates come out too alike to reach the deep states.
        self.dice = random.Random(seed)
        await self.ledger.pool.execute("".join(f"DELETE FROM {t};" for t in TABLES.split()))
        await self.advance(timedelta(0))
        await self.pass_time(LOG_LAG)
        await self.plan()

    # One rule, because Hypothesis switches some rules off in each run, and faults need them all.
    @rule(name=st.sampled_from(STEPS))
    @blocking
    async def step(self, name):
        await getattr(self, name)()

    async def plan(self):
        contact = {"email": "ana@example.com", "pushTokens": ["token"]}
        events = [
            event(type, f"order-{len(self.rows):04}-{number}", contact=contact)
            for number, type in enumerate(["OrderPaid", *["OrderDelivered"] * 7])
        ]
        await intake.take(self.ledger, [Record(json.dumps(e).encode(), "test") for e in events])
        # Intake reads the real clock.
        await self.ledger.pool.execute("UPDATE plan_queue SET since = now()")
        await self.planner.step()

    def half_of(self, items):
        return self.dice.sample(items, (len(items) + 1) // 2)

    def having(self, *statuses):
        return [row for row in self.rows.values() if row["status"] in statuses]

    # Dispatch

    async def dispatch(self):
        await self.advance(2 * RETRY_DELAY)
        if self.dice.random() < 0.4:
            await self.plan()
        name = self.dice.choice([self.first] * 6 + ["fcm", "fcm", "smtp"])
        held, ready = await self.claim(name)
        self.held += (late := held[: self.dice.choice((0, 0, 1))])
        await self.review(held[len(late) :], self.dice.choice(LOG_STATES))
        held, reviewed = await self.claim(name)
        self.held += held

        prompt = []
        for flight in ready + reviewed:
            then = self.dice.choice(
                ["stores", "stores", "stores", "is slow", "is killed", "stalls"]
            )
            if then == "stalls":
                self.stalled.append(flight)
                continue
            self.call(flight, self.dice.choice(FATES))
            if then != "is killed":
                (prompt if then == "stores" else self.answered).append(flight)
        await self.store(prompt, outage=self.dice.random() < 0.2)

    async def claim(self, name):
        """What is held for review, and what may be sent."""
        provider = self.outside.by_name[name]
        claims = await sending.claim(
            self.ledger.pool,
            provider.channel,
            name,
            [name, sending.UNPINNED],
            most=100,
            lease=LEASE,
            expire_after=self.ledger.settings.delivery.expire_after,
        )
        assert not self.abandoned & {claim.id for claim in claims}
        claims.sort(key=lambda claim: (claim.order_id, claim.id))  # So that a case repeats.
        flights = [Flight(provider, claim, self.outside.now) for claim in claims]
        return [f for f in flights if f.claim.held], [f for f in flights if not f.claim.held]

    async def review(self, flights, log):
        if flights:
            denied = any(flight.claim.message_id in self.outside.denied for flight in flights)
            self.outside.log.state = "works" if denied else log
            await self.reviewer.review(flights[0].provider, [flight.claim for flight in flights])

    def call(self, flight, fate):
        claim = flight.claim
        self.calls[claim.id] += 1
        key = (claim.message_id, claim.refused_attempt)
        flight.outcome = self.outside.call(flight.provider.name, claim.message_id, key, fate)

    async def store(self, flights, *, outage=False):
        delays = self.ledger.settings.delivery.retry_delays
        if verdicts := [
            judge(Call(f.claim, "ana@example.com", f.outcome), f.provider, delays, outage=outage)
            for f in flights
        ]:
            await sending.record(self.ledger, verdicts)
        for flight in flights:
            if isinstance(flight.outcome, Accepted):
                self.prove(flight.claim.message_id, 1)

    async def catch_up(self):
        """Slow processes get on with some of what they hold."""
        for flight in self.half_of(self.stalled):
            self.stalled.remove(flight)
            self.answered.append(flight)
            # It froze either before its last look at the deadline, or after.
            within_limits = self.outside.now - flight.claimed_at + LOG_LAG < LEASE + SETTLE_AFTER
            if within_limits and self.dice.random() < 0.7:
                self.call(flight, self.dice.choice(FATES))
        late = {flight.claim.id: flight for flight in self.half_of(self.answered)}.values()
        await self.store(late)
        # The others' commits were not confirmed, so they are stored again, at any later time.
        for flight in self.half_of(list(late)):
            self.answered.remove(flight)
        if self.held:
            await self.review([self.held.pop(0)], self.dice.choice(LOG_STATES))

    # Providers

    async def webhooks(self):
        """Receipts so far, however late or often; and news of how emails got on."""
        for name, receipt in self.half_of(self.ours()[-8:]):
            if receipt.message_id not in self.outside.declined and self.dice.random() < 0.5:
                news = self.dice.choice([*EVIDENCE, ReceiptKind.DEFERRED])
                receipt = self.outside.report(name, receipt.message_id, news)
            await self.receive(name, [receipt])

    def ours(self):
        return [pair for pair in self.outside.receipts if pair[1].message_id in self.rows]

    async def receive(self, name, batch):
        webhooks = []
        for receipt in batch:
            if (name, receipt.kind) == ("resend", ReceiptKind.REFUSED):
                receipt = replace(receipt, at=self.outside.now)  # As its adapter dates it.
            webhooks.append(Webhook(receipt))
            self.prove(receipt.message_id, EVIDENCE.get(receipt.kind, 1))
        await receipts.record_webhooks(self.ledger, name, webhooks)

    def prove(self, message_id, rank):
        if rank > 1 or message_id not in self.outside.declined:
            self.proved[message_id] = max(self.proved[message_id], rank)

    # Time

    async def wait(self):
        await self.pass_time(self.dice.choice(WAITS))
        if self.dice.random() < 0.3:
            self.outside.log.meanwhile = self.catch_up
        await self.settle(self.dice.choice(LOG_STATES))

    async def pass_time(self, time):
        # Other customers' email goes on, and gives the log its witnesses.
        stranger = UUID(int=len(self.outside.receipts)).hex
        self.outside.report("mailgun", stranger, ReceiptKind.ACCEPTED)
        await self.ledger.pool.execute(
            "INSERT INTO witnesses VALUES ('mailgun', now(), $1)", stranger
        )
        await self.advance(time)

    async def advance(self, time):
        self.outside.now += time
        await self.ledger.pool.execute("UPDATE clock SET at = $1", self.outside.now)
        for message_id, (_, at) in list(self.outside.denied.items()):
            if self.outside.now - at >= MEMORY:
                del self.outside.denied[message_id]
                self.excused[message_id] += 1

    async def settle(self, log):
        self.outside.log.state = log
        await doubts.end_leases(self.ledger, ["resend", "fcm"])
        for provider in self.outside.by_name.values():
            await settle.settle_doubts(self.ledger, provider, provider.log and self.reader)
        self.outside.log.meanwhile = None
        await doubts.expire(self.ledger)
        await counts.fold(self.ledger)

    # Operators

    async def operator(self):
        rows = self.having("FAILED")[-3:] + self.dice.choices(self.having(*Status)[-20:], k=2)
        for row in {row["id"]: row for row in rows}.values():
            await self.act(row, self.dice.choice(["retry", "retry", "confirm", "abandon", "again"]))

    async def act(self, row, action):
        message_id = row["message_id"].hex
        with suppress(Conflict):
            if action == "abandon":
                await actions.abandon(self.ledger, row["id"], actor="test")
                assert row["status"] in ("QUEUED", "FAILED", "IN_DOUBT")
                self.abandoned.add(row["id"])
            elif action == "again":
                await actions.send_again(self.ledger, row["id"], actor="test")
            else:
                await actions.retry(
                    self.ledger, row["id"], actor="test", confirm=action == "confirm"
                )
                assert (row["status"], action) == ("IN_DOUBT", "confirm") or (
                    row["status"] == "FAILED"
                )
                self.excused[message_id] += row["status"] == "IN_DOUBT"

    # What must hold

    @invariant()
    @blocking
    async def keeps_the_promise(self):
        await self.check()

    async def check(self):
        await self.advance(TICK)
        rows = await self.ledger.pool.fetch(
            """SELECT n.*, message_id,
                   (SELECT count(*) FROM delivery_attempts WHERE notification = id) AS intents
               FROM notifications n JOIN messages USING (id) ORDER BY order_id, channel, copy"""
        )
        before, self.rows = self.rows, {row["message_id"].hex: row for row in rows}
        assert before.keys() <= self.rows.keys()
        for message_id, row in self.rows.items():
            self.check_row(message_id, row)
        counted = await self.ledger.pool.fetch(
            """SELECT channel, event_type, status, sum(count) FROM counts
               GROUP BY 1, 2, 3 HAVING sum(count) <> 0"""
        )
        real = Counter((row["channel"], row["event_type"], row["status"]) for row in rows)
        assert {tuple(row[:3]): row[3] for row in counted} == real

    def check_row(self, message_id, row):
        status, copies = row["status"], self.outside.copies[message_id]
        rank, excused = RANKS.get(status, 0), self.excused[message_id]
        if row["channel"] == "EMAIL":
            assert copies <= 1 + excused, "sent twice"
            if status == "FAILED" and not excused and message_id not in self.outside.denied:
                assert not copies, "FAILED invites a Retry, and so a second email"
        assert row["intents"] >= self.calls[row["id"]], "a call without its intent"
        assert rank >= self.proved[message_id], "evidence was dropped, or went backwards"
        self.prove(message_id, rank)
        if rank and message_id not in self.outside.declined:
            assert copies, "called sent, and is not"
        if row["id"] in self.abandoned:
            assert status == "ABANDONED" or rank or message_id in self.outside.declined
        if status in ("QUEUED", "SENDING"):
            assert row["due_at"], "nothing will ever look at it again"
        if status in ("FAILED", "IN_DOUBT", "SKIPPED", "BOUNCED"):
            assert row["last_error"], "no reason is given"

    def teardown(self):
        if self.rows:
            self.runner.run(self.recover())

    async def recover(self):
        """Once all is well again, every message is sent or plainly is not, with no operator."""
        for _ in range(8):
            if not any(self.is_under_way(row) for row in self.rows.values()):
                break
            await self.pass_time(LEASE + SETTLE_AFTER)
            await self.settle("works")
            for name in self.outside.by_name:
                await self.send_all(name)
            await self.check()
        assert not any(self.is_under_way(row) for row in self.rows.values())

        for name in ("mailgun", "resend"):
            await self.receive(name, [receipt for by, receipt in self.ours() if by == name])
        await self.check()
        for message_id, row in self.rows.items():
            assert self.outside.copies[message_id] or row["status"] not in RANKS, "silently lost"
            if row["status"] == "IN_DOUBT" and row["provider"] == "mailgun":
                assert self.outside.now - row["doubt_since"] > MEMORY, "the log could settle it"

    async def send_all(self, name):
        held, flights = await self.claim(name)
        await self.review(held, "works")
        flights += (await self.claim(name))[1]
        for flight in flights:
            self.call(flight, "accepted")
        await self.store(flights)

    def is_under_way(self, row):
        return row["status"] in ("QUEUED", "SENDING", "IN_DOUBT") and row["due_at"]


async def open_on_a_clock(stack, database_url):
    connection = await asyncpg.connect(database_url)
    await connection.execute(CLOCK.format(await connection.fetchval("SELECT current_database()")))
    await connection.close()
    # No adapter is built: these only tell the ledger which providers are set up.
    settings = {
        "database_url": database_url,
        "encryption_keys": [crypto.new_key()],
        "email": {"sender": "shop@example.com", "providers": ["mailgun", "resend", "smtp"]},
        "mailgun": {"domain": "example.com", "api_key": "key", "base_url": "http://127.0.0.1:9"},
        "resend": {"api_key": "key", "base_url": "http://127.0.0.1:9"},
        "smtp": {"url": "smtp://127.0.0.1:9"},
        "fcm": {"credentials_file": "unused.json"},
        "delivery": {
            "retry_delays": [f"{RETRY_DELAY.seconds}s"] * 2,
            "settle_after": f"{SETTLE_AFTER.seconds}s",
        },
    }
    ledger = await stack.enter_async_context(open_ledger(config.parse(settings)))
    await templates.install_shipped(ledger.pool)
    return ledger


@pytest.mark.parametrize("first", ["mailgun", "resend"])
def test_any_interleaving_keeps_the_promise(database_url, first):
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        ledger = runner.run(open_on_a_clock(stack, database_url))
        planner, start = Planner(ledger, None), datetime.now(UTC)
        try:
            run_state_machine_as_test(
                lambda: Machine(runner, ledger, planner, start, first),
                settings=hypothesis.settings(max_examples=25, stateful_step_count=40),
            )
        finally:
            runner.run(stack.aclose())
