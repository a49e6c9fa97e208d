"""Rendering without a database."""

from datetime import UTC, datetime

import pytest

from sendonce import config
from sendonce.model import Channel, Content
from sendonce.templates.engine import Engine
from sendonce.templates.problems import Faulty

WHEN = datetime(2026, 12, 31, 21, 30, tzinfo=UTC)
SETTINGS = config.parse({"templates": {"timezone": "Europe/Moscow"}})


def render(content, fields=None, locale="en", channel=Channel.EMAIL):
    engine = Engine(SETTINGS, locale, {"t": content})
    return engine.render("t", channel, "order-1", fields or {}, WHEN)


def text(source, locale="en", **fields):
    return render(Content("s", source), fields, locale).text


def problem(source, **fields):
    with pytest.raises(Faulty) as raised:
        text(source, **fields)
    return raised.value.problem
