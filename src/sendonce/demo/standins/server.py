"""A stand-in that speaks HTTP. It is this bare so that a benchmark measures the client."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import cast

import httptools
import msgspec

from sendonce.demo.standins.standin import HOST, Fault, StandIn


def answer(status: int, body: object, headers: Mapping[str, str] | None = None) -> bytes:
    """A whole response. Bytes go as plain text, and anything else as JSON."""
    kind = b"text/plain" if isinstance(body, bytes) else b"application/json"
    content = body if isinstance(body, bytes) else msgspec.json.encode(body)
    more = "".join(f"{name}: {value}\r\n" for name, value in headers.items()) if headers else ""
    head = b"HTTP/1.1 %d \r\nContent-Type: %b\r\nContent-Length: %d\r\n%b\r\n"
    return head % (status, kind, len(content), more.encode()) + content


class Request(asyncio.Protocol):
    """A connection, holding the request that it last read."""

    def __init__(self, server: "HttpStandIn") -> None:
        self._server = server
        self._parser = httptools.HttpRequestParser(self)  # type: ignore[arg-type, unused-ignore]
        self.on_message_begin()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._server.connections.add(self.transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._server.connections.discard(self.transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_begin(self) -> None:
        self.path = self.body = b""
        self.headers: dict[bytes, bytes] = {}

    def on_url(self, path: bytes) -> None:
        self.path += path

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.method = self._parser.get_method()
        if response := self._server.handle(self):
            self.respond(response)

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode()

    def respond(self, response: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(response)


class HttpStandIn(StandIn):
    def __init__(self, *, keep: bool) -> None:
        super().__init__(keep=keep)
        self._playing: set[asyncio.Task[None]] = set()

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    @abstractmethod
    def handle(self, request: Request) -> bytes | None:
        """The response, or None if it comes later or never."""

    @abstractmethod
    def _error(self, status: int, text: str, code: str | None = None) -> object:
        """The service's envelope for an error."""

    async def _listen(self) -> asyncio.Server:
        loop = asyncio.get_running_loop()
        return await loop.create_server(lambda: Request(self), HOST, self.port, backlog=4096)

    def _refuse(
        self,
        status: int,
        text: str,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        return answer(status, self._error(status, text, code), headers)

    def _serve(self, request: Request, to: str, work: Callable[[], bytes]) -> bytes | None:
        """Record a call and do its work, unless a fault gets in the way."""
        return self._under(self._called(to), request, to, work)

    def _under(
        self, fault: Fault | None, request: Request, to: str, work: Callable[[], bytes]
    ) -> bytes | None:
        if fault:
            done = work() if fault.taken else None
            played = self._play(fault, self._released, request, to, lambda: done or work())
            task = asyncio.create_task(played)
            self._playing.add(task)
            task.add_done_callback(self._playing.discard)
        elif self.latency:
            asyncio.get_running_loop().call_later(self.latency, request.respond, work())
        else:
            return work()
        return None

    async def _play(
        self,
        fault: Fault,
        released: asyncio.Event,
        request: Request,
        to: str,
        work: Callable[[], bytes],
    ) -> None:
        await self._wait_out(fault, released)
        if fault.reset or request.transport.is_closing():
            request.transport.abort()
        elif fault.status is None:
            request.respond(work())
        elif fault.body is not None:
            request.respond(answer(fault.status, fault.body, fault.headers))
        else:
            text = fault.text or f"Could not handle the request for {to}"
            request.respond(self._refuse(fault.status, text, fault.code, fault.headers))


class RateLimit:
    """So many calls in each second of the clock. 0: no limit."""

    def __init__(self) -> None:
        self.per_second = 0
        self.refused = 0
        self._second = self._used = 0

    def exceeded(self) -> bool:
        if not self.per_second:
            return False
        if (second := int(time.time())) != self._second:
            self._second, self._used = second, 0
        self._used += 1
        self.refused += self._used > self.per_second
        return self._used > self.per_second
