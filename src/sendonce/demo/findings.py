"""What has happened so far, as the ledger and the receiving end each know it."""

import asyncio
from collections.abc import Iterator
from typing import NamedTuple

from sendonce.demo.standins import Outside, Taken
from sendonce.ledger import Ledger
from sendonce.ledger.support import asking, events, log, overview
from sendonce.model import EventOutcome, Status

_ALL = asking.Paging(size=asking.LARGEST_PAGE)


class Arrived(NamedTuple):
    """A message that has reached its reader."""

    notification: log.Notification
    message: Taken


class Held(NamedTuple):
    """An event that sent nothing, or a message that has reached nobody."""

    order_id: str | None
    event_type: str | None
    state: str
    reason: str
    notification: log.Notification | None = None


class Findings(NamedTuple):
    """Oldest first."""

    events: list[events.Event]
    arrived: list[Arrived]
    held: list[Held]


async def gather(ledger: Ledger, outside: Outside) -> Findings:
    read = (await events.search(ledger, events.Filter(), _ALL)).items[::-1]
    made = (await log.search(ledger, log.Filter(), _ALL)).items[::-1]
    taken = {message.provider_id: message for message in outside.mailgun.taken + outside.fcm.taken}
    findings = Findings(read, [], [held for event in read for held in _held_back(event)])
    for item in made:
        message = taken.get(item.external_id or "")
        if message and item.status is not Status.BOUNCED:
            findings.arrived.append(Arrived(item, message))
        else:
            state, reason = item.status.lower().replace("_", " "), item.last_error or ""
            findings.held.append(Held(item.order_id, item.event_type, state, reason, item))
    return findings


def _held_back(event: events.Event) -> Iterator[Held]:
    if event.outcome is not EventOutcome.ACCEPTED:
        yield Held(event.order_id, event.event_type, event.outcome, event.reason or "")
    if event.seen > 1:
        reason = f"Event {event.event_id} has arrived {event.seen} times. Only the first counts."
        yield Held(event.order_id, event.event_type, EventOutcome.DUPLICATE, reason)


async def wait_until_quiet(ledger: Ledger, outside: Outside) -> None:
    """Until nothing is left to plan or send, and every receipt is in."""
    # Twice, since one look can miss an event on its way from one queue to the next.
    quiet = 0
    while quiet < 2:
        now = await overview.now(ledger)
        busy = now.waiting_events or any(lane.queued or lane.sending for lane in now.backlog)
        quiet = 0 if busy else quiet + 1
        await asyncio.sleep(0.01)
    await outside.mailgun.webhooks.drain()
