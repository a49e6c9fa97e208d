"""From what a call reported to where its message goes. No I/O."""

import random
from collections.abc import Sequence
from datetime import timedelta
from typing import assert_never

from msgspec import Struct

from sendonce.ledger.flow.sending import Claim, Verdict
from sendonce.masking import scrub
from sendonce.model import Accepted, Blocked, Channel, Outcome, Rejected, Status, TryLater, Unknown
from sendonce.providers.interface import Provider

_NOW = timedelta(0)
_JITTER = 0.1


class Withheld(Struct, frozen=True):
    """The intent was recorded, but no call was made."""

    status: Status
    reason: str


class Call(Struct, gc=False):
    claim: Claim
    address: str
    outcome: Outcome | Withheld
    probe: bool = False


def judge(call: Call, provider: Provider, delays: Sequence[timedelta], *, outage: bool) -> Verdict:
    """During an `outage` the fault is not the message's, and it spends no retry."""
    claim, outcome = call.claim, call.outcome
    reply = scrub(outcome.reason, call.address) if outcome.reason else None
    if isinstance(outcome, Accepted):
        by_alias = provider.channel is Channel.EMAIL and claim.message_id not in outcome.provider_id
        return Verdict(
            *(claim.id, claim.attempt, Status.SENT, None, claim.failures, claim.pinned_to, None),
            result="accepted",
            reply=reply,
            external_id=outcome.provider_id,
            alias=outcome.provider_id if by_alias else None,
        )

    failures, pinned_to = claim.failures, claim.pinned_to
    wait = delays[min(failures, len(delays) - 1)] if delays else _NOW
    wait *= 1 + random.random() * _JITTER
    # An email that an earlier call may have sent does not fail, for FAILED invites a Retry.
    unsettled = claim.doubt_since is not None and provider.channel is Channel.EMAIL
    given_up = Status.IN_DOUBT if unsettled else Status.FAILED
    due_in: timedelta | None
    match outcome:
        case Withheld():
            result, status, due_in = None, outcome.status, _NOW
        case Rejected():
            result, status, due_in = "rejected", given_up, None
        case Blocked():
            result, status, due_in = "blocked", Status.QUEUED, _NOW
        case TryLater():
            failures += not outage or outcome.about_recipient
            if outcome.maybe_taken:
                pinned_to = provider.name
            elif outage and not outcome.about_recipient:
                wait = _NOW  # The pause is its wait, and another provider may be free.
            spent = failures > max(len(delays), claim.failures)
            result, status = "try_later", given_up if spent else Status.QUEUED
            due_in = max(wait, outcome.retry_after or _NOW)
        case Unknown():
            failures += not outage
            pinned_to = provider.name
            result, status = "unknown", Status.IN_DOUBT
            due_in = wait if provider.repeat_window else _NOW
        case _:
            assert_never(outcome)
    return Verdict(
        claim.id,
        claim.attempt,
        status,
        due_in,
        failures,
        pinned_to,
        claim.doubt_since,
        result,
        reply,
    )
