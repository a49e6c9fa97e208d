"""One adapter for each outside service that can carry a message."""

from collections.abc import Callable

from sendonce.config import Settings
from sendonce.providers import fcm, mailgun, resend, smtp
from sendonce.providers.interface import Provider

_EMAIL: dict[str, Callable[[Settings], Provider]] = {
    "mailgun": mailgun.Mailgun,
    "smtp": smtp.Smtp,
    "resend": resend.Resend,
}


def build(settings: Settings) -> list[Provider]:
    """Email providers in the order of failover, then push. Call it inside the running loop."""
    # Whatever can be refused is read first, so that a refusal leaves no client open.
    resend.signing_key(settings.resend)
    if "smtp" in settings.email_providers:
        smtp.Relay.read(settings.smtp)
    push = [fcm.Fcm(settings)] if settings.fcm.credentials_file else []
    return [*(_EMAIL[name](settings) for name in settings.email_providers), *push]
