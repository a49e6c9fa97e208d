"""Stand-ins for every outside service: real sockets on loopback, real shapes, faults on demand.

    async with Outside(folder) as outside:
        settings = config.parse(outside.settings(email=("mailgun", "smtp")))
        outside.contacts.add("u-1", email="ana@example.com", push_tokens=["t-1"], locale="ru")
        outside.mailgun.fail(Fault(status=503, taken=True), to="ana@example.com", times=1)
        ...
        [email] = await outside.mailgun.wait_for(1)

Each of `mailgun`, `resend`, `smtp`, `fcm` and `contacts` is a `StandIn`, which has:

    taken, count, copies    every message taken (`Taken`); how many; how many under each id
    calls                   every call to send or to look up (`Call`), whatever became of it
    fail(fault, to=, times=), mend(), release()     set a `Fault`; clear all; end the hangs
    choose                  a function from an address to a `Fault` or None, for random faults
    latency                 seconds before every answer
    stop(), start()         refuse connections; listen again on the same port
    wait_for(n), wait_for_calls(n), on_take

`mailgun` and `resend` also have `webhooks` (set its `url`), `bounces`, `delivers`, `report()` and
`signed()`. The rest is in each class. `Outside(folder, keep=False)` is for long runs: `taken` and
`calls` stay empty, and all else works.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from sendonce.demo.standins.contacts import Contacts
from sendonce.demo.standins.fcm import Fcm
from sendonce.demo.standins.mailgun import Mailgun
from sendonce.demo.standins.resend import Resend
from sendonce.demo.standins.smtp import Smtp
from sendonce.demo.standins.standin import Call, Fault, StandIn, Taken

__all__ = ["SENDER", "SUPPORT", "Call", "Fault", "Outside", "StandIn", "Taken"]

SENDER = "Shop <orders@mg.example.com>"
SUPPORT = "support@example.com"


class Outside:
    def __init__(self, folder: Path, *, keep: bool = True) -> None:
        """The folder gets FCM's service-account file and the mail server's certificate."""
        folder.mkdir(parents=True, exist_ok=True)
        self.mailgun = Mailgun(keep=keep)
        self.resend = Resend(keep=keep)
        self.smtp = Smtp(folder, keep=keep)
        self.fcm = Fcm(folder, keep=keep)
        self.contacts = Contacts(keep=keep)
        self._all = (self.mailgun, self.resend, self.smtp, self.fcm, self.contacts)

    async def __aenter__(self) -> Self:
        for stand_in in self._all:
            await stand_in.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        for stand_in in self._all:
            await stand_in.stop()
        await self.mailgun.webhooks.close()
        await self.resend.webhooks.close()

    def settings(
        self, email: Sequence[str] = ("mailgun",), *, push: bool = True, contacts: bool = True
    ) -> dict[str, Any]:
        """The sections that lead here, for `config.parse`. They hold only JSON's types."""
        names = [*email, *["fcm"] * push, *["contacts"] * contacts]
        return {
            "email": {"sender": SENDER, "support_address": SUPPORT, "providers": list(email)},
            **{name: getattr(self, name).settings() for name in names},
        }
