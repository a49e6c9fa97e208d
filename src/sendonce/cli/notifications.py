"""`sendonce notifications`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sendonce.cli import output, searching
from sendonce.cli.groups import group
from sendonce.cli.output import Json
from sendonce.cli.running import Config, with_ledger
from sendonce.cli.searching import EventType, OnChannel, OrderId, Since, Until, UserId
from sendonce.model import Channel, Conflict, Status

if TYPE_CHECKING:
    from sendonce.ledger import Ledger
    from sendonce.ledger.asking import Paging
    from sendonce.ledger.support.log import Filter, Notification

app = group("Find messages, and retry, abandon or repeat them.")

Id = Annotated[int, typer.Argument(metavar="ID")]


def _filter(
    order_id: OrderId = None,
    user_id: UserId = None,
    contact: Annotated[str | None, typer.Option(help="An email address or a push token.")] = None,
    status: Annotated[
        Status | None, typer.Option(case_sensitive=False, help="Such as FAILED or IN_DOUBT.")
    ] = None,
    channel: OnChannel = None,
    event_type: EventType = None,
    since: Since = None,
    until: Until = None,
) -> "Filter":
    given = dict(locals())
    from sendonce.ledger.support.log import Filter

    return Filter(**given)


@app.command("list")
@searching.takes(where=_filter, paging=searching.paging)
def search(where: "Filter", paging: "Paging", as_json: Json = False, config: Config = None) -> None:
    """List those that match, newest first."""
    from sendonce.ledger.support import log

    searching.print_page(
        with_ledger(config, lambda ledger: log.search(ledger, where, paging)),
        as_json,
        "id created order event channel contact status reason",
        lambda n: (
            *(n.id, n.created_at, n.order_id, n.event_type),
            *(n.channel, n.contact, n.status, n.last_error),
        ),
    )


@app.command()
def show(id: Id, as_json: Json = False, config: Config = None) -> None:
    """Show one, with its text and all that has happened to it."""
    from sendonce.ledger.support import notifications

    item = with_ledger(config, lambda ledger: notifications.get(ledger, id))
    if as_json:
        output.print_json(item)
        return
    output.print_struct(item, without=("content", "attempts", "receipts", "audit"))
    history = [
        *(
            (
                a.attempted_at,
                f"attempt {a.attempt_number}",
                a.provider,
                a.result,
                a.response_snippet,
            )
            for a in item.attempts
        ),
        *((r.at, "receipt", r.provider, r.kind, r.reason) for r in item.receipts),
        *((change.at, "operator", change.actor, change.action, None) for change in item.audit),
    ]
    typer.echo()
    headings = ("time", "what", "who", "result", "reason")
    output.print_table(headings, sorted(history, key=lambda row: row[0]), empty="Not tried yet.")
    output.print_text(f"\n{item.content.subject}\n\n{item.content.text}")


@app.command()
def retry(
    id: Id,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Even if it is in doubt, and so may arrive twice.")
    ] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Queue a failed one again."""
    from sendonce.ledger.support import actions, notifications

    async def work(ledger: "Ledger") -> "Notification":
        try:
            return await actions.retry(ledger, id, actor=output.actor(), confirm=confirm)
        except Conflict as refusal:
            if (await notifications.get(ledger, id)).status is Status.IN_DOUBT:
                raise Conflict(f"{refusal} Pass --confirm for that.") from None
            raise

    retried = with_ledger(config, work)
    held = retried.status is Status.IN_DOUBT
    state = f"in doubt. {retried.last_error}" if held else "queued again."
    output.report(retried, as_json, f"Notification {id} is {state}")


@app.command()
def abandon(id: Id, as_json: Json = False, config: Config = None) -> None:
    """Give up on a queued, failed or doubtful one."""
    from sendonce.ledger.support import actions, notifications

    async def work(ledger: "Ledger") -> "Notification":
        await actions.abandon(ledger, id, actor=output.actor())
        return await notifications.get(ledger, id)

    output.report(with_ledger(config, work), as_json, f"Notification {id} is abandoned.")


@app.command()
def send_again(id: Id, as_json: Json = False, config: Config = None) -> None:
    """Send a deliberate copy of a finished one."""
    from sendonce.ledger.support import actions

    copy = with_ledger(config, lambda ledger: actions.send_again(ledger, id, actor=output.actor()))
    output.report(copy, as_json, f"The copy is queued as notification {copy.id}.")


@app.command()
@searching.takes(where=_filter, bulk=searching.Bulk)
def retry_all(where: "Filter", bulk: searching.Bulk, config: Config = None) -> None:
    """Retry the failed ones that match."""
    from sendonce.ledger.support import actions

    with_ledger(config, partial(bulk.run, "Retry", "notification", actions.retry_all, where))


@app.command()
@searching.takes(where=_filter, bulk=searching.Bulk)
def abandon_all(where: "Filter", bulk: searching.Bulk, config: Config = None) -> None:
    """Abandon those that match. It needs --status."""
    from sendonce.ledger.support import actions

    with_ledger(config, partial(bulk.run, "Abandon", "notification", actions.abandon_all, where))


@app.command()
def counts(
    since: Since = None,
    until: Until = None,
    step: Annotated[
        Literal["hour", "day"], typer.Option(help="A row for each hour or day.")
    ] = "hour",
    channel: OnChannel = None,
    event_type: EventType = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Count by status, channel and time. Default: the last 24 hours."""
    from sendonce.ledger.counts import Step, report

    period = partial(report, since=since, until=until, step=Step(step))
    found = with_ledger(config, partial(period, channel=channel, event_type=event_type))
    if as_json:
        output.print_json(found)
        return
    statuses = [status for status in Status if status in found.by_status]
    rows: dict[tuple[object, Channel], dict[Status, int]] = {}
    for item in found.items:
        rows.setdefault((item.start, item.channel), {})[item.status] = item.count
    table = [(*key, *(row.get(status, 0) for status in statuses)) for key, row in rows.items()]
    if table:
        table.append(("total", None, *(found.by_status[status] for status in statuses)))
    output.print_table((step, "channel", *statuses), table)
