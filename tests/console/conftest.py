import socket
import subprocess

import aiohttp
import pytest
from playwright.async_api import async_playwright, expect

from tests import programs
from tests.console.visitor import Visitor
from tests.world import until

expect.set_options(timeout=30_000)


@pytest.fixture
async def visitor(world):
    """Makes plain HTTP clients, each with cookies of its own."""
    made = []

    def make():
        made.append(Visitor(world))
        return made[-1]

    yield make
    for each in made:
        await each.http.close()


@pytest.fixture
async def page(world):
    """A tab in Chromium. A script's error fails the test."""
    chromium = programs.require("chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        page = await browser.new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        # The identity provider's own page links to a stylesheet on the internet.
        await page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda r: r.abort())
        yield page
        await browser.close()
    assert not errors


@pytest.fixture(scope="session")
def _issuer_port():
    program = programs.require("oidc-provider-mock")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "--port", str(port), "--require-nonce", "true"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        yield port
        server.kill()


@pytest.fixture
async def issuer(_issuer_port):
    """oidc-provider-mock, which knows `olga`, an operator, and `timur`, a template editor."""
    url = f"http://127.0.0.1:{_issuer_port}"
    async with aiohttp.ClientSession() as http:

        async def add(user, role):
            claims = {"preferred_username": user, "realm_access": {"roles": [role]}}
            try:
                async with http.put(f"{url}/users/{user}", json=claims) as reply:
                    return reply.ok
            except aiohttp.ClientConnectorError:
                return False

        await until(lambda: add("olga", "support-operator"), timeout=60)
        assert await add("timur", "template-editor")
    return url
