"""The forms in which personal data may be logged, or stored in the clear."""

import re

_ADDRESS = re.compile(r"([^\s<>\"(),;:=\[\]@])[^\s<>\"(),;:\[\]@]*(?:@|%40|\\u0040)(?=[\w\[-])")
# Push tokens and API keys are long unbroken runs; ids and words are shorter.
_TOKEN = re.compile(r"[\w:-]{48,}", re.ASCII)
_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+")
_LONGEST = 300


def mask(contact: str) -> str:
    """`u***@example.com` for an address, and a few last characters for a token."""
    local, at, domain = contact.rpartition("@")
    if at:
        return f"{local[:1]}***@{domain}"
    return f"***{contact[-4:]}" if len(contact) >= 12 else "***"


def hide(text: str) -> str:
    """Mask whatever looks like an address or a token."""
    return _TOKEN.sub(lambda token: mask(token[0]), _ADDRESS.sub(r"\1***@", text))


def scrub(text: str, *contacts: str) -> str:
    """A short, one-line, masked fragment of someone else's text, fit to store."""
    text = text[: 16 * _LONGEST]
    for contact in filter(None, contacts):
        # Mail servers like to echo the part before the @ on its own.
        local = contact.rpartition("@")[0]
        echo = rf"{re.escape(contact)}|\b{re.escape(local)}\b" if local[2:] else re.escape(contact)
        text = re.sub(echo, mask(contact).replace("\\", ""), text, flags=re.IGNORECASE)
    return hide(_UNPRINTABLE.sub(" ", text).strip()[: 2 * _LONGEST])[:_LONGEST]
