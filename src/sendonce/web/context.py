"""What a request handler works with."""

from functools import partial
from typing import Annotated

from fastapi import Depends, Request

from sendonce import intake, rehearsal
from sendonce.ledger import Ledger
from sendonce.loops import GroupCommit, Loops
from sendonce.web.auth import Authenticator


class Context:
    def __init__(self, ledger: Ledger, loops: Loops) -> None:
        self.ledger = ledger
        self.loops = loops
        self.intake = GroupCommit(partial(intake.take, ledger))
        self.auth = Authenticator(ledger.settings)
        self.test_send = partial(rehearsal.send, ledger)


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


Ctx = Annotated[Context, Depends(_context)]
