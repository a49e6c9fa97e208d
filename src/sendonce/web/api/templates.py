"""Templates: their versions, a preview and a test send."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from msgspec import Meta, Struct

from sendonce import templates
from sendonce.ledger.asking import View
from sendonce.ledger.support.notifications import Text
from sendonce.model import Content
from sendonce.rehearsal import Rehearsal
from sendonce.templates.views import TemplateVersion
from sendonce.web.api import wire
from sendonce.web.api.document import described
from sendonce.web.auth import Editor
from sendonce.web.context import Ctx

router = APIRouter(prefix="/api/v1/templates", tags=["templates"])

Key = Annotated[str, Path(examples=["order.shipped.email"])]
Locale = Annotated[str, Path(examples=["en"])]
BaseVersion = Annotated[int, Meta(description="The one that you edited: 409 if it has changed.")]


class Draft(Struct, rename="camel", kw_only=True):
    """A push has `subject` as its title and `text` as its body."""

    subject: str = ""
    text: str = ""
    html: str | None = None

    def content(self) -> Content:
        return Content(self.subject, self.text, self.html)


class Edit(Draft, kw_only=True):
    base_version: BaseVersion | None = None


class TestSend(Draft, kw_only=True):
    to: Annotated[str, Meta(description="An email address, or for a push a device's token.")]


class Rollback(Struct, rename="camel"):
    version: int
    base_version: BaseVersion | None = None


class Preview(View):
    """An error stops publishing. A warning names what the sample event lacks."""

    content: Text | None
    errors: list[templates.Problem]
    warnings: list[templates.Problem]


# So that what GET gave can be edited and sent back.
_READ_ONLY = ("key", "locale", "version", "author", "createdAt")


@router.get("", **described(list[TemplateVersion]))
async def list_templates(context: Ctx, _: Editor) -> Response:
    current = await templates.current(context.ledger.pool)
    return wire.reply([TemplateVersion.of(each) for each in current])


@router.get("/{key}/{locale}", **described(TemplateVersion))
async def get_template(key: Key, locale: Locale, context: Ctx, _: Editor) -> Response:
    return wire.reply(TemplateVersion.of(await templates.get(context.ledger.pool, key, locale)))


@router.put("/{key}/{locale}", **described(TemplateVersion, body=Edit, errors=[409, 422]))
async def publish_template(
    key: Key, locale: Locale, request: Request, context: Ctx, caller: Editor
) -> Response:
    edit, ledger = await wire.body(request, Edit, ignore=_READ_ONLY), context.ledger
    published = await templates.publish(
        *(ledger.pool, ledger.settings, key, locale, edit.content()),
        actor=caller.name,
        base_version=edit.base_version,
    )
    return wire.reply(TemplateVersion.of(published))


@router.delete("/{key}/{locale}", **described(errors=[409]))
async def delete_template(key: Key, locale: Locale, context: Ctx, caller: Editor) -> None:
    """Its versions stay, and a rollback brings it back."""
    ledger = context.ledger
    await templates.delete(ledger.pool, ledger.settings, key, locale, actor=caller.name)


@router.get("/{key}/{locale}/versions", **described(list[TemplateVersion]))
async def list_template_versions(key: Key, locale: Locale, context: Ctx, _: Editor) -> Response:
    """Newest first."""
    versions = await templates.history(context.ledger.pool, key, locale)
    return wire.reply([TemplateVersion.of(each) for each in versions])


@router.post(
    "/{key}/{locale}/rollback", **described(TemplateVersion, body=Rollback, errors=[409, 422])
)
async def roll_back_template(
    key: Key, locale: Locale, request: Request, context: Ctx, caller: Editor
) -> Response:
    """Publish an earlier version's content as a new version."""
    wanted, ledger = await wire.body(request, Rollback), context.ledger
    published = await templates.rollback(
        *(ledger.pool, ledger.settings, key, locale, wanted.version),
        actor=caller.name,
        base_version=wanted.base_version,
    )
    return wire.reply(TemplateVersion.of(published))


@router.post("/{key}/{locale}/preview", **described(Preview, body=Draft))
async def preview_template(
    key: Key, locale: Locale, request: Request, context: Ctx, _: Editor
) -> Response:
    """Render a draft on a sample event."""
    draft, ledger = await wire.body(request, Draft, ignore=_READ_ONLY), context.ledger
    shown = await templates.preview(ledger.pool, ledger.settings, key, locale, draft.content())
    content = Text.of(shown.content) if shown.content else None
    return wire.reply(Preview(content, shown.errors, shown.warnings))


@router.post("/{key}/{locale}/test-send", **described(Rehearsal, body=TestSend, errors=[409, 422]))
async def send_test(
    key: Key, locale: Locale, request: Request, context: Ctx, caller: Editor
) -> Response:
    """Send a draft's preview, in one call that is never repeated."""
    draft = await wire.body(request, TestSend, ignore=_READ_ONLY)
    return wire.reply(
        await context.test_send(key, locale, draft.content(), draft.to, actor=caller.name)
    )
