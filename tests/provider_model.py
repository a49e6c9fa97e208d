"""What providers really hold, on a clock that a test moves. It knows nothing of the ledger."""

from collections import Counter
from datetime import timedelta
from typing import NamedTuple

from sendonce.model import (
    Accepted,
    Blocked,
    Channel,
    Receipt,
    ReceiptKind,
    Rejected,
    TryLater,
    Unknown,
)
from sendonce.providers.interface import LogPage, LogUnavailable

MEMORY = timedelta(days=1)
"""Of Mailgun's log, and of Resend's keys."""
LOG_LAG = timedelta(minutes=10)

NOT_TAKEN = {
    "lost request": Unknown("no answer"),
    "503": TryLater("503", maybe_taken=True),
    "no connection": TryLater("no connection"),
    "401": Blocked("401"),
    "400": Rejected("400"),
}
TAKEN = {
    "lost answer": Unknown("no answer"),
    "denied": TryLater("503", maybe_taken=True),
}
FATES = (*TAKEN, "accepted", "declined", *NOT_TAKEN)
"""A declined message gets an id, and then a receipt that takes it back."""


class Provider(NamedTuple):
    name: str
    channel: Channel = Channel.EMAIL
    repeat_window: timedelta | None = None
    log: object = None


class Log:
    retention = MEMORY
    requests_per_second = 1e6

    def __init__(self, providers):
        self.state = "works"
        """Or `fails`, or is `blind` and shows nothing."""
        self.meanwhile = None
        """Awaited once, while an answer is on its way back."""
        self._providers = providers

    async def read(self, since, _until, message_ids, _page):
        now, denied = self._providers.now, self._providers.denied
        shown = [
            receipt
            for provider, receipt in self._providers.receipts
            if provider == "mailgun" and receipt.message_id in message_ids
            if receipt.at >= max(since, now - MEMORY)
            # The promise covers a denied email only if the log shows it before the repeat.
            if receipt.at <= now - LOG_LAG or receipt.message_id in denied
        ]
        state, meanwhile, self.meanwhile = self.state, self.meanwhile, None
        if meanwhile:
            await meanwhile()
        if state == "fails":
            return LogUnavailable("500")
        return LogPage(shown if state == "works" else [])


class Providers:
    def __init__(self, now):
        self.now = now
        self.log = Log(self)
        self.by_name = {
            "mailgun": Provider("mailgun", log=self.log),
            "resend": Provider("resend", repeat_window=timedelta(hours=23)),
            "smtp": Provider("smtp"),
            "fcm": Provider("fcm", Channel.PUSH, timedelta(days=3650)),
        }
        self.copies = Counter()
        self.receipts = []
        self.denied = {}
        """By message id: who took it and said that it had not, and when."""
        self.declined = set()
        self._keys = {}

    def call(self, name, message_id, key, fate):
        has_receipts = name in ("mailgun", "resend")
        if fate in NOT_TAKEN:
            return NOT_TAKEN[fate]
        if fate in ("denied", "declined") and not has_receipts:
            fate = "accepted"
        answer = TAKEN.get(fate, Accepted(f"{message_id}@example.com"))
        if name == "resend":
            if key in self._keys and self.now - self._keys[key] < MEMORY:
                return answer
            self._keys[key] = self.now
        if fate == "declined":
            self.declined.add(message_id)
            if name == "resend":
                self.report(name, message_id, ReceiptKind.ACCEPTED)
            self.report(name, message_id, ReceiptKind.REFUSED)
            return answer
        self.copies[message_id] += 1
        if fate == "denied":
            self.denied[message_id] = name, self.now
        if has_receipts:
            self.report(name, message_id, ReceiptKind.ACCEPTED)
        return answer

    def report(self, name, message_id, kind):
        number = len(self.receipts)
        at = self.now + timedelta(microseconds=number)
        receipt = Receipt(str(number), kind, at, message_id, reason=kind)
        self.receipts.append((name, receipt))
        return receipt
