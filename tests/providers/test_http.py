import asyncio
import time
from contextlib import asynccontextmanager
from datetime import timedelta
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from sendonce import http


@asynccontextmanager
async def calling(serve, scheme="http"):
    async def handle(reader, writer):
        try:
            await serve(reader, writer)
            await reader.read()
        except ConnectionError:
            pass
        finally:
            writer.close()

    server, client = await asyncio.start_server(handle, "127.0.0.1", 0), http.Client()
    url = URL(f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    yield lambda timeout=20: client.call(url, timeout, b"body")
    await client.close()
    server.close()


def answering(*pieces, then_close=False):
    async def serve(reader, writer):
        await reader.readuntil(b"body")
        for piece in pieces:
            writer.write(piece)
            await writer.drain()
        if then_close:
            writer.close()

    return serve


async def test_connect_that_hangs_has_certainly_not_arrived():
    async def never_shake_hands(reader, writer):
        pass

    async with calling(never_shake_hands, "https") as call:
        reply = await call(timeout=1)

    assert not reply.may_have_arrived


@pytest.mark.parametrize(
    "serve",
    [
        answering(b"nonsense\r\n\r\n"),
        answering(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{", then_close=True),
        answering(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"),
    ],
)
async def test_broken_or_stalled_answer_may_have_arrived(serve):
    async with calling(serve) as call:
        assert (await call(timeout=0.6)).may_have_arrived


async def test_answer_in_chunks_is_read_whole():
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    chunk = b"10000\r\n" + b"x" * 0x10000 + b"\r\n"
    async with calling(answering(head, *[chunk] * 16, b"0\r\n\r\n")) as call:
        assert (await call()).body == b"x" * 2**20


async def test_endless_answer_is_cut_short():
    async with calling(answering(b"HTTP/1.1 400 No\r\n\r\n", *[b"x" * 2**20] * 1000)) as call:
        reply = await call()

    assert reply.status == 400
    assert len(reply.body) < 8 * 2**20


@pytest.mark.parametrize(
    "write",
    [
        lambda at: "120",
        lambda at: str(int(at)),
        lambda at: str(int(at * 1000)),
        lambda at: formatdate(at, usegmt=True),
    ],
)
def test_wait_is_read_in_every_spelling(write):
    assert 100 < http.wait_named(write(time.time() + 120)).total_seconds() <= 120


@given(st.text() | st.floats().map(str) | st.integers().map(str))
def test_wait_is_always_positive_and_bounded(text):
    wait = http.wait_named(text)
    assert wait is None or timedelta() <= wait <= timedelta(hours=1)
