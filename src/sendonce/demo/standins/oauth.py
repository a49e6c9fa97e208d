"""The access tokens that a stand-in has given out."""

import secrets
import time

from sendonce.demo.standins.server import Request, answer
from sendonce.demo.standins.standin import Fault


class Tokens:
    def __init__(self) -> None:
        self.life = 3600.0
        self.issued = 0
        self.fault: Fault | None = None
        """Meets every call to the token endpoint."""
        self._expiry: dict[bytes, float] = {}

    def revoke(self) -> None:
        self._expiry.clear()

    def issue(self) -> bytes:
        self.issued += 1
        token = secrets.token_urlsafe(48)
        self._expiry[f"Bearer {token}".encode()] = time.time() + self.life
        return answer(200, {"access_token": token, "token_type": "Bearer", "expires_in": self.life})

    def admit(self, request: Request) -> bool:
        return self._expiry.get(request.headers.get(b"authorization", b""), 0) > time.time()
