"""Addresses and contacts as people and services write them, made safe to send to and compare."""

import re
from email.headerregistry import Address
from functools import lru_cache

from email_validator import EmailNotValidError, validate_email

from sendonce.model import Contact

_PLAIN_LOCAL_PART = re.compile(r"(?=.{1,64}$)[\w%+'-]+(\.[\w%+'-]+)*", re.ASCII)
_INVISIBLE = dict.fromkeys([0x200B, 0x200E, 0x200F, 0x202A, 0x202C, 0x2060, 0xFEFF])
_LONGEST = 254
_LONGEST_TOKEN = 4096
_PUSH_TOKEN = re.compile(rf"[!-~]{{1,{_LONGEST_TOKEN}}}")
MOST_PUSH_TOKENS = 100
_MOST_TOKEN_TEXT = 32_000  # Real tokens have under 200 characters.


def clean(typed: str) -> str:
    """One bare address, with an ASCII domain. The ValueError never repeats the input."""
    if len(typed) <= 2 * _LONGEST and "\N{REPLACEMENT CHARACTER}" not in typed:
        text = typed.translate(_INVISIBLE).strip().removeprefix("mailto:").rstrip(".,;")
        if text.endswith(">") and text.count("@") == 1:
            text = text[:-1].rpartition("<")[2].strip()
        local, _, host = text.rpartition("@")
        try:
            # Checking a domain is what takes time, and most customers share a few of them.
            if not _PLAIN_LOCAL_PART.fullmatch(local):
                local = validate_email(
                    f"{local}@example.com", check_deliverability=False
                ).local_part
            if len(address := f"{local}@{domain(host)}") <= _LONGEST and len(local.encode()) <= 64:
                return address
        except ValueError:
            pass
    raise ValueError("not one valid email address")


@lru_cache(maxsize=4096)
def domain(typed: str) -> str:
    try:
        checked = validate_email(f"a@{typed}", check_deliverability=False, test_environment=True)
    except EmailNotValidError:
        raise ValueError("write a bare domain, such as mg.example.com") from None
    return checked.ascii_domain


def address_or_domain(typed: str) -> str:
    name = typed.removeprefix("*").removeprefix("@")
    return clean(name).lower() if "@" in name else domain(name)


def mailbox(typed: str) -> Address:
    """Read `Name <address>`. The name is all that precedes the bracket, commas included."""
    name, bracket, _ = typed.rpartition("<")
    name = " ".join(name.split())
    if len(name) > 1 and name[0] == name[-1] == '"':
        name = re.sub(r"\\(.)", r"\1", name[1:-1])
    local, _, host = clean(typed[typed.rfind("<") :] if bracket else typed).rpartition("@")
    return Address(name, local, host)


def read_contact(value: object) -> Contact:
    """Take what is usable from a contact's JSON, so that one bad field costs no other channel."""
    if not isinstance(value, dict):
        raise ValueError("the contact is not a JSON object")
    listed = value.get("pushTokens") or value.get("push_tokens")
    texts = map(_text, listed if isinstance(listed, list) else [listed])
    tokens = dict.fromkeys(text for text in texts if text and _PUSH_TOKEN.fullmatch(text))
    # Lists grow at the end, so the last are the devices still in use.
    newest = tuple(tokens)[-MOST_PUSH_TOKENS:]
    while sum(map(len, newest)) > _MOST_TOKEN_TEXT:
        newest = newest[1:]
    return Contact(_text(value.get("email")), newest, _text(value.get("locale")))


def _text(value: object) -> str | None:
    """What is cut short here is still too long to pass for an address or a token."""
    return value.strip()[: _LONGEST_TOKEN + 1] or None if isinstance(value, str) else None
