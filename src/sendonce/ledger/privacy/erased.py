"""Erased payloads, known by a keyed hash, so that a replay cannot bring one back."""

from collections.abc import Iterable

from sendonce import db
from sendonce.ledger.vault import Vault


async def remember(connection: db.Connection, vault: Vault, payloads: Iterable[bytes]) -> None:
    await connection.execute(
        """INSERT INTO erased_payloads (digest) SELECT unnest($1::bytea[])
           ON CONFLICT DO NOTHING""",
        sorted({_digest(vault, payload) for payload in payloads}),
    )


async def blank_replays(connection: db.Connection, vault: Vault, events: set[int]) -> None:
    """Of these new rows, none of which will be planned, blank those that were erased before."""
    if not events:
        return
    rows = await connection.fetch(
        """SELECT id, payload FROM processed_events
           WHERE id = ANY($1) AND payload IS NOT NULL AND EXISTS (TABLE erased_payloads)""",
        events,
    )
    if rows:
        await connection.execute(
            """UPDATE processed_events SET payload = NULL, user_id = NULL, other_users = NULL
               WHERE id = ANY(array(
                   SELECT id FROM unnest($1::bigint[], $2::bytea[]) AS r (id, digest)
                   WHERE (SELECT true FROM erased_payloads WHERE digest = r.digest)))""",
            *db.columns((id, _digest(vault, payload)) for id, payload in rows),
        )


def _digest(vault: Vault, sealed: bytes) -> bytes:
    return vault.hash_contact(vault.keyring.open(sealed).hex())
