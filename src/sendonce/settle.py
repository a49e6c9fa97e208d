"""Settle: end the leases that ran out, and turn doubts into knowledge."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from sendonce.evidence import IDS_PER_QUERY, LogReader
from sendonce.ledger import Ledger
from sendonce.ledger.flow import doubts, receipts
from sendonce.ledger.flow.doubts import Doubt
from sendonce.ledger.providers import provider_logs
from sendonce.loops import Loops, Step
from sendonce.providers.interface import Provider

_PAGES_PER_STEP = 100


async def run(ledger: Ledger, providers: Sequence[Provider], loops: Loops) -> None:
    repeating = [provider.name for provider in providers if provider.repeat_window]
    steps: dict[str, Step] = {
        "leases": partial(doubts.end_leases, ledger, repeating),
        "expiry": partial(doubts.expire, ledger),
        "receipts": partial(receipts.match_early, ledger),
    }
    for provider in providers:
        reader = LogReader(ledger, provider.name, provider.log) if provider.log else None
        steps[f"{provider.name} doubts"] = partial(settle_doubts, ledger, provider, reader)
        if reader:
            steps[f"{provider.name} log"] = partial(catch_up, ledger, reader)
    await asyncio.gather(*(loops.repeat(f"settle/{name}", step) for name, step in steps.items()))


async def settle_doubts(ledger: Ledger, provider: Provider, reader: LogReader | None) -> bool:
    """Check one batch of the provider's doubts, in the way that it allows."""
    gap = ledger.settings.delivery.settle_after / 12
    due = await doubts.take_due(
        ledger, provider.channel, provider.name, most=IDS_PER_QUERY, longest_gap=gap
    )
    if not due:
        return False
    if reader:
        await _ask_the_log(ledger, reader, due)
    elif provider.repeat_window:
        await doubts.queue_again(ledger, due, proved_unsent=False)
    else:
        await doubts.leave_to_a_person(ledger, due, "The provider cannot be asked about it.")
    return len(due) == IDS_PER_QUERY


async def _ask_the_log(ledger: Ledger, reader: LogReader, due: Sequence[Doubt]) -> None:
    """A hit settles a doubt at once. Silence counts only from a log that has shown a witness."""
    now, settle_after = due[0].now, ledger.settings.delivery.settle_after
    forgotten = [doubt for doubt in due if now - doubt.since > reader.retention]
    ripe = [d for d in due if d not in forgotten and now - d.could_leave_until >= settle_after]
    witnesses = []
    if ripe:
        latest = max(doubt.could_leave_until for doubt in ripe)
        witnesses = await provider_logs.witnesses(ledger, reader.provider, latest)

    ids = [doubt.message_id for doubt in due]
    # In the middle, so that a log that heeds only the first or last id shows no witness.
    ids[len(ids) // 2 : len(ids) // 2] = [witness.message_id for witness in witnesses]
    since = min([doubt.since for doubt in due] + [witness.attempted_at for witness in witnesses])
    shown = await reader.look_up(ids, since)

    await doubts.leave_to_a_person(ledger, forgotten, "It is older than the provider's log.")
    if shown and any(witness.message_id in shown for witness in witnesses):
        # Those that the log showed have left IN_DOUBT by now, and stay as they are.
        await doubts.queue_again(ledger, ripe, proved_unsent=True)


async def catch_up(ledger: Ledger, reader: LogReader) -> bool:
    """Read on in the log, for the receipts whose webhooks never came."""
    next_in = min(ledger.settings.delivery.settle_after / 4, timedelta(minutes=5))
    unread = await provider_logs.take_unread(
        ledger, reader.provider, retention=reader.retention, next_in=next_in
    )
    if not unread:
        return False
    pages = 0
    async for page in reader.pages(*unread):
        if page is None:
            return False
        if page:
            pages += 1
            pause = timedelta(0) if pages == _PAGES_PER_STEP else next_in
            await provider_logs.mark_read(ledger, reader.provider, page[-1].at, next_in=pause)
            if not pause:
                return True
    await provider_logs.mark_read(ledger, reader.provider, unread[1], next_in=next_in)
    return False
