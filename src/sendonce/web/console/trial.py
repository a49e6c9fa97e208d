"""A test send: one call to the first email provider, outside the ledger."""

from uuid import uuid4

from sendonce import db, providers
from sendonce.ledger import Ledger, suppressions
from sendonce.ledger.support import asking
from sendonce.masking import mask, scrub
from sendonce.model import Accepted, Conflict, Content, Invalid, Message


async def send(ledger: Ledger, template: str, content: Content, to: str, *, actor: str) -> None:
    to = asking.address(to, "to")
    if not ledger.settings.email_providers:
        raise Conflict("No email provider is set up.")
    if not ledger.settings.staging.allows(to):
        raise Invalid("to: it is not on the allow-list (staging.allow_addresses)")
    async with db.transaction(ledger.pool) as connection:
        if await suppressions.find(connection, ledger.vault, to):
            raise Invalid("to: it is on the suppression list")
        await db.audit(connection, actor, "template.test", template, to=mask(to))
    marked = Content(f"[Test] {content.subject}", content.text, content.html)
    adapters = providers.build(ledger.settings)
    try:
        outcome = await adapters[0].send(Message(uuid4().hex, to, marked, "test", "test"))
    finally:
        for adapter in adapters:
            await adapter.close()
    if not isinstance(outcome, Accepted):
        raise Conflict(f"{adapters[0].name}: {scrub(outcome.reason, to)}")
