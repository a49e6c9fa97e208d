"""`sendonce demo`: the real service, wired to the playground."""

import signal
from typing import TYPE_CHECKING, Annotated

import typer

from sendonce.cli.running import plain_errors

if TYPE_CHECKING:
    from sendonce.demo.playground import Servers
    from sendonce.demo.standins import Outside
    from sendonce.demo.story import Played

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_NEXT_STEPS = """
For real services, save these as sendonce.toml and run `sendonce serve --config sendonce.toml`:

  database_url = "postgresql://app@db/sendonce"
  encryption_keys = ["<openssl rand -base64 32>"]
  kafka.bootstrap_servers = "kafka:9092"
  contacts.url = "http://customer-bff"
  email.sender = "Shop <orders@mg.example.com>"
  mailgun = { domain = "mg.example.com", api_key = "<key>", webhook_signing_key = "<key>" }
  fcm.credentials_file = "service-account.json"\
"""


def demo(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: 8090, or any that is free.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Play the orders, then exit.")] = False,
    _config: Annotated[str | None, typer.Option("--config", hidden=True)] = None,
) -> None:
    """Play sample orders through the whole service, locally.

    It reads none of your settings, reaches no real provider and leaves nothing behind.
    """
    typer.echo("Starting PostgreSQL, Kafka, and stand-ins for Mailgun, FCM and a contact service.")
    for number in _SIGNALS:
        signal.signal(number, signal.default_int_handler)

    import uvloop

    from sendonce.demo import playground
    from sendonce.telemetry import logs

    logs.configure("warning")
    with plain_errors():
        chosen = playground.choose_port(0 if once and port is None else port)
        with playground.servers() as servers:
            try:
                uvloop.run(_run(servers, chosen, once))
            finally:
                # An impatient second Ctrl-C must not cut the clearing up short.
                for number in _SIGNALS:
                    signal.signal(number, signal.SIG_IGN)


async def _run(servers: "Servers", port: int, once: bool) -> None:
    import asyncio
    from contextlib import suppress

    from sendonce import service
    from sendonce.demo import playground, story

    service.cancel_on_signal(_SIGNALS)
    with suppress(asyncio.CancelledError):
        async with (
            playground.surround(servers, port) as around,
            service.running(around.settings) as running,
        ):
            around.outside.mailgun.webhooks.url = f"{running.url}/webhooks/email-events"
            async for scene in story.play(around, running.ledger):
                _tell(scene)
            _count(around.outside)
            typer.echo(_NEXT_STEPS)
            if not once:
                await asyncio.Future()


def _tell(scene: "Played") -> None:
    lines = [
        (item.order_id, "sent", "green", f"{item.channel.lower()} to {item.user_id}: {got.subject}")
        for item, got in scene.arrived
    ]
    for held in scene.held:
        item = held.notification
        what = f"{item.channel.lower()} to {item.user_id}" if item else "held back"
        lines.append((held.order_id or "", held.state, "yellow", f"{what}: {held.reason}"))
    typer.secho(f"\n{scene.caption}", bold=True)
    for order_id, state, colour, text in sorted(lines):
        typer.echo(f"  {order_id}  {typer.style(f'{state:9}', colour)}  {text}")


def _count(outside: "Outside") -> None:
    emails, pushes = outside.mailgun, outside.fcm
    repeats = emails.count - len(emails.copies) + pushes.count - len(pushes.copies)
    typer.secho(
        f"\nThe providers took {emails.count} emails and {pushes.count} pushes, "
        f"with {repeats} repeats among them.",
        bold=True,
    )
