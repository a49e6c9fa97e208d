"""An event's values, in the form that templates may see."""

import re
from decimal import Decimal
from typing import Any

# Control characters but for tab and line feed, and the marks that turn the text around.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BREAKS = re.compile("[ \t\n\r\x0b\x0c\x85\u2028\u2029]+")

LONGEST_TEXT = 2000


class Object(dict[str, Any]):
    """A JSON object. The engine looks for an attribute where a key is absent: there are none."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith("__"):  # The engine itself refuses underscores to templates.
            raise AttributeError(name)
        return super().__getattribute__(name)


def visible(value: object) -> object:
    """A copy without nulls, so that a null is missing wherever it is used."""
    if isinstance(value, str):
        return value if value.isprintable() else _UNSAFE.sub("", value)
    if isinstance(value, dict):
        return Object({key: visible(item) for key, item in value.items() if item is not None})
    if isinstance(value, list):
        return tuple(visible(item) for item in value if item is not None)
    if isinstance(value, Decimal):
        # The engine has no decimals. One that would not come back digit for digit goes as text.
        near = float(value)
        return near if Decimal(repr(near)) == value else str(value)
    if isinstance(value, int) and value.bit_length() > 63:
        return str(value)
    return value


def text(value: object, length: int = 200) -> str:
    """Text or a number as one line. Anything else, or nothing, as the empty string."""
    if not 0 < length <= LONGEST_TEXT:
        raise ValueError
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        return ""
    return one_line(str(value)[: 2 * LONGEST_TEXT], length)


def one_line(line: str, length: int) -> str:
    if not line.isprintable() or "  " in line:
        line = _UNSAFE.sub("", _BREAKS.sub(" ", line))
    return shorten(line.strip(), length)


def shorten(whole: str, length: int) -> str:
    return whole if len(whole) <= length else whole[: length - 1].rstrip() + "…"
