"""The facts that a run publishes, and what the receiving end saw of each."""

import json
import re
from collections import Counter, defaultdict

from sendonce.demo.kafka import KafkaRecord

_TYPES = ("OrderConfirmed", "OrderPaid", "OrderShipped", "OrderRefunded")
_PER_USER = 2 * len(_TYPES)
_NAMED = re.compile(r"fact-(\d+)")


def record(fact, telling=0):
    """Each fact makes one email and one push, whose text names it. A telling has its own id."""
    order, kind = divmod(fact, len(_TYPES))
    event = {
        "eventId": f"event-{fact}-{telling}",
        "type": _TYPES[kind],
        "orderId": f"order-{order}",
        "orderNumber": f"fact-{fact}",
        "userId": _user(fact),
    }
    return KafkaRecord(json.dumps(event), key=event["eventId"])


def number(order_id, event_type):
    return int(order_id.removeprefix("order-")) * len(_TYPES) + _TYPES.index(event_type)


def _user(fact):
    return f"u-{fact // _PER_USER}"


class Inbox:
    """Knows a message by its recipient and its text, so a second copy under a new id counts."""

    def __init__(self, facts):
        self._facts = range(facts)
        self._emails = Counter()
        self._collapse_ids = defaultdict(set)
        self.strays = 0
        """Messages that tell no fact of this run, or tell it to the wrong person."""

    def take_email(self, email):
        if (fact := self._told(email, "{}@example.com")) is not None:
            self._emails[fact] += 1

    def take_push(self, push):
        if (fact := self._told(push, "token-{}")) is not None:
            apple = push.fields["apns"]["headers"]["apns-collapse-id"]
            self._collapse_ids[fact].add((push.id, apple))

    def _told(self, message, address):
        named = _NAMED.search(message.text)
        fact = int(named[1]) if named else -1
        if fact in self._facts and message.to == address.format(_user(fact)):
            return fact
        self.strays += 1
        return None

    def duplicate_emails(self):
        return self._emails.total() - len(self._emails)

    def pushes_under_several_ids(self):
        return sum(len(ids) > 1 for ids in self._collapse_ids.values())

    def missing_emails(self):
        return set(self._facts) - self._emails.keys()

    def missing_pushes(self):
        return set(self._facts) - self._collapse_ids.keys()
