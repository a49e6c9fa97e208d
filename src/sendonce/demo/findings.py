"""What has happened so far, as the ledger and the receiving end each know it."""

import asyncio
from collections.abc import Iterator

from msgspec import Struct

from sendonce.demo.standins import Outside, Taken
from sendonce.ledger import Ledger, asking
from sendonce.ledger.support import events, log, overview
from sendonce.model import Channel, EventOutcome, Status

_ALL = asking.Paging(size=asking.LARGEST_PAGE)


class Arrived(Struct):
    """A message that has reached its reader. The editor's test sends have no notification."""

    channel: Channel
    message: Taken
    notification: log.Notification | None


class Held(Struct):
    """An event that sent nothing, or a message that has reached nobody."""

    order_id: str | None
    event_type: str | None
    state: EventOutcome | Status
    reason: str | None
    notification: log.Notification | None = None


class Findings(Struct):
    """Oldest first."""

    events: list[events.Event]
    arrived: list[Arrived]
    held: list[Held]


async def gather(ledger: Ledger, outside: Outside) -> Findings:
    read = (await events.search(ledger, events.Filter(), _ALL)).items[::-1]
    made = (await log.search(ledger, log.Filter(), _ALL)).items[::-1]
    by_provider_id = {item.external_id: item for item in made}
    # From the receiving end, so that a message which went twice would show twice.
    arrived = [
        Arrived(channel, message, by_provider_id.get(message.provider_id))
        for channel, provider in ((Channel.EMAIL, outside.mailgun), (Channel.PUSH, outside.fcm))
        for message in provider.taken
        if message.to not in outside.mailgun.bounces
    ]
    held = [each for event in read for each in _held_back(event)] + [
        Held(item.order_id, item.event_type, item.status, item.last_error, item)
        for item in made
        if item.status not in (Status.SENT, Status.DELIVERED)
    ]
    return Findings(read, arrived, held)


def _held_back(event: events.Event) -> Iterator[Held]:
    if event.outcome is not EventOutcome.ACCEPTED:
        yield Held(event.order_id, event.event_type, event.outcome, event.reason)
    if event.seen > 1:
        reason = f"Event {event.event_id} has arrived {event.seen} times. Only the first counts."
        yield Held(event.order_id, event.event_type, EventOutcome.DUPLICATE, reason)


async def wait_until_quiet(ledger: Ledger, outside: Outside) -> None:
    """Until nothing is left to plan or send, and every receipt is in."""
    # Twice, since one look can miss an event on its way from one queue to the next.
    quiet = 0
    while quiet < 2:
        now = await overview.now(ledger)
        paused = {provider.channel for provider in now.providers if provider.paused}
        lanes = (lane for lane in now.backlog if lane.channel not in paused)
        busy = now.waiting_events or any(lane.queued or lane.sending for lane in lanes)
        quiet = 0 if busy else quiet + 1
        await asyncio.sleep(0.01)
    await outside.mailgun.webhooks.drain()
