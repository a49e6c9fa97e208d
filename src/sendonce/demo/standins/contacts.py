"""The contact service, open or behind a bearer token or OAuth2 client credentials."""

import base64
from collections.abc import Sequence
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote, unquote_plus

from sendonce.demo.standins.oauth import Tokens
from sendonce.demo.standins.server import HttpStandIn, Request, answer

_BEARER = "token-of-the-stand-in"
_CLIENT_ID, _CLIENT_SECRET = "sendonce", "secret: of+the/stand-in"


class Contacts(HttpStandIn):
    def __init__(self, *, keep: bool) -> None:
        super().__init__(keep=keep)
        self.users: dict[str, object] = {}
        """The JSON to answer with, by user id."""
        self.knows_everyone = False
        """Any other id then has `{id}@example.com` and the token `token-{id}`, and not a 404."""
        self.auth: Literal["none", "bearer", "oauth"] = "none"
        """Set it before asking for the settings."""
        self.tokens = Tokens()

    def settings(self) -> dict[str, Any]:
        oauth = {
            "token_url": f"{self.url}/token",
            "client_id": _CLIENT_ID,
            "client_secret": _CLIENT_SECRET,
        }
        return {"url": self.url} | {"bearer": {"token": _BEARER}, "oauth": oauth}.get(self.auth, {})

    def add(
        self,
        user_id: str,
        email: str | None = None,
        push_tokens: Sequence[str] = (),
        locale: str | None = None,
    ) -> None:
        self.users[user_id] = _contact(user_id, email, push_tokens, locale)

    def handle(self, request: Request) -> bytes | None:
        match request.path.decode().split("/"):
            case ["", "api", "v1", "users", segment, "contact"]:
                user_id = unquote(segment)
                return self._serve(request, user_id, lambda: self._find(request, user_id))
            case ["", "token"]:
                return self._under(
                    self.tokens.fault, request, "token", lambda: self._grant(request)
                )
        return self._refuse(404, "No such path")

    def _error(self, status: int, text: str, code: str | None = None) -> object:
        return {"status": status, "detail": text}

    def _grant(self, request: Request) -> bytes:
        pair = base64.b64decode(request.header(b"authorization").removeprefix("Basic ")).decode()
        if [unquote_plus(part) for part in pair.split(":")] != [_CLIENT_ID, _CLIENT_SECRET]:
            return answer(401, {"error": "invalid_client"})
        if dict(parse_qsl(request.body.decode())).get("grant_type") != "client_credentials":
            return answer(400, {"error": "unsupported_grant_type"})
        return self.tokens.issue()

    def _find(self, request: Request, user_id: str) -> bytes:
        if (self.auth == "oauth" and not self.tokens.admit(request)) or (
            self.auth == "bearer" and request.header(b"authorization") != f"Bearer {_BEARER}"
        ):
            return self._refuse(401, "Unauthorized")
        if user_id in self.users:
            return answer(200, self.users[user_id])
        if self.knows_everyone:
            invented = _contact(user_id, f"{user_id}@example.com", [f"token-{user_id}"], "en")
            return answer(200, invented)
        return self._refuse(404, f"No user {user_id}")


def _contact(
    user_id: str, email: str | None, push_tokens: Sequence[str], locale: str | None
) -> object:
    return {"userId": user_id, "email": email, "pushTokens": push_tokens, "locale": locale}
