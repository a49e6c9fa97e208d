"""What a run is made of: PostgreSQL, Kafka, the stand-ins, and several `sendonce serve`."""

import asyncio
import itertools
import random
import re
import signal
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial

import asyncpg

from sendonce import db
from sendonce.demo.kafka import MockKafka
from sendonce.demo.standins import Outside
from sendonce.embedded import Cluster
from tests.kafka import FreshTopic
from tests.world import Process, World, forget_settings, until

PROCESSES = 3

# Seconds. The defaults, scaled down; `faults.py` keeps within the limits that follow from them.
SEND_TIMEOUT = 2
LEASE = 2 * SEND_TIMEOUT
SETTLE_AFTER = 8
RETRY_DELAY = 1
# Faults come so thick here that, with the default of three, some message would meet four in a
# row, and end FAILED as it should.
RETRIES = 10
LATENCY = 0.05
LOG_LAG = 0.2
# With every receipt delivered, the log would have next to nothing to settle.
RECEIPTS_DROPPED = 0.6


class Rig:
    def __init__(self, world, cluster, broker, topic, *, providers, program, seed):
        self.world, self.cluster, self.broker, self.topic = world, cluster, broker, topic
        self.providers = providers
        self.email = getattr(world, providers[0])
        self.published = 0
        self.spoiled_calls = 0
        self.ready = []
        """The processes that are up, and that no fault has hold of."""
        self._started = []
        self._program = program
        self._random = random.Random(seed)
        self._spoilers = defaultdict(list)
        self._numbers = itertools.count()
        for stand_in in (self.email, world.smtp, world.fcm):
            stand_in.latency = LATENCY
            stand_in.choose = partial(self._choose, stand_in)
        world.mailgun.log_lag = LOG_LAG
        self.email.webhooks.dropped = RECEIPTS_DROPPED

    def _settings(self):
        kafka = self.topic.settings
        return self.world.given(
            self.providers,
            kafka=kafka | {"options": kafka["options"] | {"session.timeout.ms": 2000}},
            contacts={"timeout": "1s"},
            delivery={
                "send_timeout": f"{SEND_TIMEOUT}s",
                "settle_after": f"{SETTLE_AFTER}s",
                "retry_delays": [f"{RETRY_DELAY}s"] * RETRIES,
                "max_pause": "500ms",
            },
            mailgun={"log_requests_per_second": 20},
            smtp={"timeout": f"{SEND_TIMEOUT}s"},
        )

    async def start_process(self):
        log = self.world.folder / f"serve-{next(self._numbers)}.log"
        process = await Process.start(self._settings(), log, program=self._program)
        self._started.append(process)
        self.ready.append(await process.ready())

    async def take_process(self, dice):
        await until(lambda: self.ready, timeout=120)
        return self.ready.pop(dice.randrange(len(self.ready)))

    async def end_processes(self, number):
        await asyncio.gather(*(process.end(number) for process in self._started))

    def logged_errors(self):
        lines = (line for each in self._started for line in each.log.read_text().splitlines())
        return [line for line in lines if re.search('"level": *"error"|^Traceback', line)]

    async def balance_webhooks(self):
        path = "email-events" if self.email is self.world.mailgun else "resend"
        while True:
            if self.ready:
                self.email.webhooks.url = f"{self._random.choice(self.ready).url}/webhooks/{path}"
            await asyncio.sleep(0.1)

    async def spoil(self, stand_in, fault, share, seconds):
        """Meet this share of the stand-in's calls with the fault, on top of any others."""
        self._spoilers[stand_in].append((fault, share))
        await asyncio.sleep(seconds)
        self._spoilers[stand_in].remove((fault, share))

    def _choose(self, stand_in, _to):
        for fault, share in self._spoilers[stand_in]:
            if self._random.random() < share:
                self.spoiled_calls += 1
                return fault
        return None

    async def sql(self, query, *arguments):
        """Waits out a crash."""
        async with asyncio.timeout(120):
            while True:
                try:
                    connection = await asyncpg.connect(self.cluster.url())
                    try:
                        return await connection.fetch(query, *arguments)
                    finally:
                        connection.terminate()
                except db.AWAY:
                    await asyncio.sleep(0.1)


@asynccontextmanager
async def surroundings(folder):
    """A world on a cluster of its own, which syncs to disk and may be crashed."""
    forget_settings()
    with Cluster(folder / "database") as cluster:
        async with Outside(folder / "outside") as outside:
            world = World(cluster.url(), outside, folder)
            try:
                yield world, cluster
            finally:
                await world.close()


@asynccontextmanager
async def assembled(folder, **options):
    async with AsyncExitStack() as stack:
        world, cluster = await stack.enter_async_context(surroundings(folder))
        broker = stack.enter_context(MockKafka())
        topic = stack.enter_context(closing(FreshTopic(broker.bootstrap_servers)))
        broker.create_topic(topic.name, 8)
        rig = Rig(world, cluster, broker, topic, **options)
        stack.push_async_callback(rig.end_processes, signal.SIGKILL)
        stack.callback(asyncio.create_task(rig.balance_webhooks()).cancel)
        await asyncio.gather(*(rig.start_process() for _ in range(PROCESSES)))
        yield rig
