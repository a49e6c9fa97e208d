"""Dispatch: record the intent, make the call, store what is known."""

import asyncio
from collections.abc import Sequence
from functools import partial

from sendonce.contacts import ContactService
from sendonce.dispatch.lane import Lane
from sendonce.dispatch.review import Reviewer
from sendonce.ledger import Ledger
from sendonce.ledger.flow.sending import UNPINNED
from sendonce.ledger.providers import pauses
from sendonce.loops import Loops
from sendonce.model import Channel
from sendonce.providers.interface import Provider


async def run(
    ledger: Ledger, providers: Sequence[Provider], contacts: ContactService | None, loops: Loops
) -> None:
    """Send until the stop, and then finish what is in flight. No channel waits for another."""
    reviewer = Reviewer(ledger, providers, contacts)
    async with asyncio.TaskGroup() as tasks:
        for channel in Channel:
            name = f"dispatch/{channel.lower()}"
            lanes = [
                Lane(ledger, provider, reviewer, tasks, loops.stopping, partial(loops.wake, name))
                for provider in providers
                if provider.channel is channel
            ]
            if lanes:
                tasks.create_task(loops.repeat(name, partial(_step, ledger, lanes)))


async def _step(ledger: Ledger, lanes: Sequence[Lane]) -> bool:
    """Failover: mail that has certainly not gone is for the first provider that is not paused."""
    states = await pauses.states(ledger)
    more, unserved = False, [UNPINNED]
    for lane in lanes:
        state = states[lane.name]
        if not state.paused:
            more |= await lane.fill([lane.name, *unserved], state)
            unserved = []
        elif state.probe_due:
            await lane.probe([lane.name, *unserved], state)
    return more
