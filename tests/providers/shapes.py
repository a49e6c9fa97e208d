"""Someone else's JSON, gone wrong in one place."""

import copy

ODD_VALUES = [None, "", [], {}, [None], True, -1, 1e300, "\x00", "я" * 5000, "0001-01-01T00:00+09"]


def bent(document):
    """The document with each value in turn, at any depth, replaced by each odd one."""
    yield from ODD_VALUES
    if isinstance(document, dict):
        for key, value in document.items():
            for other in bent(value):
                yield copy.copy(document) | {key: other}


def fit_to_store(receipt):
    texts = (receipt.id, receipt.provider_id or "", receipt.message_id or "", receipt.reason)
    return receipt.at.tzinfo and all(text.isprintable() and len(text) < 400 for text in texts)
