"""`sendonce templates`."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from sendonce.cli import output, searching
from sendonce.cli.groups import group
from sendonce.cli.output import Json
from sendonce.cli.running import Config, opened, with_ledger
from sendonce.model import Content, Invalid, NotFound, Unusable

if TYPE_CHECKING:
    from sendonce.config import Settings
    from sendonce.db import Pool
    from sendonce.templates import Deletion, Template
    from sendonce.templates.views import TemplateVersion

T = TypeVar("T")

app = group("Read, try and publish templates, or keep them in a folder.")

Key = Annotated[str, typer.Argument(metavar="KEY", help="Such as order.shipped.email.")]
Locale = Annotated[str, typer.Argument(metavar="LOCALE")]
Folder = Annotated[Path, typer.Argument(metavar="FOLDER")]


@dataclass(frozen=True)
class Edits:
    subject: Annotated[str | None, typer.Option(help="The subject, or a push's title.")] = None
    text: Annotated[Path | None, typer.Option(metavar="FILE", help="Text, or a push's body.")] = (
        None
    )
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="The HTML part.")] = None

    async def apply(self, pool: "Pool", key: str, locale: str) -> tuple[Content, int]:
        """The current version with the given parts replaced, and its number."""
        from sendonce import templates

        try:
            current = await templates.get(pool, key, locale)
            base, version = current.content, current.version
        except NotFound:
            if self == Edits():
                raise
            base, version = Content("", ""), 0
        subject = base.subject if self.subject is None else self.subject
        text = _read(self.text) if self.text else base.text
        return Content(subject, text, _read(self.html) if self.html else base.html), version


def _read(file: Path) -> str:
    with opened(file) as stream:
        try:
            return stream.read().decode("utf-8-sig")
        except UnicodeError:
            raise Invalid(f"{file}: not UTF-8 text; save it as UTF-8") from None


def _with_templates(config: Path | None, work: Callable[["Pool", "Settings"], Awaitable[T]]) -> T:
    from sendonce import templates
    from sendonce.ledger import Ledger

    async def run(ledger: Ledger) -> T:
        await templates.install_shipped(ledger.pool)  # `serve` may not have run yet.
        return await work(ledger.pool, ledger.settings)

    return with_ledger(config, run)


def _shown(version: "Template | Deletion") -> "TemplateVersion":
    from sendonce.templates.views import TemplateVersion

    return TemplateVersion.of(version)


def _print_versions(versions: "Sequence[Template | Deletion]", as_json: bool, empty: str) -> None:
    items = [_shown(version) for version in versions]
    if as_json:
        output.print_json(items)
        return
    rows = [
        (
            *(item.key, item.locale, item.version, item.author, item.created_at),
            "(deleted)" if item.text is None else item.subject,
        )
        for item in items
    ]
    headings = ("key", "locale", "version", "author", "published", "subject")
    output.print_table(headings, rows, empty=empty)


def _print_content(content: Content, html: bool) -> None:
    plain = f"{content.subject}\n\n{content.text}".strip()
    output.print_text((content.html or "") if html else plain)


def _print_current(template: "Template", as_json: bool) -> None:
    said = f"{template.key} in {template.locale} is at version {template.version}."
    output.report(_shown(template), as_json, said)


ShowHtml = Annotated[bool, typer.Option("--show-html", help="Print the HTML part instead.")]


@app.command("list")
def current(as_json: Json = False, config: Config = None) -> None:
    """List those in force."""
    from sendonce import templates

    found = _with_templates(config, lambda pool, _: templates.current(pool))
    _print_versions(found, as_json, "There are no templates.")


@app.command()
def show(
    key: Key,
    locale: Locale,
    version: Annotated[int | None, typer.Option(help="Default: the current one.")] = None,
    show_html: ShowHtml = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Print one's source."""
    from sendonce import templates

    template = _with_templates(config, lambda pool, _: templates.get(pool, key, locale, version))
    if as_json:
        output.print_json(_shown(template))
    else:
        _print_content(template.content, show_html)


@app.command()
def history(key: Key, locale: Locale, as_json: Json = False, config: Config = None) -> None:
    """List one's versions, newest first."""
    from sendonce import templates

    found = _with_templates(config, lambda pool, _: templates.history(pool, key, locale))
    _print_versions(found, as_json, "It has no versions.")


@app.command()
@searching.takes(edits=Edits)
def preview(
    key: Key,
    locale: Locale,
    edits: Edits,
    event: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The event to render it on. Default: a sample."),
    ] = None,
    show_html: ShowHtml = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Render one, with any edits, and publish nothing."""
    from sendonce import templates
    from sendonce.ledger.support.notifications import Text

    async def work(pool: "Pool", settings: "Settings") -> templates.Preview:
        draft, _ = await edits.apply(pool, key, locale)
        fields = _fields_of(event, settings) if event else None
        return await templates.preview(pool, settings, key, locale, draft, fields=fields)

    tried = _with_templates(config, work)
    if as_json:
        content = Text.of(tried.content) if tried.content else None
        output.print_json({"content": content, "errors": tried.errors, "warnings": tried.warnings})
    else:
        if tried.content:
            _print_content(tried.content, show_html)
        for level, problems in {"warning": tried.warnings, "error": tried.errors}.items():
            for problem in problems:
                typer.echo(f"sendonce: {level}: {output.cell(problem)}", err=True)
    if tried.errors:
        raise typer.Exit(1)


def _fields_of(file: Path, settings: "Settings") -> dict[str, Any]:
    from sendonce import normalise

    with opened(file) as stream:
        record = next(normalise.from_file(stream, str(file)), None)
    if not record:
        raise Invalid(f"{file}: it holds no event")
    event = normalise.read(record, settings.routes, datetime.now(UTC))
    if isinstance(event, Unusable):
        raise Invalid(f"{record.position}: {event.reason}")
    return event.details.fields


@app.command()
@searching.takes(edits=Edits)
def publish(
    key: Key, locale: Locale, edits: Edits, as_json: Json = False, config: Config = None
) -> None:
    """Check and publish a new version. The parts left out stay as they are."""
    from sendonce import templates

    if edits == Edits():
        raise typer.BadParameter("give --subject, --text or --html")

    async def work(pool: "Pool", settings: "Settings") -> "Template":
        draft, base = await edits.apply(pool, key, locale)
        return await templates.publish(
            pool, settings, key, locale, draft, actor=output.actor(), base_version=base
        )

    _print_current(_with_templates(config, work), as_json)


@app.command()
def rollback(
    key: Key,
    locale: Locale,
    version: Annotated[int, typer.Argument(metavar="VERSION")],
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Publish an earlier version anew."""
    from sendonce import templates

    work = partial(templates.rollback, key=key, locale=locale, version=version)
    _print_current(_with_templates(config, partial(work, actor=output.actor())), as_json)


@app.command()
def delete(
    key: Key, locale: Locale, yes: output.Yes = False, as_json: Json = False, config: Config = None
) -> None:
    """Stop using one. `rollback` brings it back."""
    from sendonce import templates

    async def work(pool: "Pool", settings: "Settings") -> "Template | Deletion":
        version = (await templates.get(pool, key, locale)).version
        output.confirm(f"Delete {key} in {locale}, so that its messages are not made?", yes)
        await templates.delete(
            pool, settings, key, locale, actor=output.actor(), base_version=version
        )
        return (await templates.history(pool, key, locale))[0]

    output.report(_shown(_with_templates(config, work)), as_json, f"{key} in {locale} is deleted.")


@app.command()
def export(folder: Folder, as_json: Json = False, config: Config = None) -> None:
    """Write all as LOCALE/KEY.subject, .txt and .html."""
    from sendonce import templates

    written = _with_templates(config, lambda pool, _: templates.export_folder(pool, folder))
    said = f"Wrote {output.counted(len(written), 'template')} to {folder}."
    output.report([_shown(each) for each in written], as_json, said)


@app.command("import")
def import_(folder: Folder, as_json: Json = False, config: Config = None) -> None:
    """Publish what has changed in an exported folder: all of it, or none."""
    from sendonce import templates

    work = partial(templates.import_folder, path=folder, actor=output.actor())
    _print_versions(_with_templates(config, work), as_json, "Nothing has changed.")
