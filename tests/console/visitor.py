"""A browser without the browser: cookies, forms and redirects."""

import html
import re
from typing import NamedTuple

import aiohttp
from fastapi import Request, Response

from sendonce.web import console
from sendonce.web.auth import Principal
from tests.world import ADMIN_TOKEN


class Page(NamedTuple):
    status: int
    text: str
    url: object
    headers: object

    def field(self, name):
        return html.unescape(re.search(f'name="{name}" value="([^"]*)"', self.text)[1])

    def form(self, ending):
        return html.unescape(re.search(f'action="([^"]*{ending})"', self.text)[1])

    def link(self, label):
        return html.unescape(re.search(f'href="([^"]*)"[^>]*>{label}<', self.text)[1])


class Visitor:
    def __init__(self, world):
        self._world = world
        self.http = aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True))
        self.csrf = ""

    async def ask(self, method, path, *, follow=True, **options):
        url = self._world.url + path if path.startswith("/") else path
        async with self.http.request(method, url, allow_redirects=follow, **options) as reply:
            return Page(reply.status, await reply.text(), reply.url, reply.headers)

    async def get(self, path, **options):
        return await self.ask("GET", path, **options)

    async def post(self, path, *, follow=True, **form):
        return await self.ask("POST", path, follow=follow, data={"csrf": self.csrf, **form})

    async def offer_token(self, token=ADMIN_TOKEN, **more):
        self.csrf = (await self.get("/admin/sign-in")).field("csrf")
        return await self.post("/admin/sign-in", token=token, **more)

    async def with_token(self):
        self.csrf = (await self.offer_token()).field("csrf")
        return self

    async def with_roles(self, service, *roles, name="someone"):
        response = Response()
        scope = {"type": "http", "app": service.app, "headers": [], "path": "/"}
        console.sign_in(response, Request(scope), Principal(name, frozenset(roles)))
        cookie, _, value = response.headers["set-cookie"].partition(";")[0].partition("=")
        self.http.cookie_jar.update_cookies({cookie: value})
        self.csrf = (await self.get("/admin")).field("csrf")
        return self
