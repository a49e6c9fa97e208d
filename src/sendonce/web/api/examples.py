"""Examples for the OpenAPI document, by the name of their schema."""

from typing import Any

_DRAFT = {
    "subject": "Order ${orderNumber} is on its way",
    "text": "We have handed order ${orderNumber} to the carrier.",
    "html": "<p>We have handed order ${orderNumber} to the carrier.</p>",
}

EXAMPLES: dict[str, dict[str, Any]] = {
    "Published": {
        "eventId": "e-1",
        "type": "OrderShipped",
        "orderId": "order-9912",
        "userId": "u-1",
        "trackingNumber": "RA123456789RU",
    },
    "Results": {"results": [{"eventId": "e-1", "outcome": "accepted", "reason": None}]},
    "Notification": {
        "id": 7,
        "orderId": "order-9912",
        "userId": "u-1",
        "eventType": "OrderShipped",
        "channel": "EMAIL",
        "contact": "ann@example.com",
        "status": "DELIVERED",
        "locale": "en",
        "templateKey": "order.shipped.email",
        "attemptCount": 1,
        "lastError": None,
        "externalId": "5f0c2b7e9a3d4c61b8e0f1a2c3d4e5f6@mg.example.com",
        "createdAt": "2027-01-15T09:30:00Z",
        "sentAt": "2027-01-15T09:30:01Z",
        "deliveredAt": "2027-01-15T09:30:04Z",
        "role": "buyer",
        "copy": 0,
        "provider": "mailgun",
        "dueAt": None,
    },
    "Attempt": {
        "attemptNumber": 1,
        "attemptedAt": "2027-01-15T09:30:00Z",
        "provider": "mailgun",
        "contact": "ann@example.com",
        "result": "try_later",
        "responseSnippet": "HTTP 503",
    },
    "NotificationSelection": {"status": "FAILED", "from": "2027-01-15T00:00:00Z", "dryRun": True},
    "EventSelection": {"outcome": "stale", "eventType": "OrderShipped", "dryRun": True},
    "Result": {"matched": 120, "changed": 0, "dryRun": True},
    "Draft": _DRAFT,
    "Edit": _DRAFT | {"baseVersion": 1},
    "TestSend": _DRAFT | {"to": "editor@example.com"},
    "Rollback": {"version": 1},
    "Listing": {"contact": "ann@example.com", "reason": "asked us to stop"},
    "Refused": {
        "type": "about:blank",
        "title": "Conflict",
        "status": 409,
        "code": "INVALID_STATUS_FOR_RETRY",
        "detail": "Only a failed notification can be retried, and this one is SENT.",
    },
}
