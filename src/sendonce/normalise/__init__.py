"""From bytes to events. One reader serves Kafka, HTTP and files."""

from sendonce.normalise.events import read
from sendonce.normalise.limits import (
    MAX_BODY_BYTES,
    MAX_DEPTH,
    MAX_EVENT_BYTES,
    MAX_EVENTS,
    MAX_ID_LENGTH,
)
from sendonce.normalise.records import from_body, from_file

__all__ = [
    "MAX_BODY_BYTES",
    "MAX_DEPTH",
    "MAX_EVENTS",
    "MAX_EVENT_BYTES",
    "MAX_ID_LENGTH",
    "from_body",
    "from_file",
    "read",
]
