"""A template's version as the API and the command line show it."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import astuple

from sendonce.templates.store import Deletion, Template


class TemplateVersion(Struct, rename="camel"):
    """In a list of versions, one whose `text` is null is a deletion."""

    key: str
    locale: str
    version: int
    subject: str | None
    text: str | None
    html: str | None
    author: str
    created_at: datetime

    @classmethod
    def of(cls, each: Template | Deletion) -> "TemplateVersion":
        subject, text, html = astuple(each.content) if isinstance(each, Template) else [None] * 3
        return cls(
            each.key, each.locale, each.version, subject, text, html, each.author, each.created_at
        )
