"""What a batch of calls says about the provider: pause it, or resume it."""

from collections.abc import Sequence
from datetime import timedelta

from sendonce.dispatch.verdicts import Call, Withheld
from sendonce.ledger import Ledger
from sendonce.ledger.providers import pauses
from sendonce.masking import scrub
from sendonce.model import Blocked, TryLater, Unknown
from sendonce.telemetry.logs import log, remind


async def observe(ledger: Ledger, provider: str, calls: Sequence[Call]) -> bool:
    """Update the provider's health, and say whether these calls met an outage."""
    blocked: list[Call] = []
    failed: list[Call] = []
    answered = probed = False
    for call in calls:
        match call.outcome:
            case Withheld():
                if call.probe:
                    await pauses.next_probe(ledger.pool, provider, timedelta(0))
            case Blocked():
                blocked.append(call)
                probed |= call.probe
            case Unknown() | TryLater(about_recipient=False):
                (blocked if call.probe else failed).append(call)
                probed |= call.probe
            case _:
                answered, failed = True, []
                # Only a probe ends a pause: any other call may have begun before it.
                if call.probe:
                    await pauses.resume(ledger.pool, provider)
                    log.info("a provider has resumed", provider=provider)

    if not blocked and (failed or answered):
        ids = [call.claim.id for call in failed]
        if await pauses.strike(ledger, provider, ids, after_success=answered):
            blocked = failed
    if blocked:
        reason = scrub(blocked[-1].outcome.reason, blocked[-1].address)
        asked = max(getattr(call.outcome, "retry_after", None) or timedelta(0) for call in blocked)
        await pauses.pause(ledger, provider, reason, at_least=asked, probed=probed)
        remind(f"{provider} is paused; its messages wait", reason=reason)
    return bool(blocked)
