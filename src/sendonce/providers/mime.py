"""An email as the bytes that follow DATA. `EmailMessage` takes milliseconds for the same."""

import base64
from email.charset import Charset
from email.header import Header
from email.headerregistry import Address
from email.utils import formatdate

from sendonce.model import Message
from sendonce.providers import mail

# Base64 holds neither this nor a dot, so no text can end a part or the message.
_BOUNDARY = b"=_alternative"
_LONGEST_PLAIN_SUBJECT = 68


def compose(sender: Address, message: Message) -> bytes:
    """Lines end in CRLF, and none starts with a dot."""
    head = (
        f"From: {_mailbox(sender)}\r\n"
        f"To: {message.address}\r\n"
        f"Subject: {_subject(mail.subject(message))}\r\n"
        f"Date: {formatdate(usegmt=True).replace('GMT', '+0000')}\r\n"
        f"Message-ID: <{message.id}@{sender.domain}>\r\n"
        "Auto-Submitted: auto-generated\r\n"
        "MIME-Version: 1.0\r\n"
    ).encode()
    text = _part(b"plain", message.content.text)
    if not message.content.html:
        return head + text
    start = b'Content-Type: multipart/alternative; boundary="%b"\r\n' % _BOUNDARY
    parts = (
        head + start,
        b"\r\n" + text,
        b"\r\n" + _part(b"html", message.content.html),
        b"--\r\n",
    )
    return (b"\r\n--" + _BOUNDARY).join(parts)


def _mailbox(sender: Address) -> str:
    if sender.display_name.isascii():
        return str(sender)
    return f"{Charset('utf-8').header_encode(sender.display_name)} <{sender.addr_spec}>"


def _subject(text: str) -> str:
    if text.isascii() and len(text) <= _LONGEST_PLAIN_SUBJECT:
        return text
    return Header(text, "utf-8", 76, "Subject").encode(linesep="\r\n")


def _part(subtype: bytes, text: str) -> bytes:
    canonical = text.encode(errors="replace").replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    return (
        b"Content-Type: text/%b; charset=utf-8\r\nContent-Transfer-Encoding: base64\r\n\r\n%b"
        % (subtype, base64.encodebytes(canonical).replace(b"\n", b"\r\n"))
    )
