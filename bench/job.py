"""The work that everyone is given: order events about a fixed population."""

import hashlib
import random
from typing import Any
from uuid import UUID

import msgspec

USERS = 100_000
TYPES = {
    "OrderConfirmed": 30,
    "OrderPaid": 30,
    "OrderShipped": 30,
    "OrderCancelled": 6,
    "OrderRefunded": 4,
}
"""Those that send both an email and a push, with their weights."""


def user_id(number: int) -> str:
    """As `md5(number::text)::uuid` in SQL."""
    return str(UUID(hashlib.md5(b"%d" % number).hexdigest()))


def contact(number: int) -> tuple[str, list[str], str]:
    """A user's address, push tokens and locale. A token is as long as one of FCM's."""
    token = (hashlib.sha512(b"%d" % number).hexdigest() * 2)[:163]
    return f"customer{number}@example.com", [token], ("en", "en-GB", "ru-RU")[number % 3]


class Stream:
    """Events as JSON. Every tenth repeats a recent fact, half of them under a new event id."""

    def __init__(self, seed: int | None = 0) -> None:
        self.messages = 0
        """What the events so far must lead to."""
        self._random = random.Random(seed)
        self._recent: list[dict[str, Any]] = []
        self._taken = 0

    def take(self, count: int) -> list[bytes]:
        return [msgspec.json.encode(self._next()) for _ in range(count)]

    def fact(self) -> dict[str, Any]:
        """An event that repeats none."""
        chance = self._random
        [kind] = chance.choices(list(TYPES), list(TYPES.values()))
        self.messages += 2
        return {
            "eventId": self._id(),
            "type": kind,
            "orderId": self._id(),
            "userId": user_id(chance.randrange(USERS)),
            "orderNumber": f"A-{chance.randrange(10**8):08}",
            "amount": f"{chance.lognormvariate(4, 1.5):.2f}",
            "currency": chance.choice(("EUR", "USD", "RUB")),
        } | {
            "OrderShipped": {"trackingNumber": f"RR{chance.randrange(10**9):09}NL"},
            "OrderRefunded": {"refundId": self._id()},
        }.get(kind, {})

    def _next(self) -> dict[str, Any]:
        self._taken += 1
        if self._taken % 10:
            self._recent = [*self._recent[-499:], self.fact()]
            return self._recent[-1]
        repeated = self._random.choice(self._recent)
        return repeated if self._taken % 20 else repeated | {"eventId": self._id()}

    def _id(self) -> str:
        return str(UUID(int=self._random.getrandbits(128), version=4))
