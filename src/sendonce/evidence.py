"""Reading a provider's log, at a pace that it allows, into the ledger."""

from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime, timedelta

from sendonce.ledger import Ledger
from sendonce.ledger.flow import receipts
from sendonce.masking import scrub
from sendonce.model import Receipt
from sendonce.pacing import Pacer
from sendonce.providers.interface import Log, LogUnavailable
from sendonce.telemetry.logs import remind

IDS_PER_QUERY = 50
CLOCK_SKEW = timedelta(minutes=5)
_LONGEST_WAIT = timedelta(minutes=1)


class LogReader:
    def __init__(self, ledger: Ledger, provider: str, log: Log) -> None:
        self.provider = provider
        self.retention = log.retention
        self._ledger = ledger
        self._log = log
        self._pacer = Pacer(ledger, f"{provider} log", log.requests_per_second)

    async def look_up(self, message_ids: Sequence[str], since: datetime) -> set[str | None] | None:
        """Record what the log shows of these messages and return their ids. None: it failed."""
        now = datetime.now(UTC)
        since = max(since, now - self.retention) - CLOCK_SKEW
        shown: set[str | None] = set()
        async for page in self.pages(since, now + CLOCK_SKEW, message_ids):
            if page is None:
                return None
            shown.update(receipt.message_id for receipt in page)
        return shown

    async def pages(
        self, since: datetime, until: datetime, message_ids: Sequence[str] = ()
    ) -> AsyncIterator[list[Receipt] | None]:
        """Yield each page once it is recorded, and end with None if the log fails."""
        token = None
        while True:
            async for _ in self._pacer.turns(1):
                page = await self._log.read(since, until, message_ids, token)
            if isinstance(page, LogUnavailable):
                remind(f"the log of {self.provider} cannot be read", reason=scrub(page.reason))
                if page.retry_after:
                    await self._pacer.close_for(min(page.retry_after, _LONGEST_WAIT))
                yield None
                return
            await receipts.record(self._ledger, self.provider, page.receipts)
            yield page.receipts
            if not (token := page.next):
                return
