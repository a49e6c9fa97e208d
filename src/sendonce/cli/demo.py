"""`sendonce demo`: the real service, wired to the playground."""

import signal
from typing import TYPE_CHECKING, Annotated

import typer

from sendonce.cli.running import UnreadConfig, plain_errors

if TYPE_CHECKING:
    from sendonce.demo.standins import Outside
    from sendonce.demo.story import Played

_NEXT_STEPS = """
For real services, save these as sendonce.toml and run `sendonce serve --config sendonce.toml`:

  database_url = "postgresql://app@db/sendonce"
  encryption_keys = ["<openssl rand -base64 32>"]
  admin_token = "<openssl rand -hex 32>"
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
    _config: UnreadConfig = None,
) -> None:
    """Play sample orders through the whole service, locally.

    It reads none of your settings, reaches no real provider and leaves nothing behind.
    """
    typer.echo("Starting PostgreSQL, Kafka, and stand-ins for Mailgun, FCM and a contact service.")

    import asyncio

    import uvloop

    from sendonce.demo.playground import choose_port
    from sendonce.embedded import binaries
    from sendonce.telemetry import logs

    logs.configure("warning")
    with plain_errors():
        chosen = choose_port(0 if once and port is None else port)
        binaries.find(None)  # It may download, so here, while Ctrl-C still acts at once.
        try:
            uvloop.run(_run(chosen, once))
        except asyncio.CancelledError:
            raise typer.Exit(130 if once else 0) from None


async def _run(port: int, once: bool) -> None:
    import asyncio

    from sendonce import service
    from sendonce.cli import inbox
    from sendonce.demo import playground, story

    service.cancel_on_signal((signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
    async with playground.set_up(port) as around, service.running(around.settings) as running:
        around.outside.mailgun.webhooks.url = f"{running.url}/webhooks/email-events"
        async for scene in story.play(around, running.ledger):
            _tell(scene)
        _count(around.outside)
        typer.echo(_NEXT_STEPS)
        if not once:
            link = running.url + inbox.install(running.app, around)
            typer.echo("\nThis link signs you in to the inbox and the console. Ctrl-C ends it.\n")
            typer.secho(f"  {link}\n", bold=True)
            await asyncio.Future()


def _tell(scene: "Played") -> None:
    typer.secho(f"\n{scene.caption}", bold=True)
    for each in scene.arrived:
        _line("sent", "green", f"{each.channel.lower()} to {each.message.to}", each.message.subject)
    for held in scene.held:
        item = held.notification
        what = f"{item.channel.lower()} to {item.contact}" if item else f"held back {held.order_id}"
        _line(held.state.lower().replace("_", " "), "yellow", what, held.reason)


def _line(state: str, colour: str, what: str, detail: str | None) -> None:
    typer.echo(f"  {typer.style(f'{state:9}', colour)}  {what:26}  {detail}")


def _count(outside: "Outside") -> None:
    emails, pushes = outside.mailgun, outside.fcm
    repeats = emails.count - len(emails.copies) + pushes.count - len(pushes.copies)
    typer.secho(
        f"\nThe providers took {emails.count} emails and {pushes.count} pushes, "
        f"with {repeats} repeats among them.",
        bold=True,
    )
