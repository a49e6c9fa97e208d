"""Who someone is, and what they may do."""

import secrets
from enum import StrEnum

from msgspec import Struct

from sendonce.config import Settings


class Role(StrEnum):
    SUPPORT = "support-operator"
    EDITOR = "template-editor"
    PUBLISHER = "publisher"
    SERVICE = "service"
    ADMIN = "admin"


class Principal(Struct, frozen=True):
    name: str
    roles: frozenset[Role]

    def may(self, role: Role) -> bool:
        return role in self.roles or Role.ADMIN in self.roles


def by_admin_token(settings: Settings, given: str) -> Principal | None:
    token = settings.admin_token
    if token and secrets.compare_digest(given.encode(), token.get_secret_value().encode()):
        return Principal("admin", frozenset([Role.ADMIN]))
    return None
