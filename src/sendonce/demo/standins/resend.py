"""Resend: sending under idempotency keys, a rate limit, and webhooks signed as Svix does."""

import base64
import hashlib
import hmac
import time
import uuid
from datetime import UTC, datetime
from typing import Any

import msgspec

from sendonce.demo.standins.server import HttpStandIn, RateLimit, Request, answer
from sendonce.demo.standins.standin import Taken
from sendonce.demo.standins.webhooks import Signed, Webhooks

_NAMES = {401: "validation_error", 422: "validation_error", 429: "rate_limit_exceeded"}


class Resend(HttpStandIn):
    def __init__(self, *, keep: bool) -> None:
        super().__init__(keep=keep)
        self.api_key = "re_key_of_the_stand_in"
        self.webhook_secret = "whsec_" + base64.b64encode(b"secret of the stand-in.!").decode()
        self.webhooks = Webhooks()
        self.limit = RateLimit()
        self.delivers = True
        """Whether `email.delivered` or a bounce follows `email.sent` by itself."""
        self.bounces: dict[str, str] = {}
        """By address, the bounce's type: `Permanent` or `Transient`."""
        self.idempotency_keys: dict[str, tuple[bytes, str]] = {}
        """Clear it to let a day pass."""

    def settings(self) -> dict[str, Any]:
        return {
            "base_url": self.url,
            "api_key": self.api_key,
            "webhook_secret": self.webhook_secret,
            "rate_per_second": self.limit.per_second,
        }

    def report(self, message: Taken, name: str, **more: Any) -> dict[str, Any]:
        """Make an event and post its webhook: `report(email, "email.complained")`."""
        data = {
            "email_id": message.provider_id,
            "from": message.sender,
            "to": [message.to],
            "subject": message.subject,
            "tags": {tag["name"]: tag["value"] for tag in message.fields.get("tags", ())},
        }
        event = {"type": name, "created_at": datetime.now(UTC), "data": data | more}
        self.webhooks.post(lambda: self.signed(event))
        return event

    def signed(self, event: object, *, key: str | None = None, age: float = 0) -> Signed:
        """The event's webhook, for a test that posts it itself."""
        body, timestamp = msgspec.json.encode(event), str(int(time.time() - age))
        event_id = f"msg_{hashlib.sha256(body).hexdigest()[:27]}"
        secret = base64.b64decode((key or self.webhook_secret).removeprefix("whsec_"))
        mac = hmac.digest(secret, f"{event_id}.{timestamp}.".encode() + body, "sha256")
        return body, {
            "svix-id": event_id,
            "svix-timestamp": timestamp,
            "svix-signature": f"v1,{base64.b64encode(mac).decode()}",
        }

    def handle(self, request: Request) -> bytes | None:
        allowed = request.header(b"authorization") == f"Bearer {self.api_key}"
        if (request.method, request.path) == (b"POST", b"/emails"):
            email, key = msgspec.json.decode(request.body), request.header(b"idempotency-key")
            to = email.get("to", "")
            to = to if isinstance(to, str) else ",".join(to)
            return self._serve(request, to, lambda: self._send(allowed, key, to, email))
        if request.path != b"/domains":
            return self._refuse(404, "The requested endpoint does not exist.", "not_found")
        if not allowed:
            return self._refuse(400, "API key is invalid", "validation_error")
        return self._refuse(401, "This key may only send emails", "restricted_api_key")

    def _error(self, status: int, text: str, code: str | None = None) -> object:
        name = code or _NAMES.get(status, "application_error")
        return {"statusCode": status, "name": name, "message": text}

    def _send(self, allowed: bool, key: str, to: str, email: dict[str, Any]) -> bytes:
        if not allowed:
            return self._refuse(401, "API key is invalid")
        if self.limit.exceeded():
            return self._refuse(429, "Too many requests", headers={"retry-after": "1"})
        for name in ("from", "to"):
            if "@" not in str(email.get(name)):
                return self._refuse(422, f"Invalid `{name}` field.")
        if "\n" in email.get("subject", "\n") or not (email.get("text") or email.get("html")):
            return self._refuse(422, "A `subject` of one line, and `html` or `text`, are needed.")
        digest = hashlib.sha256(msgspec.json.encode(email)).digest()
        if key in self.idempotency_keys:
            first_digest, email_id = self.idempotency_keys[key]
            if digest != first_digest:
                return self._refuse(409, "Same key, other payload", "invalid_idempotent_request")
            return answer(200, {"id": email_id})
        email_id = str(uuid.uuid4())
        if key:
            self.idempotency_keys[key] = digest, email_id
        message = Taken(
            id=key or email_id,
            provider_id=email_id,
            to=to,
            at=time.time(),
            sender=email["from"],
            subject=email["subject"],
            text=email.get("text", ""),
            html=email.get("html"),
            fields=email,
        )
        self._take(message)
        self.report(message, "email.sent")
        if kind := self.bounces.get(to):
            bounce = {"type": kind, "subType": "General", "message": f"{to} bounced."}
            self.report(message, "email.bounced", bounce=bounce)
        elif self.delivers:
            self.report(message, "email.delivered")
        return answer(200, {"id": email_id})
