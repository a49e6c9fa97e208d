"""Invented events to try templates on."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from sendonce.config import Settings
from sendonce.config.routes import DEFAULT_ROUTES
from sendonce.templates.locales import language
from sendonce.templates.syntax import LAYOUT

ORDER_ID = "order-9912"
OCCURRED_AT = datetime(2027, 1, 15, 9, 30, tzinfo=UTC)


def sample(settings: Settings, key: str, locale: str) -> dict[str, Any]:
    """The fields of an event that would use this template."""
    russian = language(locale) == "ru"
    currency, price = ("RUB", Decimal("6495.25")) if russian else ("USD", Decimal("64.95"))
    total = {"amount": 2 * price, "currency": currency}
    fields: dict[str, Any] = {"orderNumber": "9912", "userId": "u-1", **total}
    item = {"productId": "p-1", "quantity": 2, "unitPrice": total | {"amount": price}}
    dispute = {"disputeId": "d-1", "sellerId": "s-7"}
    reason = "Коробка помята" if russian else "The box was crushed"
    particular: dict[str, dict[str, Any]] = {
        "OrderShipped": {"trackingNumber": "RA123456789RU"},
        "OrderRefunded": {"refundId": "r-1"},
        "DisputeOpened": dispute | {"reason": reason},
        "DisputeResolved": dispute,
    }
    # A team's own events are not guessed at: a wrong guess would refuse a good template.
    for event_type in DEFAULT_ROUTES.keys() & settings.routes.keys():
        if key == LAYOUT or any(
            leg.template == key for leg in settings.routes[event_type].messages
        ):
            fields |= {"total": total, "items": [item], **particular.get(event_type, {})}
    return fields
