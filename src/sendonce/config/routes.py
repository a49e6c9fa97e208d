"""Routes: which event types make which messages."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sendonce.config.values import ListOf, Section
from sendonce.model import BUYER, SUPPORT, Channel


def camel(name: str) -> str:
    """Spell a field's name the one way that routes and templates use."""
    return re.sub(r"(?<=[a-zA-Z0-9])_([a-zA-Z0-9])", lambda match: match[1].upper(), name)


Name = Annotated[str, Field(pattern=r"^[A-Za-z][\w.-]{0,99}$")]
FieldName = Annotated[Name, AfterValidator(camel)]


class Leg(Section):
    """One message of a route."""

    to: Annotated[FieldName, AfterValidator(lambda role: BUYER if role == "user" else role)] = BUYER
    """`user` or `buyer` (the event's `userId`), `support`, or a role: `seller` reads `sellerId`."""
    channel: Annotated[Channel, BeforeValidator(lambda name: str(name).upper())]
    """`email` or `push`."""
    template: Name
    """The template's key."""

    @model_validator(mode="after")
    def _support_has_no_devices(self) -> Self:
        if self.to == SUPPORT and self.channel is Channel.PUSH:
            raise ValueError("support has an email address only, and cannot get a push")
        return self


class Route(Section):
    kind: Name
    """With the value of `key`, the fact that is told once."""
    key: FieldName = "orderId"
    """The field that says what the fact is about."""
    per: FieldName | None = None
    """A field whose every value is a fact of its own."""
    messages: Annotated[ListOf[Leg], Field(min_length=1)]
    """Who gets what."""
    supersedes: ListOf[Name] = ()
    """Kinds whose held-up messages this one makes pointless."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({(leg.to, leg.channel) for leg in self.messages}) < len(self.messages):
            raise ValueError("two of its messages go to the same recipient on the same channel")
        if self.kind in self.supersedes:
            raise ValueError("a kind cannot supersede itself")
        return self


def _to_buyer(kind: str, template: str, *channels: str, **more: Any) -> dict[str, Any]:
    legs = [{"channel": channel, "template": f"{template}.{channel}"} for channel in channels]
    return {"kind": kind, "messages": legs, **more}


DEFAULT_ROUTES: dict[str, dict[str, Any]] = {
    "OrderConfirmed": _to_buyer("confirmed", "order.confirmed", "email", "push"),
    "OrderPaid": _to_buyer("paid", "order.paid", "email", "push"),
    "OrderShipped": _to_buyer("shipped", "order.shipped", "email", "push"),
    "OrderDelivered": _to_buyer("delivered", "order.delivered", "email", supersedes=["shipped"]),
    "OrderCancelled": _to_buyer("cancelled", "order.cancelled", "email", "push"),
    "OrderRefunded": _to_buyer("refunded", "order.refunded", "email", "push", per="refundId"),
    "DisputeOpened": {
        "kind": "dispute_opened",
        "per": "disputeId",
        "messages": [
            {"to": "seller", "channel": "push", "template": "dispute.opened.push"},
            {"to": SUPPORT, "channel": "email", "template": "dispute.opened.email"},
        ],
    },
    "DisputeResolved": _to_buyer(
        "dispute_resolved", "dispute.resolved", "email", "push", per="disputeId"
    ),
}


def over_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """Lay a team's routes over the shipped ones, so that changing one field takes one line."""
    return DEFAULT_ROUTES | {
        name: DEFAULT_ROUTES.get(name, {}) | route if isinstance(route, dict) else route
        for name, route in given.items()
    }


def check_together(routes: dict[str, Route]) -> None:
    if not routes:
        raise ValueError("routes: name at least one, or leave default_routes on")
    keys = {route.kind: route.key for route in routes.values()}
    for name, route in routes.items():
        if keys[route.kind] != route.key:
            raise ValueError(f"routes.{name}.key: routes of one kind must share their key")
        for kind in route.supersedes:
            if keys.get(kind) != route.key:
                raise ValueError(
                    f"routes.{name}.supersedes: no route has kind {kind} and key {route.key}"
                )
