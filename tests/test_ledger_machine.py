"""Any order of claims, answers, receipts, deadlines and operators keeps the promise.

The ledger, the review and the settling are the real ones, on PostgreSQL. The providers are a
model, and `now()` is a clock that the machine moves.
"""

import asyncio
import functools
import json
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from uuid import UUID

import asyncpg
import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from msgspec.structs import replace

from sendonce import config, crypto, intake, settle, templates
from sendonce.dispatch.review import Reviewer
from sendonce.dispatch.verdicts import Call, Withheld, judge
from sendonce.evidence import LogReader
from sendonce.ledger import counts, doubts, open_ledger, receipts, sending
from sendonce.ledger.support import actions
from sendonce.model import Accepted, Conflict, ReceiptKind, Record, Status, Webhook
from sendonce.plan import Planner
from tests.provider_model import FATES, LOG_LAG, MEMORY, Providers
from tests.world import event

LEASE = timedelta(minutes=2)
SETTLE_AFTER = timedelta(minutes=30)
RETRY_DELAY = timedelta(seconds=5)
TICK = timedelta(seconds=2)
WAITS = [timedelta(minutes=n) for n in (3, 33, 1, 15, 33, 25 * 60, 73 * 60)]
RANKS = {"SENT": 1, "DELIVERED": 2, "BOUNCED": 3}
EVIDENCE = {ReceiptKind.DELIVERED: 2, ReceiptKind.BOUNCED: 3}

CLOCK = """CREATE TABLE clock AS SELECT now() AS at;
           CREATE FUNCTION public.now() RETURNS timestamptz STABLE RETURN (SELECT at FROM clock);
           ALTER DATABASE {} SET search_path = public, pg_catalog"""
TABLES = """sends processed_events messages notifications delivery_attempts receipts witnesses
            count_changes folded_counts"""

picks = st.integers(0, 11)
fates = st.sampled_from(FATES)
log_states = st.sampled_from(["works", "works", "fails", "blind"])


@dataclass
class Flight:
    """A claim in the hands of some process."""

    provider: object
    claim: sending.Claim
    claimed_at: datetime
    outcome: object = None


def pick(items, number):
    items = list(items)
    return items[number % len(items)]


def blocking(method):
    @functools.wraps(method)
    def run(self, **arguments):
        self.runner.run(method(self, **arguments))

    return run


class Machine(RuleBasedStateMachine):
    def __init__(self, runner, ledger, planner, start):
        super().__init__()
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

    @initialize(first=st.sampled_from(["mailgun", "mailgun", "resend", "resend", "smtp"]))
    @blocking
    async def begin(self, first):
        self.first = first
        await self.ledger.pool.execute("".join(f"DELETE FROM {t};" for t in TABLES.split()))
        await self.advance(timedelta(0))
        await self.plan("OrderPaid")

    async def plan(self, type):
        body = event(
            type,
            f"order-{len(self.rows):03}",
            contact={"email": "ana@example.com", "pushTokens": ["token"]},
        )
        await intake.take(self.ledger, [Record(json.dumps(body).encode(), "test")])
        # Intake reads the real clock.
        await self.ledger.pool.execute("UPDATE plan_queue SET since = now()")
        await self.planner.step()

    def having(self, *statuses):
        return [row for row in self.rows.values() if row["status"] in statuses]

    # Dispatch

    @rule(
        lane=st.sampled_from(["first"] * 5 + ["fcm", "smtp"]),
        fate=fates,
        then=st.sampled_from(["stores", "is slow", "stores", "is killed", "stalls"]),
        log=log_states,
    )
    @blocking
    async def dispatch(self, lane, fate, then, log):
        """First see to it that something is due, or most steps would do nothing."""
        await self.advance(2 * RETRY_DELAY)
        if not any(row["channel"] == "EMAIL" for row in self.having("QUEUED")):
            await self.plan("OrderDelivered")
        await self.send(self.first if lane == "first" else lane, fate, then, log)

    async def send(self, name, fate="accepted", then="stores", log="works"):
        for flight in await self.claim(name):
            await self.review(flight, log)
        self.held += await self.claim(name)
        while then != "stalls" and self.fresh():
            flight = self.call(self.fresh()[0], fate)
            if then == "stores":
                await self.store(flight)
            elif then == "is slow":
                self.answered.append(flight)

    def fresh(self):
        return [flight for flight in self.stalled if flight.claimed_at == self.outside.now]

    async def claim(self, name):
        """Returns what is held for review."""
        provider = self.outside.by_name[name]
        claims = await sending.claim(
            self.ledger.pool,
            provider.channel,
            name,
            [name, sending.UNPINNED],
            most=5,
            lease=LEASE,
            expire_after=self.ledger.settings.delivery.expire_after,
        )
        flights = [Flight(provider, claim, self.outside.now) for claim in claims]
        assert not self.abandoned & {claim.id for claim in claims}
        self.stalled += [flight for flight in flights if not flight.claim.held]
        return [flight for flight in flights if flight.claim.held]

    @precondition(lambda self: self.having("QUEUED"))
    @rule()
    @blocking
    async def claim_and_go_no_further(self):
        self.held += await self.claim(self.first)

    @precondition(lambda self: self.held)
    @rule(which=picks, log=log_states)
    @blocking
    async def review_late(self, which, log):
        await self.review(self.held.pop(which % len(self.held)), log)

    async def review(self, flight, log):
        self.outside.log.state = "works" if flight.claim.message_id in self.outside.denied else log
        await self.reviewer.review(flight.provider, [flight.claim])

    @precondition(lambda self: self.stalled)
    @rule(which=picks, fate=fates, past_its_check=st.booleans())
    def thaw(self, which, fate, past_its_check):
        flight = pick(self.stalled, which)
        within_limits = self.outside.now - flight.claimed_at + LOG_LAG < LEASE + SETTLE_AFTER
        self.answered.append(self.call(flight, fate if past_its_check and within_limits else None))

    def call(self, flight, fate):
        self.stalled.remove(flight)
        claim, flight.outcome = flight.claim, Withheld(Status.QUEUED, "")
        if fate:
            self.calls[claim.id] += 1
            key = (claim.message_id, claim.refused_attempt)
            flight.outcome = self.outside.call(flight.provider.name, claim.message_id, key, fate)
        return flight

    @precondition(lambda self: self.answered)
    @rule(which=picks, outage=st.booleans(), confirmed=st.booleans())
    @blocking
    async def store_late(self, which, outage, confirmed):
        """A write whose commit was not confirmed is made again, at any later time."""
        flight = pick(self.answered, which)
        if confirmed:
            self.answered.remove(flight)
        await self.store(flight, outage)

    async def store(self, flight, outage=False):
        call = Call(flight.claim, "ana@example.com", flight.outcome)
        delays = self.ledger.settings.delivery.retry_delays
        await sending.record(self.ledger, [judge(call, flight.provider, delays, outage=outage)])
        if isinstance(flight.outcome, Accepted):
            self.prove(flight.claim.message_id, 1)

    # Providers

    @precondition(lambda self: self.ours())
    @rule(which=picks, news=st.sampled_from([None, None, *EVIDENCE, ReceiptKind.DEFERRED]))
    @blocking
    async def webhook(self, which, news):
        """Any receipt so far, however late or often; or one that says how an email got on."""
        name, receipt = pick(reversed(self.ours()), which)
        if news and receipt.message_id not in self.outside.declined:
            self.outside.report(name, receipt.message_id, news)
            name, receipt = self.outside.receipts[-1]
        await self.receive(name, receipt)

    def ours(self):
        return [pair for pair in self.outside.receipts if pair[1].message_id in self.rows]

    async def receive(self, name, receipt):
        if (name, receipt.kind) == ("resend", ReceiptKind.REFUSED):
            receipt = replace(receipt, at=self.outside.now)  # As its adapter dates it.
        await receipts.record_webhooks(self.ledger, name, [Webhook(receipt)])
        self.prove(receipt.message_id, EVIDENCE.get(receipt.kind, 1))

    def prove(self, message_id, rank):
        if rank > 1 or message_id not in self.outside.declined:
            self.proved[message_id] = max(self.proved[message_id], rank)

    # Time

    @precondition(lambda self: self.having("QUEUED", "SENDING", "IN_DOUBT"))
    @rule(time=st.sampled_from(WAITS), log=log_states, answers_come=st.booleans())
    @blocking
    async def wait(self, time, log, answers_come):
        await self.pass_time(time)
        self.outside.log.meanwhile = self.store_all if answers_come else None
        await self.settle(log)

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
                self.excuse_denial(message_id)

    def excuse_denial(self, message_id):
        del self.outside.denied[message_id]
        self.excused[message_id] += 1

    async def store_all(self):
        while self.answered:
            await self.store(self.answered.pop())

    async def settle(self, log):
        self.outside.log.state = log
        await doubts.end_leases(self.ledger, ["resend", "fcm"])
        for provider in self.outside.by_name.values():
            await settle.settle_doubts(self.ledger, provider, provider.log and self.reader)
        self.outside.log.meanwhile = None
        await doubts.expire(self.ledger)
        await counts.fold(self.ledger)

    # Operators

    @precondition(lambda self: self.having("FAILED", "IN_DOUBT"))
    @rule(which=picks, action=st.sampled_from(["retry", "retry", "confirm", "abandon", "again"]))
    @blocking
    async def operator(self, which, action):
        row = pick(
            self.having("FAILED") * 3 + self.having("IN_DOUBT") + self.having(*Status), which
        )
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
                # Retry frees an email from its provider, and Resend has no log to ask first.
                if self.outside.denied.get(message_id, [None])[0] == "resend":
                    self.excuse_denial(message_id)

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
               FROM notifications n JOIN messages USING (id) ORDER BY id"""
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
        self.stalled.clear()
        for _ in range(4):
            if not any(self.is_under_way(row) for row in self.rows.values()):
                break
            await self.pass_time(LEASE + SETTLE_AFTER)
            await self.settle("works")
            for name in self.outside.by_name:
                await self.send(name)
            await self.check()
        assert not any(self.is_under_way(row) for row in self.rows.values())

        for name, receipt in self.ours():
            await self.receive(name, receipt)
        await self.check()
        for message_id, row in self.rows.items():
            assert self.outside.copies[message_id] or row["status"] not in RANKS, "silently lost"

    def is_under_way(self, row):
        return row["status"] in ("QUEUED", "SENDING", "IN_DOUBT") and row["due_at"]


async def open_on_a_clock(stack, database_url):
    connection = await asyncpg.connect(database_url)
    await connection.execute(CLOCK.format(await connection.fetchval("SELECT current_database()")))
    await connection.close()
    # No adapter is built: these only make the planner write an email and a push.
    settings = {
        "database_url": database_url,
        "encryption_keys": [crypto.new_key()],
        "email": {"sender": "shop@example.com"},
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


def test_any_interleaving_keeps_the_promise(database_url):
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        ledger = runner.run(open_on_a_clock(stack, database_url))
        planner, start = Planner(ledger, None), datetime.now(UTC)
        try:
            run_state_machine_as_test(
                lambda: Machine(runner, ledger, planner, start),
                settings=hypothesis.settings(max_examples=150, stateful_step_count=40),
            )
        finally:
            runner.run(stack.aclose())
