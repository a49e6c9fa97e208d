"""Who gets in, and what a page can be made to do."""

import base64
import re
import time

import pytest

from sendonce.demo.standins import Fault
from sendonce.model import Stage
from sendonce.web import console
from sendonce.web.auth import Role
from sendonce.web.console import cookies
from tests.world import ADMIN_TOKEN, event

WEB = [Stage.WEB]
OPEN = {"/admin/sign-in", "/admin/sign-in/start", "/admin/sign-in/callback"}
SAMPLES = {"id": "1", "key": "layout", "locale": "en", "name": "fcm", "action": "retry"}
HOSTILE = '"><img src=x onerror=alert(1)></textarea><script>alert(1)</script>'


def routes(service):
    found = [
        (method.upper(), path.format(**SAMPLES))
        for path, methods in service.app.state.console.openapi()["paths"].items()
        for method in methods
        if path not in OPEN
    ]
    assert len(found) > 25
    return found


def role_for(path):
    if path.startswith("/admin/templates"):
        return Role.TEMPLATE_EDITOR
    return Role.ADMIN if re.search("audit|providers|record", path) else Role.SUPPORT


async def test_every_route_needs_a_session_and_its_role(world, visitor):
    service = await world.start(WEB)
    stranger = visitor()
    people = {role: await visitor().with_roles(service, role) for role in Role}

    for method, path in routes(service):
        page = await stranger.ask(method, path, follow=False)
        assert (page.status, page.headers["Location"][:14]) == (303, "/admin/sign-in"), path
        if path == "/admin/sign-out":
            continue
        for role, person in people.items():
            page = await person.ask(method, path, follow=False, data={"csrf": person.csrf})
            if (path, role) == ("/admin", Role.TEMPLATE_EDITOR):
                assert page.headers["Location"] == "/admin/templates"
            else:
                assert (page.status != 403) == (role in (role_for(path), Role.ADMIN)), (path, role)
            assert page.status < 500, path


async def test_every_form_needs_its_own_sessions_csrf_token(world, visitor):
    service = await world.start(WEB)
    admin, other = await visitor().with_token(), await visitor().with_token()

    for path in [path for method, path in routes(service) if method == "POST"]:
        for wrong in ("", "é", other.csrf):
            assert (await admin.post(path, csrf=wrong)).status == 403, path
    assert not await world.sql("SELECT FROM audit")


async def test_only_the_admin_token_from_our_own_form_signs_in(world, visitor):
    await world.start(WEB)
    person = visitor()

    assert (await person.offer_token("wrong")).status == 403
    assert (await person.offer_token("")).status == 403
    assert (await person.offer_token(csrf="from elsewhere")).status == 403
    assert (await person.get("/admin")).url.path == "/admin/sign-in"
    pasted = await person.offer_token(f" {ADMIN_TOKEN}\n", next="/admin/log?status=FAILED")
    assert pasted.url.path_qs == "/admin/log?status=FAILED"


async def test_signing_in_never_leads_to_another_site(world, visitor):
    await world.start(WEB)
    for target in ("//example.com/admin", "https://example.com", "/admin\r\nX: y", "/adminx"):
        page = await visitor().offer_token(next=target, follow=False)
        assert page.headers["Location"] == "/admin"


@pytest.mark.parametrize("public_url", [None, "https://notify.example.com"])
async def test_the_cookie_is_hidden_from_scripts_and_secure_behind_https(
    world, visitor, public_url
):
    await world.start(WEB, http={"public_url": public_url})

    cookie = (await visitor().get("/admin/sign-in")).headers["Set-Cookie"]

    assert {"HttpOnly", "SameSite=lax", "Path=/admin"} <= set(cookie.split("; "))
    assert ("Secure" in cookie.split("; ")) == bool(public_url)


async def test_a_session_outlives_its_process_but_not_its_time_or_token(
    world, visitor, monkeypatch
):
    async def signed_in():
        return (await admin.get("/admin")).url.path == "/admin"

    await world.start(WEB)
    admin = await visitor().with_token()
    await world.stop()
    await world.start(WEB)
    assert await signed_in()

    with monkeypatch.context() as patch:
        patch.setattr(cookies, "time", lambda: time.time() + 8 * 3600)
        assert not await signed_in()

    assert await signed_in()
    await world.start(WEB, admin_token="another-admin-token-altogether")
    assert not await signed_in()


async def test_nothing_else_that_is_sealed_passes_for_a_session(world, visitor):
    service = await world.start(WEB)
    admin = await visitor().with_token()
    [real] = [each.value for each in admin.http.cookie_jar if each.key == "sendonce_session"]
    text = service.ledger.vault.keyring.open(base64.urlsafe_b64decode(real + "=="))
    as_contact = service.ledger.vault.seal_contact(text.decode(errors="ignore"))
    as_search = await admin.post("/admin/suppressions/search", q="example.com")

    for forged in (
        base64.urlsafe_b64encode(as_contact).decode(),
        as_search.url.query["contact"],
        real[:-6],
        real[:9],
        "x",
    ):
        page = await visitor().get("/admin", headers={"Cookie": f"sendonce_session={forged}"})
        assert page.url.path == "/admin/sign-in"


async def test_hostile_text_stays_text_under_a_strict_policy(world, visitor):
    world.mailgun.fail(Fault(status=400, text=HOSTILE))
    world.contacts.add(HOSTILE, "ana@example.com")
    service = await world.start()
    console.add_link(service.app, "Inbox", "/inbox")
    await world.post(event("OrderDelivered", HOSTILE, HOSTILE, eventId=HOSTILE), {"type": HOSTILE})
    await world.post([HOSTILE])
    await world.reach(FAILED=1)
    admin = await visitor().with_roles(service, Role.ADMIN, name="someone")
    template = "/admin/templates/order.paid.email/en"
    draft = {"subject": HOSTILE, "text": HOSTILE, "html": HOSTILE, "base_version": 1}

    pages = [
        await admin.post("/admin/log/search", q=HOSTILE),
        await admin.post("/admin/log/search", q=f"{HOSTILE}?"),
        await admin.get("/admin/log", params={"userId": HOSTILE}),
        await admin.get("/admin/log/messages/1"),
        await admin.post("/admin/log/all/retry", orderId=HOSTILE),
        await admin.get("/admin/events"),
        await admin.post("/admin/events/sendonce-3/record"),
        await admin.post("/admin/suppressions", address="bo@example.com", reason=HOSTILE),
        await admin.post(f"{template}/preview", **draft),
        await admin.post(template, **draft),
        await admin.get(f"{template}/versions"),
        await admin.get("/admin/templates"),
    ]

    for page in pages:
        assert "&lt;img src=x" in page.text, page.url
        assert not re.search(r"<img src=x|<script>|<style| style=", page.text), page.url
        policy = page.headers["Content-Security-Policy"]
        assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
        assert not re.search(r"unsafe|\*|http", policy)
    assert re.search(r'href="&#x2f;inbox".*Inbox</a>', pages[0].text)
    for frame in (
        await admin.get("/admin/log/messages/1/html"),
        await admin.post(f"{template}/frame", **draft),
    ):
        assert frame.headers["Content-Security-Policy"].startswith("sandbox; default-src 'none';")
