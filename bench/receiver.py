"""The stand-ins in a process of their own, which answers a question a line until its pipe ends."""

import asyncio
import gc
import sys
from pathlib import Path
from typing import Any

import msgspec
import uvloop

from bench import job
from sendonce import service
from sendonce.demo.standins import Outside, Taken


class Tally(msgspec.Struct):
    emails: int
    pushes: int
    repeated_emails: int
    repeated_pushes: int
    last_at: float
    """When the latest message came, as `time.time()`."""
    smtp_connections: int

    @property
    def messages(self) -> int:
        """Not counting repeats."""
        return self.emails + self.pushes - self.repeated_emails - self.repeated_pushes


class Receiver:
    def __init__(self, outside: Outside, latency: float) -> None:
        self._outside = outside
        self._last_at = 0.0
        self._arrivals: list[tuple[str, float]] | None = None
        for provider in (outside.mailgun, outside.smtp, outside.fcm):
            provider.latency, provider.on_take = latency, self._note
        outside.mailgun.delivers = False
        outside.contacts.knows_everyone = True
        for number in range(job.USERS):
            outside.contacts.add(job.user_id(number), *job.contact(number))

    def settings(self, email: str) -> dict[str, Any]:
        return self._outside.settings(email=[email])

    def tally(self) -> Tally:
        mailgun, smtp, fcm = self._outside.mailgun, self._outside.smtp, self._outside.fcm
        emails = mailgun.count + smtp.count
        repeats = (emails - len(mailgun.copies) - len(smtp.copies), fcm.count - len(fcm.copies))
        return Tally(emails, fcm.count, *repeats, self._last_at, smtp.connection_count)

    def arrivals(self) -> list[tuple[str, float]]:
        """Each message's address and time since this was last asked. Asking starts the record."""
        arrivals, self._arrivals = self._arrivals, []
        return arrivals or []

    def _note(self, message: Taken) -> None:
        self._last_at = message.at
        if self._arrivals is not None:
            self._arrivals.append((message.to, message.at))


async def _serve(folder: Path, latency: float) -> None:
    service.tune_process()
    gc.disable()  # Nearly all that it allocates is kept, and a collection would stall the clients.
    async with Outside(folder, keep=False) as outside:
        receiver = Receiver(outside, latency)
        while line := await asyncio.to_thread(sys.stdin.readline):
            question, *arguments = line.split()
            print(msgspec.json.encode(getattr(receiver, question)(*arguments)).decode(), flush=True)


if __name__ == "__main__":
    uvloop.run(_serve(Path(sys.argv[1]), float(sys.argv[2])))
