"""What a late or repeated message is checked against, and what the check decided."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from sendonce import db
from sendonce.ledger.flow.sending import LATE, Claim
from sendonce.ledger.opening import Ledger
from sendonce.model import Status
from sendonce.telemetry import metrics


class Case(Struct):
    claim: Claim
    role: str
    created_at: datetime
    doubt_age: timedelta | None
    maybe_taken_by: str | None
    """The provider of the latest call, if that may have gone after all."""
    stale_contact: bool
    superseded_by: str | None


class Decision(NamedTuple):
    claim: Claim
    status: Status = Status.QUEUED
    reason: str | None = None
    """With QUEUED: why it must wait for another review."""
    address: str | None = None
    """What a fresh look-up has confirmed."""


async def cases(ledger: Ledger, claims: Sequence[Claim]) -> list[Case]:
    superseding = [
        (kind, route.kind) for route in ledger.settings.routes.values() for kind in route.supersedes
    ]
    rows = await ledger.pool.fetch(
        """SELECT n.id, m.role, n.created_at, now() - doubt_since,
               CASE WHEN pinned_to <> '' OR by_operator THEN provider END,
               -- An operator's Retry asks for a look-up, by '-infinity', even of a pinned email.
               (contact_at < now() - $2::interval
                AND (channel = 'PUSH' OR pinned_to = '' OR NOT isfinite(contact_at))) IS TRUE,
               (SELECT later.kind FROM unnest($3::text[], $4::text[]) AS rule (old, new),
                    LATERAL (SELECT id, kind FROM processed_events
                             WHERE order_id = e.order_id AND kind = rule.new
                                 AND occurred_at >= e.occurred_at OFFSET 0) later
                WHERE rule.old = e.kind AND NOT by_operator AND EXISTS (
                    SELECT FROM messages WHERE event = later.id AND role = m.role OFFSET 0)
                LIMIT 1)
           FROM notifications n,
           LATERAL (SELECT role, event FROM messages WHERE id = n.id LIMIT 1) m,
           LATERAL (SELECT order_id, kind, occurred_at FROM processed_events
                    WHERE id = m.event LIMIT 1) e
           WHERE n.id = ANY($1)""",
        [claim.id for claim in claims],
        LATE,
        [old for old, _ in superseding],
        [new for _, new in superseding],
    )
    by_id: Mapping[int, Claim] = {claim.id: claim for claim in claims}
    return [Case(by_id[id], *rest) for id, *rest in rows]


async def record(ledger: Ledger, decisions: Sequence[Decision]) -> None:
    """A message that passes gets its place in the queue back."""
    statuses = await ledger.pool.fetchval(
        """WITH moved AS (
               UPDATE notifications n SET
                   status = r.status,
                   last_error = coalesce(r.reason, last_error),
                   reviewed_at = CASE WHEN r.reason IS NULL THEN now() END,
                   contact_at = CASE WHEN r.confirmed THEN now() ELSE contact_at END,
                   due_at = CASE WHEN r.reason IS NULL THEN r.was_due
                       WHEN r.status = 'QUEUED' THEN
                           now() + least(interval '1m', interval '1s' + (now() - queued_at) / 10)
                       END
               FROM unnest($1::bigint[], $2::int[], $3::timestamptz[], $4::status[], $5::text[],
                   $6::boolean[], $7::bytea[], $8::bytea[])
                   AS r (id, attempt, was_due, status, reason, confirmed, contact, contact_hash)
               WHERE n.id = r.id AND n.id = ANY($1) AND (SELECT lock_notifications($1))
                   AND (n.status = 'QUEUED' AND n.attempt = r.attempt) IS TRUE
               RETURNING r.*
           ), readdressed AS (
               UPDATE messages m SET contact = moved.contact, contact_hash = moved.contact_hash
               FROM moved WHERE m.id = moved.id AND m.id = ANY($1) AND moved.contact IS NOT NULL)
           SELECT array(SELECT status::text FROM moved WHERE status <> 'QUEUED')""",
        *db.columns(_row(ledger, decision) for decision in decisions),
    )
    metrics.moved(statuses)


def _row(ledger: Ledger, decision: Decision) -> tuple[object, ...]:
    claim, status, reason, address = decision
    vault = ledger.vault
    row = (claim.id, claim.attempt, claim.was_due, status, reason, address is not None)
    if address and address != vault.open_contact(claim.contact):
        return (*row, vault.seal_contact(address), vault.hash_contact(address))
    return (*row, None, None)
