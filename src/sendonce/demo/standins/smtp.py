"""A mail server, with TLS and a password if asked for. Two transactions make two emails."""

import asyncio
import email.policy
import ipaddress
import re
import ssl
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal, cast
from urllib.parse import quote

from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sendonce.demo.standins.standin import HOST, Fault, StandIn, Taken

_MESSAGE_ID = re.compile(rb"^Message-ID: *<(.*)>", re.IGNORECASE | re.MULTILINE)


class Smtp(StandIn):
    """A call is recorded at RCPT. A fault's `stage` says which reply it then affects."""

    def __init__(self, folder: Path, *, keep: bool) -> None:
        super().__init__(keep=keep)
        self.ca_file = folder / "smtp-certificate.pem"
        self.login: tuple[str, str] | None = None
        """The user and password to insist on."""
        self.utf8 = True
        self.mail_reply: str | None = None
        """A refusal of every MAIL, such as `550 5.7.1 Not your domain`."""
        self.connection_count = 0
        self.tls: Literal["starttls", "implicit"] | None = None
        self.context: ssl.SSLContext | None = None

    def settings(self) -> dict[str, Any]:
        scheme = "smtps" if self.tls == "implicit" else "smtp"
        login = ":".join(quote(part, safe="") for part in self.login) + "@" if self.login else ""
        url = {"url": f"{scheme}://{login}{HOST}:{self.port}"}
        return url | ({"ca_file": str(self.ca_file)} if self.tls else {})

    async def secure(self, tls: Literal["starttls", "implicit"]) -> None:
        """Insist on TLS from now on, under a certificate that only `ca_file` vouches for."""
        await self.stop()
        self.tls, self.context = tls, _certify(self.ca_file)
        await self.start()

    async def _listen(self) -> asyncio.Server:
        implicit = self.context if self.tls == "implicit" else None
        loop = asyncio.get_running_loop()
        return await loop.create_server(lambda: _Dialogue(self), HOST, self.port, ssl=implicit)

    def authenticate(self, *arguments: Any) -> AuthResult:
        given: LoginPassword = arguments[-1]
        right = (given.login.decode(), given.password.decode()) == self.login
        return AuthResult(success=right, handled=False)

    async def handle_MAIL(
        self, _dialogue: "_Dialogue", session: Any, envelope: Envelope, address: str, _: list[str]
    ) -> str:
        if self.login and not session.authenticated:
            return "530 5.7.0 Authentication required"
        envelope.mail_from = None if self.mail_reply else address
        return self.mail_reply or "250 OK"

    async def handle_RCPT(
        self, dialogue: "_Dialogue", _session: Any, envelope: Envelope, address: str, _: list[str]
    ) -> str:
        dialogue.fault, dialogue.to = self._called(address), address
        if refusal := await self.interfere(dialogue, "RCPT"):
            return refusal
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, dialogue: "_Dialogue", _session: Any, envelope: Envelope) -> str:
        early = not dialogue.fault or dialogue.fault.taken
        if early:
            self._receive(envelope)
        if refusal := await self.interfere(dialogue, "dot"):
            return refusal
        if not early:
            self._receive(envelope)
        if self.latency and not dialogue.fault:
            await asyncio.sleep(self.latency)
        return f"250 2.0.0 Queued as {self.count}"

    async def interfere(self, dialogue: "_Dialogue", stage: str) -> str | None:
        """Play the call's fault if this is its stage, and return the refusal if it has one."""
        fault = dialogue.fault
        if not fault or fault.stage != stage:
            return None
        await self._wait_out(fault, self._released)
        if fault.reset:
            dialogue.socket.abort()
            raise asyncio.CancelledError  # As aiosmtpd itself ends a dialogue.
        text = fault.text or f"Could not handle the message for <{dialogue.to}>"
        return f"{fault.status} {text}" if fault.status else None

    def _receive(self, envelope: Envelope) -> None:
        raw = envelope.original_content or b""
        named = _MESSAGE_ID.search(raw)
        message_id = named[1].decode() if named else f"{self.count}@{HOST}"
        content = _parsed(raw) if self._keep else {}
        for to in envelope.rcpt_tos:
            self._take(Taken(message_id.partition("@")[0], message_id, to, time.time(), **content))


class _Dialogue(SMTP):
    def __init__(self, server: Smtp) -> None:
        super().__init__(
            server,
            hostname="stand-in",
            enable_SMTPUTF8=server.utf8,
            tls_context=server.context if server.tls == "starttls" else None,
            require_starttls=server.tls == "starttls",
            authenticator=server.authenticate,
            auth_require_tls=server.tls == "starttls",
            loop=asyncio.get_running_loop(),
        )
        self._server = server
        self.fault: Fault | None = None
        self.to = ""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if self.transport is None:  # It is called again after STARTTLS.
            self.socket = cast(asyncio.Transport, transport)
            self._server.connections.add(self.socket)
            self._server.connection_count += 1
        super().connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._server.connections.discard(self.socket)
        super().connection_lost(error)

    async def smtp_DATA(self, arg: str) -> None:
        if refusal := await self._server.interfere(self, "DATA"):
            await self.push(refusal)
        else:
            await super().smtp_DATA(arg)


def _parsed(raw: bytes) -> dict[str, Any]:
    message = email.message_from_bytes(raw, policy=email.policy.default)
    text, html = (message.get_body((kind,)) for kind in ("plain", "html"))
    return {
        "sender": str(message["From"]),
        "subject": str(message["Subject"]),
        "text": text.get_content().replace("\r\n", "\n") if text else "",
        "html": html.get_content().replace("\r\n", "\n") if html else None,
        "fields": {name: str(value) for name, value in message.items()},
    }


def _certify(file: Path) -> ssl.SSLContext:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=stand-in")
    now, day = datetime.now(UTC), timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(address, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    file.write_bytes(
        certificate.public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context
