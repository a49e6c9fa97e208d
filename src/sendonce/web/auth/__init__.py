"""Sign-in: the admin token, or an identity provider's access token. Nothing is open by default."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from sendonce.web.auth.callers import ADMIN, Authenticator, Principal, Role
from sendonce.web.auth.oidc import Discovery, IdentityProvider
from sendonce.web.problems import Unauthenticated

__all__ = [
    "ADMIN",
    "Admin",
    "Authenticator",
    "Discovery",
    "Editor",
    "IdentityProvider",
    "Operator",
    "Principal",
    "Role",
    "Service",
    "require",
]


@dataclass(frozen=True)
class require:
    """A dependency that yields the caller: `Depends(require(Role.ADMIN))`."""

    role: Role

    async def __call__(self, request: Request) -> Principal:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Unauthenticated("Send a token, as `Authorization: Bearer <token>`.")
        authenticator: Authenticator = request.app.state.context.auth
        principal = await authenticator.authenticate(token)
        principal.need(self.role)
        return principal


Admin = Annotated[Principal, Depends(require(Role.ADMIN))]
Editor = Annotated[Principal, Depends(require(Role.TEMPLATE_EDITOR))]
Operator = Annotated[Principal, Depends(require(Role.SUPPORT))]
Service = Annotated[Principal, Depends(require(Role.SERVICE))]
