"""OpenID Connect's authorization-code flow, with PKCE, state and nonce."""

import base64
import hashlib
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote_plus, urlencode

import jwt
from msgspec import Struct, field
from yarl import URL

from sendonce import http
from sendonce.config.settings import Oidc
from sendonce.model import NotFound
from sendonce.web.console.identity import Principal, Role
from sendonce.web.console.visits import Away, Denied

_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA"]
_TIMEOUT = 10
_secret = partial(secrets.token_urlsafe, 32)


class Secrets(Struct, frozen=True):
    state: str = field(default_factory=_secret)
    nonce: str = field(default_factory=_secret)
    verifier: str = field(default_factory=_secret)


async def begin(oidc: Oidc, ours: Secrets, return_to: str) -> str:
    """Where to send the browser."""
    challenge = base64.urlsafe_b64encode(hashlib.sha256(ours.verifier.encode()).digest())
    endpoint = URL(http.text_at(await _discover(oidc), "authorization_endpoint"))
    return str(
        endpoint.update_query(
            response_type="code",
            client_id=_client_id(oidc),
            redirect_uri=return_to,
            scope="openid profile email",
            state=ours.state,
            nonce=ours.nonce,
            code_challenge=challenge.decode().rstrip("="),
            code_challenge_method="S256",
        )
    )


async def finish(oidc: Oidc, ours: Secrets, return_to: str, answer: Mapping[str, str]) -> Principal:
    if not secrets.compare_digest(answer.get("state", "").encode(), ours.state.encode()):
        raise Denied("This answer belongs to another sign-in. Try again.")
    if "code" not in answer:
        raise Denied(f"The identity provider did not sign you in: {answer.get('error', 'no code')}")
    discovery = await _discover(oidc)
    grant = await _redeem(oidc, discovery, answer["code"], ours.verifier, return_to)
    keys = await _ask(http.text_at(discovery, "jwks_uri"))
    try:
        identity = _verify(oidc, keys, http.text_at(grant, "id_token"), _client_id(oidc))
    except jwt.PyJWTError as error:
        raise Denied(f"The ID token is not valid: {error}") from None
    if identity.get("nonce") != ours.nonce:
        raise Denied("The ID token belongs to another sign-in. Try again.")
    roles = _roles(oidc, identity)
    # Keycloak puts roles only in the access token, while others make that token opaque.
    with suppress(jwt.PyJWTError):
        access = _verify(oidc, keys, http.text_at(grant, "access_token"), oidc.audience)
        if access["sub"] == identity["sub"]:
            roles |= _roles(oidc, access)
    name = http.text_at(identity, "preferred_username") or identity["sub"]
    if not roles:
        raise Denied(
            f"{name} has no sendonce role. Roles are read at {oidc.roles_claim}, in the ID token "
            f"or in an access token whose audience is {oidc.audience}."
        )
    return Principal(name, roles)


def _client_id(oidc: Oidc) -> str:
    return oidc.client_id or oidc.audience or ""


async def _redeem(
    oidc: Oidc, discovery: object, code: str, verifier: str, return_to: str
) -> object:
    form = {
        "grant_type": "authorization_code",
        "code": code,
        "code_verifier": verifier,
        "redirect_uri": return_to,
        "client_id": _client_id(oidc),
    }
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    if oidc.client_secret:
        credentials = (_client_id(oidc), oidc.client_secret.get_secret_value())
        headers["Authorization"] = http.basic(*map(quote_plus, credentials))
    grant = await _ask(http.text_at(discovery, "token_endpoint"), urlencode(form).encode(), headers)
    if error := http.text_at(grant, "error"):
        raise Denied(f"The identity provider refused the code: {error}")
    return grant


async def _discover(oidc: Oidc) -> object:
    if not oidc.issuer:
        raise NotFound("No identity provider is set up.")
    document = await _ask(f"{oidc.issuer.rstrip('/')}/.well-known/openid-configuration")
    if http.text_at(document, "issuer") != oidc.issuer:
        raise Away("The identity provider's discovery document does not name oidc.issuer.")
    return document


async def _ask(
    url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
) -> object:
    client = http.Client()
    try:
        reply = await client.call(URL(url), _TIMEOUT, body, headers)
    finally:
        await client.close()
    if isinstance(reply, http.NoReply) or reply.status >= 500:
        cause = reply if isinstance(reply, http.NoReply) else f"HTTP {reply.status}"
        raise Away(f"The identity provider cannot be reached: {cause}")
    return http.read_json(reply.body)


def _verify(oidc: Oidc, keys: object, token: str, audience: str | None) -> dict[str, Any]:
    kid = jwt.get_unverified_header(token).get("kid")
    for key in jwt.PyJWKSet.from_dict(keys if isinstance(keys, dict) else {}).keys:
        if key.public_key_use != "enc" and kid in (None, key.key_id):
            return jwt.decode(
                *(token, key, _ALGORITHMS, {"require": ["exp", "sub"]}),
                issuer=oidc.issuer,
                audience=audience,
                leeway=30,
            )
    raise jwt.InvalidKeyError("its key is not among the provider's")


def _roles(oidc: Oidc, claims: dict[str, Any]) -> frozenset[Role]:
    listed = http.value_at(claims, *oidc.roles_claim.split("."))
    return frozenset(role for role in Role if isinstance(listed, list) and role in listed)
