"""Our MIME, read by a mail server that shares no code with us."""

import asyncio
import uuid

import aiohttp
import pytest

from sendonce import config, providers
from sendonce.model import Accepted, Channel, Message
from sendonce.templates import folder, locales, sample
from sendonce.templates.engine import Engine
from tests import programs
from tests.templates.rendering import WHEN


@pytest.fixture
async def mailpit(tmp_path):
    """A client of its API, and its SMTP port."""
    probes = [await asyncio.start_server(print, "127.0.0.1", 0) for _ in range(2)]
    api, smtp = (probe.sockets[0].getsockname()[1] for probe in probes)
    for probe in probes:
        probe.close()
    process = await asyncio.create_subprocess_exec(
        programs.require("mailpit"),
        *("--listen", f"127.0.0.1:{api}", "--smtp", f"127.0.0.1:{smtp}", "--max", "0"),
        *("--database", tmp_path / "db", "--disable-version-check", "--smtp-disable-rdns"),
    )
    try:
        for port in (api, smtp):
            while not await _listens(port):
                assert process.returncode is None
                await asyncio.sleep(0.02)
        async with aiohttp.ClientSession(f"http://127.0.0.1:{api}") as client:
            yield client, smtp
    finally:
        process.kill()
        await process.wait()


async def _listens(port):
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
    except ConnectionError:
        return False
    writer.close()
    return True


async def test_shipped_emails_arrive_intact_in_both_languages(mailpit):
    api, port = mailpit
    sender = {"sender": '"Лавка, Север" <shop@example.com>'}
    settings = config.parse({"email": sender, "smtp": {"url": f"smtp://127.0.0.1:{port}"}})
    [provider] = providers.build(settings)
    shipped = folder.read(folder.SHIPPED)
    sent = {}
    for key, locale in shipped:
        if key.endswith(".email"):
            engine = Engine(settings, locale, locales.in_force(shipped, locale))
            fields = sample(settings, key, locale)
            content = engine.render(key, Channel.EMAIL, "order-1", fields, WHEN)
            email = Message(uuid.uuid4().hex, "ana@example.com", content, "order-1", key)
            outcome = await provider.send(email)
            assert isinstance(outcome, Accepted)
            sent[outcome.provider_id] = content
    await provider.close()

    listed = (await (await api.get("/api/v1/messages")).json())["messages"]
    assert len(listed) == len(sent) == 16
    for item in listed:
        shown = await (await api.get(f"/api/v1/message/{item['ID']}")).json()
        content = sent[shown["MessageID"]]
        assert shown["From"] == {"Name": "Лавка, Север", "Address": "shop@example.com"}
        assert shown["Subject"] == content.subject
        assert shown["Text"].replace("\r\n", "\n") == content.text
        assert shown["HTML"].replace("\r\n", "\n") == content.html
