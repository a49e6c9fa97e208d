"""The current templates of every locale, compiled, for rendering events."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct

from sendonce import db
from sendonce.config import Settings
from sendonce.model import Channel, Content
from sendonce.templates import locales, store
from sendonce.templates.engine import Engine
from sendonce.templates.problems import Faulty
from sendonce.templates.syntax import LAYOUT


class Rendered(Struct, frozen=True):
    content: Content
    version: int


class Unrenderable(Struct, frozen=True):
    reason: str
    """Names the template, line and variable, never a value: it is stored in the clear."""
    missing: bool
    """There is no template, or the event lacks a variable."""


class Catalog:
    """Empty until the first `refresh`."""

    def __init__(self, pool: db.Pool, settings: Settings) -> None:
        self._pool = pool
        self._settings = settings
        self._locales = locales.configured(settings)
        self._rows = 0
        self._current: dict[tuple[str, str], tuple[Engine, int]] = {}

    async def refresh(self) -> None:
        # Rows are only ever added, so their count moves with every change.
        rows = await self._pool.fetchval("SELECT count(*) FROM templates")
        if rows == self._rows:
            return
        templates = {(each.key, each.locale): each for each in await store.current(self._pool)}
        current: dict[tuple[str, str], tuple[Engine, int]] = {}
        for locale in self._locales:
            own = locales.in_force(templates, locale)
            engine = Engine(self._settings, locale, {key: own[key].content for key in own})
            current |= {(key, locale): (engine, own[key].version) for key in own if key != LAYOUT}
        self._rows, self._current = rows, current

    def locale_for(self, tag: str | None) -> str:
        return tag if tag in self._locales else locales.best(tag, self._locales)

    def render(
        self,
        key: str,
        channel: Channel,
        locale: str,
        order_id: str,
        fields: Mapping[str, Any],
        occurred_at: datetime,
    ) -> Rendered | Unrenderable:
        """Never raises: one odd event must not stop its batch."""
        if (found := self._current.get((key, locale))) is None:
            return Unrenderable(f"There is no template {key} in {locale}", missing=True)
        engine, version = found
        try:
            return Rendered(engine.render(key, channel, order_id, fields, occurred_at), version)
        except Faulty as faulty:
            cause, missing = str(faulty), faulty.problem.missing
        except Exception as error:
            cause, missing = type(error).__name__, False  # Its text may quote the event.
        return Unrenderable(
            f"Template {key} ({locale}, version {version}) cannot be rendered: "
            + cause.removeprefix(f"{key}, "),
            missing,
        )
