"""Language tags as people write them, matched to the locales in use."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

from babel import Locale, UnknownLocaleError

from sendonce.config import Settings
from sendonce.model import Invalid, Misconfigured

T = TypeVar("T")

_TAG = re.compile(r"\s*([a-z]{2,3})((?:[-_][a-z0-9]{2,8}){0,3})(?![a-z])", re.IGNORECASE | re.ASCII)


def canonical(tag: str) -> str:
    """`ru`, `pt-BR` or `zh-Hant`, from any letter case and either separator."""
    try:
        if _TAG.fullmatch(tag.strip()):
            return str(Locale.parse(tag.strip().replace("-", "_"))).replace("_", "-")
    except (ValueError, UnknownLocaleError):
        pass
    raise Invalid(f"{tag[:40]!r} is not a known locale; write one such as en, ru or pt-BR")


def configured(settings: Settings) -> list[str]:
    try:
        return list(dict.fromkeys(map(canonical, settings.templates.locales)))
    except Invalid as invalid:
        raise Misconfigured(f"templates.locales: {invalid}") from None


def language(locale: str) -> str:
    return locale.partition("-")[0]


def best(tag: str | None, locales: Sequence[str]) -> str:
    """The closest of `locales` in the reader's language, else the first."""
    match = _TAG.match(tag or "")
    if not match:
        return locales[0]
    subtags = set(re.split("[-_]", match[2].lower()))

    def closeness(locale: str) -> int:
        return sum(1 if subtag in subtags else -1 for subtag in locale.lower().split("-")[1:])

    spoken = (locale for locale in locales if language(locale) == match[1].lower())
    return max(spoken, key=closeness, default=locales[0])


def in_force(templates: Mapping[tuple[str, str], T], locale: str) -> dict[str, T]:
    """By key: the locale's own templates, and its language's where it has none."""
    return {
        key: template
        for wanted in (language(locale), locale)
        for (key, its_locale), template in templates.items()
        if its_locale == wanted
    }
