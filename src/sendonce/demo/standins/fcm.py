"""FCM's HTTP v1 API, with Google's token endpoint. Every call that is taken counts as a copy."""

import json
import time
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import jwt
import msgspec
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from sendonce.demo.standins.oauth import Tokens
from sendonce.demo.standins.server import HttpStandIn, Request, answer
from sendonce.demo.standins.standin import Taken

_ACCOUNT = "sender@shop.iam.example.com"
_SCOPE = "https://www.googleapis.com/auth/firebase.messaging"
_RESERVED = ("google", "gcm")
_ERRORS = {
    400: ("INVALID_ARGUMENT", "INVALID_ARGUMENT"),
    401: ("UNAUTHENTICATED", None),
    403: ("PERMISSION_DENIED", None),
    404: ("NOT_FOUND", None),
    429: ("RESOURCE_EXHAUSTED", "QUOTA_EXCEEDED"),
    500: ("INTERNAL", "INTERNAL"),
    503: ("UNAVAILABLE", "UNAVAILABLE"),
}


@cache
def _key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(65537, 2048)


class Fcm(HttpStandIn):
    def __init__(self, folder: Path, *, keep: bool) -> None:
        super().__init__(keep=keep)
        self.project = "shop"
        self.credentials_file = folder / "service-account.json"
        self.tokens = Tokens()
        """Access tokens, not those of devices."""
        self.key_revoked = False
        self.unregistered: set[str] = set()
        self.foreign: set[str] = set()
        """Device tokens of another project."""

    def settings(self) -> dict[str, Any]:
        return {"base_url": self.url, "credentials_file": str(self.credentials_file)}

    async def start(self) -> None:
        await super().start()
        pem = _key().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        account = {
            "type": "service_account",
            "project_id": self.project,
            "private_key_id": "1",
            "private_key": pem.decode(),
            "client_email": _ACCOUNT,
            "token_uri": f"{self.url}/token",
        }
        self.credentials_file.write_text(json.dumps(account))

    def handle(self, request: Request) -> bytes | None:
        match request.path.decode().split("/"):
            case ["", "token"]:
                form = dict(parse_qsl(request.body.decode()))
                return self._under(self.tokens.fault, request, "token", lambda: self._grant(form))
            case ["", "v1", "projects", project, "messages:send"]:
                call = msgspec.json.decode(request.body)
                to = call["message"].get("token", "")
                return self._serve(request, to, lambda: self._send(request, project, call))
        return answer(404, b"<html>Not Found</html>")

    def _error(self, status: int, text: str, code: str | None = None) -> object:
        name, usual_code = _ERRORS.get(status, ("UNKNOWN", None))
        error: dict[str, object] = {"code": status, "status": name, "message": text}
        if code := code or usual_code:
            kind = "type.googleapis.com/google.firebase.fcm.v1.FcmError"
            error["details"] = [{"@type": kind, "errorCode": code}]
        return {"error": error}

    def _grant(self, form: dict[str, str]) -> bytes:
        if form.get("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer":
            return answer(400, {"error": "unsupported_grant_type"})
        try:
            claims = jwt.decode(
                form.get("assertion", ""),
                jwt.Key.load(_key().public_key(), "RS256"),
                ["RS256"],
                {"require": ["iat", "exp", "scope"]},
                audience="https://oauth2.googleapis.com/token",
                issuer=_ACCOUNT,
            )
            good = _SCOPE in claims["scope"].split() and claims["exp"] - claims["iat"] <= 3600
        except jwt.InvalidTokenError:
            good = False
        if good and not self.key_revoked:
            return self.tokens.issue()
        return answer(400, {"error": "invalid_grant", "error_description": "Invalid JWT"})

    def _send(self, request: Request, project: str, call: dict[str, Any]) -> bytes:
        if not self.tokens.admit(request):
            return self._refuse(401, "Request had invalid authentication credentials.")
        if project != self.project:
            return self._refuse(403, "Permission 'cloudmessaging.messages.create' denied")
        push = call["message"]
        to, shown, data = push.get("token", ""), push.get("notification", {}), push.get("data", {})
        if ("token" in push) == ("topic" in push):
            return self._refuse(400, "Exactly one target is needed.")
        for name, value in data.items():
            if (
                type(value) is not str
                or name in ("from", "message_type")
                or name.startswith(_RESERVED)
            ):
                return self._refuse(400, f"Invalid data payload key: {name}")
        if len(msgspec.json.encode((shown, data))) > 4096:
            return self._refuse(400, "Message is too big")
        if to in self.unregistered:
            return self._refuse(404, "Requested entity was not found.", "UNREGISTERED")
        if to in self.foreign:
            return self._refuse(403, "SenderId mismatch", "SENDER_ID_MISMATCH")
        name = f"projects/{project}/messages/{self.count}"
        if not (call.get("validateOnly") or call.get("validate_only")):
            tag = push.get("android", {}).get("notification", {}).get("tag", name)
            title, text = shown.get("title", ""), shown.get("body", "")
            self._take(Taken(tag, name, to, time.time(), subject=title, text=text, fields=push))
        return answer(200, {"name": name})
