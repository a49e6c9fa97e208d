"""Ids, times, money and details, each brought to one spelling."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

from sendonce.config.routes import camel
from sendonce.normalise.limits import (
    EARLIEST,
    LATEST,
    MAX_AMOUNT_DIGITS,
    MAX_DEPTH,
    MAX_EXPONENT,
    MAX_ID_LENGTH,
)

_camel = lru_cache(maxsize=4096)(camel)

# Eight digits are a date, 20270104.
_EPOCH = re.compile(r"(?!\d{8}$)\d{1,20}(\.\d{1,20})?", re.ASCII)
# Read as seconds this is the year 5138, and as milliseconds 1973.
_FIRST_MILLISECOND = 10**11
# Java and Go follow the offset with the zone's name; others put a space before it.
_OFFSET = re.compile(r" ?([+-]\d\d:?\d\d|Z)(\[[\w/+-]+\]| [A-Z]{3,5})?$| ?(?:UTC|GMT)$")

_AMOUNT = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", re.ASCII)
# "1,990" is left out: it is about two thousand to some, and about two to others.
_WITH_COMMAS = re.compile(r"(-?\d+|-?\d{1,3}(?:\.\d{3})+),(\d\d?)|(-?\d{1,3}(?:,\d{3})+)\.(\d+)")


class Unreadable(Exception):
    """Why a record is rejected. The text names fields, never their values."""


def tidy(members: dict[str, Any], depth: int = 1) -> dict[str, Any]:
    """Copy an object, with camelCase names and without `{"value": …}` wrappers."""
    return {
        # The length bounds the cache's memory.
        _camel(name) if "_" in name and len(name) <= MAX_ID_LENGTH else name: (
            value if type(value) is str else _tidy_value(value, depth)
        )
        for name, value in members.items()
    }


def _tidy_value(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind is dict or kind is list:
        if depth >= MAX_DEPTH:
            raise Unreadable(f"nested more than {MAX_DEPTH} deep")
        if kind is list:
            return [_tidy_value(item, depth + 1) for item in value]
        if len(value) == 1 and "value" in value:
            return _tidy_value(value["value"], depth + 1)
        return tidy(value, depth + 1)
    if kind is Decimal and abs(value.adjusted()) > MAX_EXPONENT:
        raise Unreadable(f"a number has an exponent beyond {MAX_EXPONENT}")
    return value


def identifier(value: Any, name: str) -> str:
    """Text that is safe to store, index and show."""
    if type(value) is str:
        text = value.strip()
    elif type(value) in (int, Decimal) and value == int(value):
        text = str(int(value))
    else:
        raise Unreadable(
            f"{name} is missing" if value is None else f"{name} must be text or a whole number"
        )
    if not text:
        raise Unreadable(f"{name} is empty")
    if len(text) > MAX_ID_LENGTH:
        raise Unreadable(f"{name} is longer than {MAX_ID_LENGTH} characters")
    if not text.isprintable():
        raise Unreadable(f"{name} holds a control or invisible character")
    return text


def moment(value: Any, name: str) -> datetime:
    try:
        if type(value) is str and not _EPOCH.fullmatch(value := value.strip()):
            time = _iso(value)
        elif type(value) in (str, int, Decimal):
            number = Decimal(value)
            micros = number * (1000 if number >= _FIRST_MILLISECOND else 1_000_000)
            time = EARLIEST + timedelta(microseconds=int(micros))
        else:
            raise ValueError
        if EARLIEST <= time < LATEST:
            return time.astimezone(UTC)
    except ValueError:
        raise Unreadable(f"{name} must be ISO 8601, or epoch seconds or milliseconds") from None
    except OverflowError:
        pass
    raise Unreadable(f"{name} is not between the years {EARLIEST.year} and {LATEST.year}")


def _iso(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = datetime.fromisoformat(_OFFSET.sub(r"\1", text.upper()))
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def resolve_money(fields: dict[str, Any]) -> None:
    """Leave `amount` as a Decimal and `currency` in capitals, or either of them absent."""
    amount, currency = fields.pop("amount", None), fields.pop("currency", None)
    name, total = "amount", fields.get("total")
    if type(amount) is dict:
        amount, currency = amount.get("amount", amount), amount.get("currency") or currency
    if _blank(amount):
        if type(total) is dict:
            name, amount = "total.amount", total.get("amount")
            currency = total.get("currency") or currency
        elif currency:  # Without one, a bare total may well be a count.
            name, amount = "total", total
    elif not currency and type(total) is dict:
        currency = total.get("currency")
    if not _blank(amount):
        fields["amount"] = _amount(amount, name)
    if not _blank(currency):
        fields["currency"] = identifier(currency, "currency").upper()


def _blank(value: Any) -> bool:
    return value is None or (type(value) is str and not value.strip())


def _amount(value: Any, name: str) -> Decimal:
    if type(value) is str and len(value) <= MAX_ID_LENGTH:
        text = "".join(value.split())
        if "," in text and (match := _WITH_COMMAS.fullmatch(text)):
            text = f"{re.sub('[.,]', '', match[1] or match[3])}.{match[2] or match[4]}"
        if _AMOUNT.fullmatch(text):
            value = Decimal(text)
    elif type(value) is int:
        value = Decimal(value)
    if type(value) is not Decimal:
        raise Unreadable(f"{name} must be a number, such as 1990.50")
    if value.adjusted() >= MAX_AMOUNT_DIGITS:
        raise Unreadable(f"{name} has more than {MAX_AMOUNT_DIGITS} digits")
    # 19.90 and 19.9 must be stored as the same bytes.
    whole = int(value)
    return Decimal(whole) if whole == value else value.normalize()
