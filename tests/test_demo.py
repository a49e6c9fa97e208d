import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest

from sendonce import config, crypto
from sendonce.config.settings import Http
from tests.world import until


@pytest.fixture
def home(tmp_path):
    (folder := tmp_path / "home").mkdir()
    return folder


@asynccontextmanager
async def demo(home, *arguments, **variables):
    """However it ends, it leaves no file behind."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "sendonce", "demo", *arguments),
        env=os.environ | variables | {"TMPDIR": str(home)},
        cwd=home,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
    assert not list(home.iterdir())


async def link_of(process):
    async for line in process.stdout:
        if line.strip().startswith(b"http://"):
            return line.decode().strip()
    pytest.fail((await process.stderr.read()).decode())


def parents():
    listed = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,stat="], text=True)
    rows = map(str.split, listed.splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}


def descendants(pid, known):
    children = {child for child, parent in known.items() if parent == pid}
    return children.union(*(descendants(child, known) for child in children))


async def test_once_tells_the_story_whatever_the_user_has_set(home):
    settings = {"SENDONCE_CONFIG": "missing.toml", "SENDONCE_DATABASE_URL": "not one"}
    async with demo(home, "--once", "--config", "missing.toml", **settings) as process:
        out, err = (each.decode() for each in await process.communicate())

    assert (process.returncode, err) == (0, "")
    _, *scenes, total, _, next_steps = out.split("\n\n")
    states = [sorted(line[2:11].strip() for line in each.splitlines()[1:]) for each in scenes]
    assert states == [
        ["sent", "sent"],
        ["duplicate"],
        ["sent"],
        ["sent", "sent", "sent"],
        ["bounced", "failed", "in doubt", "stale"],
    ]
    assert "Заказ 9913 оплачен" in scenes[3]
    assert total == "The providers took 5 emails and 2 pushes, with 0 repeats among them."
    printed = tomllib.loads(re.sub("<openssl.*>", crypto.new_key(), next_steps))
    assert config.parse(printed).email_providers == ("mailgun",)


@pytest.fixture
def busy_port():
    """The usual one: we hold it, unless something else already does."""
    usual = Http()
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with suppress(OSError):
            holder.bind((usual.host, usual.port))
            holder.listen()
        yield usual.port


async def test_the_inbox_is_private_and_its_button_sends_no_second_email(home, busy_port):
    browser = aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True))
    async with browser, demo(home) as process:
        link = await link_of(process)
        site = link.partition("/admin")[0]
        assert site.startswith("http://127.0.0.1:")

        async def visit(url, **form):
            async with browser.request("POST" if form else "GET", url, data=form or None) as reply:
                return await reply.text()

        for path in (f"{link}0", f"{site}/admin/inbox"):
            assert "order-9912" not in await visit(path)
        page = await visit(link)
        assert "We were told 2 times, and sent 1 email." in page
        frames = re.findall('<iframe sandbox src="(.*?)"', page)
        assert "RA123456789RU" in await visit(site + frames[0])
        assert page.count(">Delivered</span>") == len(frames) == 4

        csrf = re.search('name="csrf" value="(.*?)"', page)[1]
        page = await visit(f"{site}/admin/inbox/again", csrf=csrf)
        assert "We were told 3 times, and sent 1 email." in page
        browser.cookie_jar.clear()
        assert "RA123456789RU" not in await visit(site + frames[0])

        started = descendants(process.pid, parents())
        os.killpg(process.pid, signal.SIGINT)
        assert (await process.wait(), await process.stderr.read()) == (0, b"")
        assert started
        assert not started & parents().keys()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
async def test_it_can_be_ended_while_it_starts(home, number):
    async with demo(home) as process:
        await until(lambda: list(home.glob("*/postgres*")))
        os.killpg(process.pid, number)
        assert (await process.communicate())[1] == b""


async def test_a_port_that_was_asked_for_and_is_taken_is_named(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        async with demo(home, "--port", str(port)) as process:
            _, err = await process.communicate()

    assert process.returncode == 2
    assert err.decode().startswith(f"sendonce: --port: {port} is in use")
