"""Every outgoing HTTP call: one request, one deadline, and the truth about whether it left."""

import asyncio
import base64
import math
import re
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from urllib.parse import urlencode

import aiohttp
import msgspec
from msgspec import Struct
from yarl import URL

_LARGEST_REPLY = 4 * 2**20
_LONGEST_WAIT = 3600.0
_RENEW_EARLY = 240.0
_HEADER_SAFE = re.compile(r"[!-~]+")


class Reply(Struct):
    status: int
    headers: Mapping[str, str]
    body: bytes
    """Cut short when it is larger than any real answer."""

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.body[:4096].decode(errors='replace')}".rstrip(": ")

    @property
    def retry_after(self) -> timedelta | None:
        return wait_named(self.headers.get("Retry-After", ""))


class NoReply(Struct, frozen=True):
    reason: str
    may_have_arrived: bool

    def __str__(self) -> str:
        return self.reason


class Client:
    """Connections to one service. Its users bound how many calls are in flight."""

    def __init__(self, headers: Mapping[str, str] | None = None) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"User-Agent": "sendonce", "Accept-Encoding": "identity", **(headers or {})},
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )

    async def call(
        self,
        url: URL,
        timeout: float,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Reply | NoReply:
        """POST the body, or GET without one. A POST is never repeated, nor a redirect followed."""
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                url,
                data=body,
                headers=headers,
                timeout=_deadlines(timeout),
                allow_redirects=False,
            ) as response:
                stream = response.content
                content = stream.read_nowait()
                while not stream.at_eof() and len(content) <= _LARGEST_REPLY:
                    content += await stream.readany()
                return Reply(response.status, response.headers, content)
        except aiohttp.ClientConnectorError as error:
            return NoReply(f"no connection to {url.host}: {error.os_error}", False)
        except aiohttp.ConnectionTimeoutError:
            return NoReply(f"no connection to {url.host} within {timeout / 2:.3g} s", False)
        except TimeoutError:
            return NoReply(f"no answer within {timeout:.3g} s", True)
        except Exception as error:
            # Whatever else went wrong, nothing proves that the request stayed here.
            return NoReply(f"no usable answer ({type(error).__name__})", True)

    async def close(self) -> None:
        await self._session.close()


@lru_cache(maxsize=32)
def _deadlines(seconds: float) -> aiohttp.ClientTimeout:
    # Connecting runs out first, so that a hang there is known for what it is. Without the
    # threshold, aiohttp would round deadlines up to a whole second.
    return aiohttp.ClientTimeout(total=seconds, connect=seconds / 2, ceil_threshold=math.inf)


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def wait_named(text: str) -> timedelta | None:
    """Read seconds, an epoch time in seconds or milliseconds, or a date, as a bounded wait."""
    try:
        date = parsedate_tz(text)
        number = mktime_tz(date) if date else float(text)
    except (ValueError, OverflowError):
        return None
    if number > 1e9:
        number = (number / 1000 if number > 1e12 else number) - time.time()
    return timedelta(seconds=min(number, _LONGEST_WAIT)) if number > 0 else None


def read_json(body: bytes | str) -> object:
    """None for anything that is not JSON."""
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None


def value_at(document: object, *path: str) -> object:
    """What someone else's JSON holds at that path, or None whatever shape it has instead."""
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def text_at(document: object, *path: str) -> str:
    value = value_at(document, *path)
    return str(value) if type(value) in (str, int, float) else ""


class NoToken(Struct, frozen=True):
    reason: str


class AccessToken:
    """An OAuth2 token, fetched once however many ask, and renewed before it runs out."""

    def __init__(
        self,
        url: str,
        timeout: float,
        form: Callable[[], dict[str, str]],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._url, self._timeout, self._form = URL(url), timeout, form
        self._client = Client(
            {"Content-Type": "application/x-www-form-urlencoded", **(headers or {})}
        )
        self._headers: Mapping[str, str] = {}
        self._renew_at = self._expires_at = -math.inf
        self._fetching: asyncio.Task[Mapping[str, str] | NoToken] | None = None

    async def headers(self) -> Mapping[str, str] | NoToken:
        """The Authorization header. Waits only when there is no live token."""
        now = time.monotonic()
        if now < self._renew_at:
            return self._headers
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return self._headers if now < self._expires_at else await asyncio.shield(self._fetching)

    def discard(self, refused: Mapping[str, str]) -> None:
        """Forget a token that was refused, unless a newer one has already taken its place."""
        if refused is self._headers:
            self._renew_at = self._expires_at = -math.inf

    async def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()
        await self._client.close()

    async def _fetch(self) -> Mapping[str, str] | NoToken:
        asked_at = time.monotonic()
        reply = await self._client.call(self._url, self._timeout, urlencode(self._form()).encode())
        grant = read_json(reply.body) if isinstance(reply, Reply) else None
        if not _HEADER_SAFE.fullmatch(token := text_at(grant, "access_token")):
            # While the old token lasts, a failing endpoint is not asked at every call.
            self._renew_at = min(time.monotonic() + 5, self._expires_at)
            if isinstance(reply, NoReply):
                return NoToken(f"no access token: {reply}")
            cause = f"{text_at(grant, 'error')} {text_at(grant, 'error_description')}"
            return NoToken(f"no access token: HTTP {reply.status} {cause}".strip())
        named = wait_named(text_at(grant, "expires_in"))
        life = named.total_seconds() if named else 60
        self._headers = {"Authorization": f"Bearer {token}"}
        self._expires_at = asked_at + life
        self._renew_at = self._expires_at - min(_RENEW_EARLY, life / 2)
        return self._headers
