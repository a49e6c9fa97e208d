"""Invented events to try templates on."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from sendonce.config import Settings
from sendonce.templates.locales import language

ORDER_ID = "order-9912"
OCCURRED_AT = datetime(2027, 1, 15, 9, 30, tzinfo=UTC)


def sample(settings: Settings, key: str, locale: str) -> dict[str, Any]:
    """The fields of an event that would use this template."""
    russian = language(locale) == "ru"
    currency, price = ("RUB", Decimal("6495.25")) if russian else ("USD", Decimal("64.95"))
    common = {
        "orderNumber": "9912",
        "userId": "u-1",
        "amount": 2 * price,
        "currency": currency,
        "total": {"amount": 2 * price, "currency": currency},
        "items": [
            {
                "productId": "p-1",
                "quantity": 2,
                "unitPrice": {"amount": price, "currency": currency},
            }
        ],
    }
    dispute = {"disputeId": "d-1", "sellerId": "s-7"}
    by_type: dict[str, dict[str, Any]] = {
        "OrderShipped": {"trackingNumber": "RA123456789RU"},
        "OrderRefunded": {"refundId": "r-1"},
        "DisputeOpened": dispute
        | {"reason": "Коробка помята" if russian else "The box was crushed"},
        "DisputeResolved": dispute,
    }
    for event_type, route in settings.routes.items():
        if any(leg.template == key for leg in route.messages):
            return common | by_type.get(event_type, {})
    # The layout serves every route, and a template without one may be meant for any.
    return common | {name: value for more in by_type.values() for name, value in more.items()}
