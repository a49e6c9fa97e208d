"""Addresses and tokens that nothing more is sent to, known by their keyed hash."""

from collections.abc import Mapping

from sendonce import db
from sendonce.ledger.vault import Vault
from sendonce.masking import mask
from sendonce.model import Channel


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
