"""Who a token says its bearer is."""

import secrets
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from msgspec import Struct

from sendonce import http
from sendonce.config import Settings
from sendonce.web.auth.oidc import IdentityProvider
from sendonce.web.problems import Forbidden, Unauthenticated


class Role(StrEnum):
    SUPPORT = "support-operator"
    TEMPLATE_EDITOR = "template-editor"
    PUBLISHER = "publisher"
    SERVICE = "service"
    ADMIN = "admin"


class Principal(Struct, frozen=True):
    name: str
    """What the audit records."""
    roles: frozenset[Role]

    def may(self, role: Role) -> bool:
        return role in self.roles or Role.ADMIN in self.roles

    def need(self, role: Role) -> None:
        if not self.may(role):
            raise Forbidden(f"This needs the role {role}.")


ADMIN = Principal("admin-token", frozenset([Role.ADMIN]))


class Authenticator:
    """With neither an admin token nor an identity provider, nobody gets in."""

    def __init__(self, settings: Settings) -> None:
        token = settings.admin_token
        self._admin_token = token.get_secret_value().encode() if token else None
        self._roles_claim = settings.oidc.roles_claim
        self.oidc = IdentityProvider(settings.oidc) if settings.oidc.issuer else None

    def is_admin_token(self, token: str) -> bool:
        given = token.strip().encode(errors="replace")
        return bool(self._admin_token and secrets.compare_digest(given, self._admin_token))

    async def authenticate(self, token: str) -> Principal:
        if self.is_admin_token(token):
            return ADMIN
        if not self.oidc:
            raise Unauthenticated("The token is not valid.")
        return self.principal(await self.oidc.access_claims(token))

    def principal(self, claims: Mapping[str, Any]) -> Principal:
        """From claims that have been verified."""
        # A claim's own name may hold dots, as a URL does.
        listed = claims.get(self._roles_claim) or http.value_at(
            claims, *self._roles_claim.split(".")
        )
        names = listed.split() if isinstance(listed, str) else listed
        roles = frozenset(role for role in Role if isinstance(names, list) and role in names)
        name = http.text_at(claims, "preferred_username") or http.text_at(claims, "sub")
        return Principal("".join(filter(str.isprintable, name))[:255], roles)
