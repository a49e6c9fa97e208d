"""What the console leaves with the browser. It is sealed, so any process can read it back."""

import base64
from dataclasses import dataclass
from datetime import timedelta
from time import time
from typing import Generic, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from fastapi import Request, Response

from sendonce.ledger import Ledger
from sendonce.model import Misconfigured

T = TypeVar("T")


def ledger_of(request: Request) -> Ledger:
    ledger: Ledger = request.app.state.context.ledger
    return ledger


def origin(request: Request) -> str:
    """Where the browser reaches us."""
    return str(ledger_of(request).settings.http.public_url or request.base_url).rstrip("/")


@dataclass(frozen=True)
class Sealed(Generic[T]):
    """A kind of value that a browser can carry for a while, but neither read nor make."""

    name: str
    shape: type[T]
    life: timedelta

    @property
    def _label(self) -> bytes:
        # No text, JSON or zstd frame starts with this byte, so nothing that the ledger sealed
        # for a publisher can pass for one of these.
        return b"\xff" + self.name.encode()

    def seal(self, request: Request, value: T) -> str:
        plain = self._label + msgspec.json.encode((time() + self.life.total_seconds(), value))
        return (
            base64.urlsafe_b64encode(ledger_of(request).vault.keyring.seal(plain))
            .decode()
            .rstrip("=")
        )

    def open(self, request: Request, text: str) -> T | None:
        """None for anything forged, expired, of another kind or under a key that has gone."""
        try:
            plain = ledger_of(request).vault.keyring.open(base64.urlsafe_b64decode(text + "=="))
            if not plain.startswith(self._label):
                return None
            expires_at, value = msgspec.json.decode(plain.removeprefix(self._label))
            return msgspec.convert(value, self.shape) if time() < expires_at else None
        except (ValueError, InvalidTag, Misconfigured):
            return None


class Cookie(Sealed[T]):
    def read(self, request: Request) -> T | None:
        return self.open(request, request.cookies.get(self.name, ""))

    def write(self, response: Response, request: Request, value: T) -> None:
        self._set(response, request, self.seal(request, value), self.life)

    def clear(self, response: Response, request: Request) -> None:
        if self.name in request.cookies:
            self._set(response, request, "", timedelta(0))

    def _set(self, response: Response, request: Request, text: str, life: timedelta) -> None:
        response.set_cookie(
            self.name,
            text,
            max_age=int(life.total_seconds()),
            path="/admin",
            secure=origin(request).startswith("https:"),
            httponly=True,
            samesite="lax",  # Strict would drop it on the way back from the identity provider.
        )
