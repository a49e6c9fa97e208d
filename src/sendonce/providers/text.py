"""Rendered text, made fit for the wire."""

import re

_BREAKS = re.compile(r"[\x00-\x20\x7f-\x9f\u2028\u2029\ud800-\udfff]+")


def one_line(text: str, longest: int) -> str:
    """For a subject or title, where a line break could start a header."""
    if not text.isprintable():
        text = _BREAKS.sub(" ", text)
    text = text.strip()
    return text if len(text) <= longest else text[: longest - 1] + "…"


def well_formed(text: str) -> str:
    """Without the halves of surrogate pairs, which have no UTF-8 form."""
    return text if text.isascii() else text.encode(errors="replace").decode()
