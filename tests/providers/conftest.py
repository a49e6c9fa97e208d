import uuid

import pytest

from sendonce import config, providers
from sendonce.demo.standins import Outside
from sendonce.model import Content, Message

ANA = "ana@example.com"
BOB = "bob@example.com"


def message(address=ANA, subject="Order 9912", text="Thank you.", html="<p>Thank you.</p>"):
    return Message(uuid.uuid4().hex, address, Content(subject, text, html), "9912", "OrderPaid")


def settings_for(outside, name, **changes):
    """Settings with that one provider. Each change is laid over its section."""
    push = name == "fcm"
    given = outside.settings(email=() if push else (name,), push=push)
    for section, values in changes.items():
        given[section] = given.get(section, {}) | values
    return config.parse(given)


@pytest.fixture
async def outside(tmp_path):
    async with Outside(tmp_path) as outside:
        yield outside


@pytest.fixture
async def build(outside):
    built = []

    def build(name, timeout="20s", **changes):
        changes["delivery"] = {"send_timeout": timeout}
        changes["smtp"] = changes.get("smtp", {}) | {"timeout": timeout}
        built.extend(providers.build(settings_for(outside, name, **changes)))
        return built[-1]

    yield build
    for provider in built:
        await provider.close()
