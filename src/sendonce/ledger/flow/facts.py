"""The fact keys. The insert that loses sends nothing."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sendonce import db
from sendonce.model import Fact


class Bid(NamedTuple):
    fact: Fact
    event: int | None
    """None for a fact that another system has told."""
    first_seen: datetime | None = None


class Holder(NamedTuple):
    """Who has a fact's key. Without a payload, its data is purged, erased or was never here."""

    first_seen: datetime
    event: int | None
    payload: bytes | None


async def take(connection: db.Connection, bids: Sequence[Bid]) -> set[Bid]:
    """Insert the keys, and return the bids that won. Of two equal ones, the earlier wins."""
    # Sorted, so that overlapping batches wait for each other in one direction.
    won = await _insert(connection, sorted(bids, key=lambda bid: bid.fact[:2]), first=True)
    # The first statement has waited for every rival, so the second sees who came first.
    rest = [bid for bid in bids if bid.fact.per and bid not in won]
    return won | await _insert(connection, sorted(rest, key=lambda bid: bid.fact), first=False)


async def _insert(connection: db.Connection, bids: Sequence[Bid], *, first: bool) -> set[Bid]:
    if not bids:
        return set()
    rows = await connection.fetch(
        """INSERT INTO sends (order_id, kind, slot, per, event, first_seen)
           SELECT order_id, kind, CASE WHEN $6 THEN '' ELSE per END, per, event, coalesce(at, now())
           FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[], $5::timestamptz[])
               AS bid (order_id, kind, per, event, at)
           WHERE $6 OR (SELECT s.per NOT IN ('', bid.per) FROM sends s
                        WHERE (s.order_id, s.kind, s.slot) = (bid.order_id, bid.kind, ''))
           ON CONFLICT (order_id, kind, slot) DO NOTHING
           RETURNING order_id, kind, per, event""",
        *db.columns((*bid.fact, bid.event, bid.first_seen) for bid in bids),
        first,
    )
    earliest = {(*bid.fact, bid.event): bid for bid in reversed(bids)}
    return {earliest[tuple(row)] for row in rows}


async def holders(connection: db.Connection, facts: Sequence[Fact]) -> dict[Fact, Holder]:
    """The key that each of these facts loses to, if any."""
    if not facts:
        return {}
    rows = await connection.fetch(
        """SELECT fact.*, s.first_seen, s.event,
                  (SELECT payload FROM processed_events WHERE id = s.event)
           FROM unnest($1::text[], $2::text[], $3::text[]) AS fact (order_id, kind, per),
           LATERAL (SELECT * FROM sends WHERE order_id = fact.order_id AND kind = fact.kind
                    AND (fact.per = '' OR per IN ('', fact.per)) ORDER BY slot LIMIT 1) s""",
        *db.columns(set(facts)),
    )
    return {Fact(*row[:3]): Holder(*row[3:]) for row in rows}
