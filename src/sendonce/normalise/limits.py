"""How much input may hold."""

from datetime import UTC, datetime

MAX_EVENT_BYTES = 2**20
"""About what a Kafka broker takes by default."""
MAX_BODY_BYTES = 16 * 2**20
"""A request's body, or a file that is not JSON Lines: both are held in memory."""
MAX_EVENTS = 1000
"""In one request."""
MAX_DEPTH = 32
MAX_ID_LENGTH = 255
"""Characters. Two ids and a kind, at four bytes a character, fit a btree entry's 2,704."""
MAX_EXPONENT = 400
"""Above any double's, and low enough that a number can be written out in full."""
MAX_AMOUNT_DIGITS = 20
"""Before the point."""
EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
LATEST = datetime(2200, 1, 1, tzinfo=UTC)
"""A later time is a number in the wrong unit, and would never grow stale."""
