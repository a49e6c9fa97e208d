"""One run: facts and faults in step, a calm in which to settle, and the count."""

import asyncio
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.chaos import facts
from tests.chaos.faults import KINDS, may_join
from tests.chaos.rig import assembled
from tests.world import until

_SABOTAGED = ("-P", str(Path(__file__).with_name("sabotage.py")))
_MOST_UNREAD = 20_000  # Well under what the mock broker keeps.
_STALLED_SECONDS = 60


@dataclass
class Report:
    taken: dict[str, int]
    spoiled_calls: int
    wrong: dict[str, int]
    """Every count here must be 0."""
    smtp_doubts: int
    smtp_doubts_that_never_arrived: int
    errors: list[str]

    @property
    def passed(self):
        return not any(self.wrong.values())


async def run(folder, *, count, faults, providers, seed, gap, sabotage=False):
    """Publish `count` facts, and start one of the named faults about every `gap` seconds."""
    program = _SABOTAGED if sabotage else ("-m", "sendonce")
    async with assembled(folder, providers=providers, program=program, seed=seed) as rig:
        inbox, world = facts.Inbox(count), rig.world
        for name in providers:
            stand_in = getattr(world, name)
            stand_in.on_take = partial(_hand_over, stand_in, inbox.take_email)
        world.fcm.on_take = partial(_hand_over, world.fcm, inbox.take_push)
        await _storm(rig, count, faults, gap, random.Random(seed))
        await _calm(rig)
        died = sum(not process.alive for process in rig.ready)
        await rig.end_processes(signal.SIGTERM)
        return await _report(rig, inbox, died)


def _hand_over(stand_in, take, message):
    take(message)
    stand_in.taken.clear()  # A long run's messages would fill the memory.


async def _storm(rig, count, faults, gap, dice):
    waiting = [(name, random.Random(dice.random())) for name in faults]
    playing = {}

    def next_fault():
        busy = [name for name, task in playing.items() if not task.done()]
        return next((fault for fault in waiting if may_join(fault[0], busy)), None)

    async with asyncio.TaskGroup() as tasks:
        for step in range(1, len(faults) + 1):
            name, its_dice = fault = await until(next_fault, timeout=180)
            waiting.remove(fault)
            began = time.monotonic()
            # The fault falls between two halves, so it meets calls in flight and calls to come.
            share = count * step // len(faults)
            first_half = tasks.create_task(_publish(rig, (rig.published + share) // 2))
            await _traffic(rig, gap if step > 1 else 30)  # The group takes a while to form.
            playing[name] = tasks.create_task(KINDS[name].play(rig, its_dice))
            await first_half
            await _publish(rig, share)
            await asyncio.sleep(began + gap - time.monotonic())
    await _publish(rig, count)


async def _publish(rig, upto):
    def publish():
        rig.topic.publish(map(facts.record, range(rig.published, upto)))
        if upto // _MOST_UNREAD > rig.published // _MOST_UNREAD:
            rig.topic.wait_until_read()

    await asyncio.to_thread(publish)
    rig.published = upto


async def _traffic(rig, patience):
    with suppress(TimeoutError):
        await rig.email.wait_for_calls(rig.email.call_count + 1, patience)


async def _calm(rig):
    """Wait until the service has nothing left to do by itself, or has stopped getting on."""
    least, deadline = float("inf"), 0
    while True:
        unread = await asyncio.to_thread(rig.topic.unread)
        # An event weighs more than its two messages, so that planning counts as progress.
        [[left]] = await rig.sql(
            """SELECT 4 * $1 + 3 * (SELECT count(*) FROM plan_queue) + count(*) FROM notifications
               WHERE status IN ('QUEUED', 'SENDING', 'IN_DOUBT') AND due_at IS NOT NULL""",
            unread,
        )
        if left < least:
            least, deadline = left, time.monotonic() + _STALLED_SECONDS
        if not left or time.monotonic() > deadline:
            return
        await asyncio.sleep(0.5)


async def _report(rig, inbox, died):
    rows = await rig.sql(
        """SELECT status, provider, order_id, event_type
           FROM notifications JOIN messages USING (id)
           WHERE status IN ('QUEUED', 'SENDING', 'IN_DOUBT')"""
    )
    [[unplanned]] = await rig.sql("SELECT count(*) FROM plan_queue")
    left = Counter(row["status"] for row in rows)
    smtp_doubts = {facts.number(*row[2:]) for row in rows if row[:2] == ("IN_DOUBT", "smtp")}
    missing, errors = inbox.missing_emails(), rig.logged_errors()
    return Report(
        taken={name: getattr(rig.world, name).count for name in (*rig.providers, "fcm")},
        spoiled_calls=rig.spoiled_calls,
        wrong={
            "duplicate emails": inbox.duplicate_emails(),
            "lost emails": len(missing - smtp_doubts),
            "lost pushes": len(inbox.missing_pushes()),
            "pushes under several collapse ids": inbox.pushes_under_several_ids(),
            "stray messages": inbox.strays,
            "in doubt": left["IN_DOUBT"] - len(smtp_doubts),
            "unfinished": left["QUEUED"] + left["SENDING"] + unplanned,
            "processes that died unasked": died,
            "errors logged": len(errors),
        },
        smtp_doubts=len(smtp_doubts),
        smtp_doubts_that_never_arrived=len(missing & smtp_doubts),
        errors=errors,
    )
