"""The first page: how sending has gone, what waits, and what needs a person."""

from bisect import bisect_right
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Response

from sendonce.ledger import counts
from sendonce.ledger.providers import pauses
from sendonce.ledger.support import overview
from sendonce.model import Status
from sendonce.web.auth import Role
from sendonce.web.console import chart, words
from sendonce.web.console.visits import Admin, SignedIn
from sendonce.web.problems import Forbidden

router = APIRouter(prefix="/admin")

_DRAWN = {
    "delivered": (Status.DELIVERED,),
    "sent": (Status.SENT,),
    "failed or bounced": (Status.FAILED, Status.BOUNCED),
}


@router.get("")
async def home(visit: SignedIn, period: Literal["24h", "7d", "30d"] = "24h") -> Response:
    if not visit.may(Role.SUPPORT):
        if visit.links:
            return visit.go(visit.links[0].href)
        raise Forbidden(f"The console needs the role {Role.SUPPORT} or {Role.TEMPLATE_EDITOR}.")
    starts = _starts(period, visit.zone)
    report = await counts.report(visit.ledger, since=starts[0])
    return visit.page(
        "overview.html",
        period=period,
        since=starts[0].astimezone(visit.zone).strftime("%Y-%m-%dT%H:%M"),
        report=report,
        chart=chart.draw(_columns(report, starts, visit.zone, hourly=period == "24h")),
        now=await overview.now(visit.ledger),
    )


@router.post("/providers/{name}/pause")
async def pause(visit: Admin, name: str) -> Response:
    await pauses.hold(visit.ledger, name, actor=visit.actor)
    return visit.go("/admin", f"{words.PROVIDERS[name]} is paused until someone resumes it.")


@router.post("/providers/{name}/resume")
async def resume(visit: Admin, name: str) -> Response:
    await pauses.release(visit.ledger, name, actor=visit.actor)
    return visit.go("/admin", f"{words.PROVIDERS[name]} is resumed.")


def _starts(period: str, zone: ZoneInfo) -> list[datetime]:
    """Where each bar begins: at the ledger's hours, or at the reader's midnights."""
    if period == "24h":
        last, step = datetime.now(UTC), timedelta(hours=1)
    else:
        last, step = datetime.now(zone).replace(hour=0), timedelta(days=1)
    last = last.replace(minute=0, second=0, microsecond=0)
    return [last - step * back for back in reversed(range(int(period[:-1])))]


def _columns(
    report: counts.Report, starts: list[datetime], zone: ZoneInfo, *, hourly: bool
) -> list[chart.Column]:
    tallies: list[Counter[Status]] = [Counter() for _ in starts]
    for item in report.items:
        tallies[max(bisect_right(starts, item.start) - 1, 0)][item.status] += item.count
    columns = []
    for start, tally in zip(starts, tallies, strict=True):
        label = start.astimezone(zone).strftime("%H:%M" if hourly else "%-d %b")
        sums = {name: sum(tally[each] for each in statuses) for name, statuses in _DRAWN.items()}
        title = ", ".join(f"{count:,} {name}" for name, count in sums.items())
        stack = [(words.STATUSES[_DRAWN[name][0]].tone, count) for name, count in sums.items()]
        columns.append(chart.Column(label, f"{label}: {title}", stack))
    return columns
