"""How long each search and each of the console's pages takes."""

import random
import re
import time
from datetime import timedelta
from statistics import median
from urllib.parse import quote

from bench import job
from bench.contenders import Sendonce
from bench.report import Row, percentile
from bench.rig import Rig
from sendonce.model import Channel, Status

_LOG = "/api/v1/notifications"
_PATHS = [
    _LOG,
    f"{_LOG}?page=199",
    f"{_LOG}?userId={{user}}",
    f"{_LOG}?orderId={{order}}",
    f"{_LOG}?contact={{email}}",
    f"{_LOG}?status={{status}}",
    f"{_LOG}?channel={{channel}}",
    f"{_LOG}?eventType={{type}}",
    f"{_LOG}?from={{since}}&to={{until}}",
    f"{_LOG}?userId={{user}}&status={{status}}",
    f"{_LOG}?status={{status}}&channel={{channel}}&eventType={{type}}",
    f"{_LOG}?status={{status}}&eventType={{type}}&to={{until}}",
    f"{_LOG}/{{id}}",
    "/api/v1/events",
    "/api/v1/events?orderId={order}",
    "/api/v1/events?userId={user}",
    "/api/v1/events?outcome=rejected",
    "/api/v1/orders/{order}/timeline",
    "/api/v1/users/{user}/inbox",
    "/api/v1/overview",
    "/api/v1/counts?step=day&from={since}",
    "/admin",
    "/admin?period=30d",
    "/admin/log",
    "/admin/log?userId={user}",
    "/admin/log?status={status}",
    "/admin/log/order?id={order}",
    "/admin/log/messages/{id}",
    "/admin/events",
    "/admin/templates",
    "/admin/templates/order.paid.email/en",
    "/admin/templates/order.paid.email/en/versions",
    "/admin/suppressions",
    "/admin/audit",
]


async def time_pages(service: Sendonce, requests: int) -> list[Row]:
    """Each request has values of its own, so that it finds few of its rows in a cache."""
    rig, [url], rows = service.rig, service.urls, []
    await _sign_in(rig, url)
    for path in _PATHS:
        times = []
        for _ in range(requests):
            target = url + path.format_map(await _values(rig))
            began = time.perf_counter()
            async with rig.http.get(target, allow_redirects=False) as reply:
                await reply.read()
            times.append(1000 * (time.perf_counter() - began))
            if reply.status != 200:
                raise RuntimeError(f"{target} answered {reply.status}.")
        rows.append({"GET": path, "p50 ms": median(times), "p95 ms": percentile(times, 0.95)})
    return rows


async def _sign_in(rig: Rig, url: str) -> None:
    async with rig.http.get(f"{url}/admin/sign-in") as door:
        [csrf] = re.findall(r'name="csrf" value="([^"]+)"', await door.text())
    form = {"csrf": csrf, "token": rig.settings["admin_token"]}
    async with rig.http.post(door.url, data=form, allow_redirects=False):
        pass


async def _values(rig: Rig) -> dict[str, object]:
    [(id, order, user, at)] = await rig.pool.fetch(
        """SELECT id, order_id, user_id, received_at FROM messages
           WHERE id >= (SELECT (max(id) * random())::bigint FROM messages) ORDER BY id LIMIT 1"""
    )
    return {
        "id": id,
        "order": order,
        "user": user,
        "email": job.contact(random.randrange(job.USERS))[0],
        "status": random.choice(list(Status)),
        "channel": random.choice(list(Channel)),
        "type": random.choice(list(job.TYPES)),
        "since": quote((at - timedelta(days=7)).isoformat()),
        "until": quote(at.isoformat()),
    }
