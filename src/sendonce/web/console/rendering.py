"""Pages, and the headers that keep what they show from doing anything."""

from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from textwrap import shorten
from typing import Any
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

import minijinja
from babel import Locale
from babel.dates import format_timedelta
from babel.numbers import format_compact_decimal
from fastapi.responses import HTMLResponse

from sendonce.web.console import words

_PRIVATE = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_FRAME_POLICY = (
    "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'self'"
)


def page(zone: ZoneInfo, name: str, status: int, values: dict[str, Any]) -> HTMLResponse:
    html = _environment(zone).render_template(name, **values)
    return HTMLResponse(html, status, {"Content-Security-Policy": _PAGE_POLICY, **_PRIVATE})


def frame(html: str | None) -> HTMLResponse:
    """An email's HTML. It keeps its own styles, and can neither run nor fetch anything."""
    # Links ask for a new window, which the sandbox refuses.
    inert = f'{html or ""}<base target="_blank">'
    return HTMLResponse(inert, headers={"Content-Security-Policy": _FRAME_POLICY, **_PRIVATE})


def url(path: str, /, *given: dict[str, Any], **changes: Any) -> str:
    """A link with those query parameters that have a value."""
    pairs = {name: value for each in (*given, changes) for name, value in each.items()}
    query = urlencode({name: value for name, value in pairs.items() if value not in (None, "")})
    return f"{path}?{query}" if query else path


def segment(text: str) -> str:
    return quote(text, safe="")


@cache
def _environment(zone: ZoneInfo) -> minijinja.Environment:
    def local(moment: datetime, pattern: str) -> str:
        return moment.astimezone(zone).strftime(pattern)

    def ago(moment: datetime) -> str:
        offset = moment - datetime.now(UTC)
        if timedelta(minutes=-1) < offset < timedelta(seconds=1):
            return "just now"
        if abs(offset) < timedelta(days=1):
            return format_timedelta(offset, threshold=1, add_direction=True, locale="en")
        return local(moment, "%-d %b %Y, %H:%M")

    return minijinja.Environment(
        loader=minijinja.load_from_path(Path(__file__).parent / "pages"),
        auto_escape_callback=lambda _name: "html",
        finalizer=lambda value: "" if value is None else NotImplemented,
        trim_blocks=True,
        lstrip_blocks=True,
        debug=False,  # With it, an error quotes the page's values into the log.
        globals={"url": url, "zone": zone.key, "words": words},
        filters={
            "ago": ago,
            "iso": datetime.isoformat,
            "full_time": lambda moment: local(moment, "%-d %B %Y, %H:%M:%S %Z"),
            "clock": lambda moment: local(moment, "%-d %b %H:%M:%S"),
            "number": "{:,}".format,
            "counted": words.counted,
            "compact": lambda n: format_compact_decimal(n, locale="en", fraction_digits=1),
            "action": words.action,
            "language": lambda tag: Locale.parse(tag, sep="-").get_display_name("en"),
            "shorten": lambda text, width: shorten(text, width, placeholder="…"),
            "segment": segment,
        },
    )
