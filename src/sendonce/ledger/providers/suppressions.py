"""Addresses and tokens that nothing more is sent to, known by their keyed hash."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from sendonce import addresses, db
from sendonce.ledger import asking
from sendonce.ledger.asking import FIRST_PAGE, Page, Paging, View
from sendonce.ledger.opening import Ledger
from sendonce.ledger.vault import Vault
from sendonce.masking import mask, scrub
from sendonce.model import Channel, Conflict, Invalid, NotFound

_ID = re.compile("[0-9a-f]{32}")


class Suppression(View):
    """The address itself is not kept: `contact` is masked, and `id` is its keyed hash."""

    id: str
    channel: Channel
    contact: str
    reason: str
    created_at: datetime


async def add(
    connection: db.Connection | db.Pool, vault: Vault, channel: Channel, reasons: Mapping[str, str]
) -> None:
    """List these contacts. One that is listed already keeps its first reason and date."""
    rows = sorted(
        (vault.hash_contact(contact), mask(contact), why) for contact, why in reasons.items()
    )
    if rows:
        await connection.execute(
            """INSERT INTO suppressions (channel, contact_hash, masked, reason)
               SELECT $1, * FROM unnest($2::bytea[], $3::text[], $4::text[])
               ON CONFLICT DO NOTHING""",
            channel,
            *db.columns(rows),
        )


async def search(
    ledger: Ledger,
    contact: str | None = None,
    channel: Channel = Channel.EMAIL,
    paging: Paging = FIRST_PAGE,
) -> Page[Suppression]:
    """`contact` is a whole address or token, or a domain such as `example.com`."""
    exact = suffix = None
    if typed := asking.optional(contact, "contact"):
        if channel is Channel.EMAIL and "@" not in typed.lstrip("*@"):
            try:
                suffix = f"@{addresses.domain(typed.lstrip('*@'))}"
            except ValueError:
                raise Invalid("contact: give a whole address, or a domain") from None
        else:
            exact = ledger.vault.hash_contact(asking.contact(typed))
    time, last = paging.after(tuple[datetime, bytes], (asking.LATEST, b""))
    async with db.ad_hoc(ledger.pool) as connection:
        rows = await connection.fetch(
            """WITH found AS NOT MATERIALIZED (
                   SELECT * FROM suppressions
                   WHERE channel = $1 AND ($2::bytea IS NULL OR contact_hash = $2)
                       AND ($3::text IS NULL OR right(masked, length($3)) = $3))
               SELECT *
               FROM (SELECT count(*) AS total FROM (SELECT FROM found LIMIT $4) few) counted
               LEFT JOIN (SELECT * FROM found WHERE (created_at, contact_hash) < ($5, $6)
                          ORDER BY created_at DESC, contact_hash DESC OFFSET $7 LIMIT $8) s ON true
               ORDER BY created_at DESC, contact_hash DESC""",
            *(channel, exact, suffix, asking.MOST_COUNTED + 1),
            *(asking.moment(time, time), last, paging.offset, paging.limit),
        )
    items = [_suppression(row) for row in rows if row["contact_hash"]]
    return asking.page_of(
        items, rows[0]["total"], paging, lambda item: (item.created_at, bytes.fromhex(item.id))
    )


async def find(
    connection: db.Connection | db.Pool, vault: Vault, contact: str
) -> Suppression | None:
    row = await connection.fetchrow(
        "SELECT * FROM suppressions WHERE contact_hash = $1", vault.hash_contact(contact)
    )
    return _suppression(row) if row else None


async def add_address(
    ledger: Ledger, address: str, reason: str | None = None, *, actor: str
) -> Suppression:
    address = asking.address(address, "contact")
    # The reason is stored in the clear, and people paste addresses into it.
    why = scrub(reason or "", address) or "added by an operator"
    async with db.transaction(ledger.pool) as connection:
        await add(connection, ledger.vault, Channel.EMAIL, {address: why})
        entry = await find(connection, ledger.vault, address)
        if not entry:
            raise Conflict("Someone removed this entry at the same moment. Add it again.")
        await _audit(connection, actor, "suppression.add", entry)
    return entry


async def remove(ledger: Ledger, id_or_contact: str, *, actor: str) -> Suppression:
    """Mail that was skipped meanwhile stays skipped; "Send again" sends it."""
    typed = asking.contact(id_or_contact, "id")
    key = bytes.fromhex(typed) if _ID.fullmatch(typed) else ledger.vault.hash_contact(typed)
    async with db.transaction(ledger.pool) as connection:
        row = await connection.fetchrow(
            "DELETE FROM suppressions WHERE contact_hash = $1 RETURNING *", key
        )
        if not row:
            raise NotFound("id: that is not on the list", code="SUPPRESSION_NOT_FOUND")
        await _audit(connection, actor, "suppression.remove", entry := _suppression(row))
    return entry


async def _audit(connection: db.Connection, actor: str, action: str, entry: Suppression) -> None:
    await db.audit(connection, actor, action, f"suppression/{entry.contact}")


def _suppression(row: Any) -> Suppression:
    id, channel = row["contact_hash"].hex(), Channel(row["channel"])
    return Suppression(id, channel, row["masked"], row["reason"], row["created_at"])
