"""Re-encrypting what an old key has sealed, until that key may go.

A pass begins once a key has been quiet for a while: no process has sealed with it, and the pass
before is long over. By then no statement can still be copying one of its values, so a pass that
finds none proves that none is left. Processes that seal with different keys keep each other's
key from going quiet, and so never undo each other's work.
"""

from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from sendonce import db
from sendonce.crypto import KEY_ID_SIZE
from sendonce.ledger.opening import Ledger
from sendonce.ledger.processes import SILENCE

_BATCH = 500


class Column(NamedTuple):
    table: str
    name: str
    row_id: str


SEALED = (
    Column("processed_events", "payload", "id"),
    Column("messages", "contact", "id"),
    Column("messages", "content", "id"),
    Column("delivery_attempts", "contact", "notification"),
)
"""All but `installation.hash_key`, which is re-encrypted as a key is retired."""


class Key(Struct, rename="camel"):
    id: str
    position: int
    """In `encryption_keys`, from 1."""
    state: str
    """`sealing`, `resting` (between passes), `re-encrypting` or `unused`."""
    progress: float | None
    """Of the present pass, from 0 to 1."""
    lacked_by: int
    """Running processes that do not list it."""
    last_used_at: datetime | None


async def reseal_batch(ledger: Ledger) -> bool:
    """Take a pass one batch further, and say whether there was one to take."""
    async with db.transaction(ledger.pool) as connection:
        key = await connection.fetchrow(
            """SELECT id, step, after, found FROM keys
               WHERE used_at < now() - $1::interval AND id <> $2 AND id = ANY($3)
               LIMIT 1 FOR UPDATE SKIP LOCKED""",
            SILENCE,
            ledger.vault.keyring.current,
            ledger.vault.keyring.key_ids,
        )
        if not key:
            return False
        id, step, after, found = key
        if step < len(SEALED):
            last, some = await _reseal(ledger, connection, id, SEALED[step], after)
            await connection.execute(
                "UPDATE keys SET step = $2, after = $3, found = found OR $4 WHERE id = $1",
                id,
                *((step, last) if last else (step + 1, 0)),
                some,
            )
        elif found:
            await connection.execute(
                "UPDATE keys SET used_at = now(), step = 0, found = false WHERE id = $1", id
            )
        else:
            await _retire(ledger, connection, id)
    return True


async def _reseal(
    ledger: Ledger, connection: db.Connection, key: bytes, column: Column, after: int
) -> tuple[int | None, bool]:
    """Returns the last row id, unless the table ends here, and whether the key was found."""
    table, name, row_id = column
    [(last, count)] = await connection.fetch(
        f"""SELECT max({row_id}), count(*)
            FROM (SELECT {row_id} FROM {table} WHERE {row_id} > $1 ORDER BY 1 LIMIT $2) batch""",
        after,
        _BATCH,
    )
    rows = await connection.fetch(
        f"""SELECT {row_id}, {name} FROM {table}
            WHERE {row_id} > $1 AND {row_id} <= $2 AND substr({name}, 1, {KEY_ID_SIZE}) = $3""",
        after,
        last,
        key,
    )
    if rows:
        keyring = ledger.vault.keyring
        # A value that has changed meanwhile stays as it is, and a locked one awaits the next pass.
        await connection.execute(
            f"""UPDATE {table} t SET {name} = r.new
                FROM unnest($1::bigint[], $2::bytea[], $3::bytea[]) AS r (id, old, new)
                WHERE (t.{row_id}, t.{name}) = (r.id, r.old) AND t.ctid = ANY(array(
                    SELECT ctid FROM {table} WHERE {row_id} = ANY($1)
                    FOR NO KEY UPDATE SKIP LOCKED))""",
            *db.columns((id, old, keyring.seal(keyring.open(old))) for id, old in rows),
        )
    return last if count == _BATCH else None, bool(rows)


async def _retire(ledger: Ledger, connection: db.Connection, key: bytes) -> None:
    keyring = ledger.vault.keyring
    hash_key = keyring.open(await connection.fetchval("SELECT hash_key FROM installation"))
    await connection.execute("UPDATE installation SET hash_key = $1", keyring.seal(hash_key))
    await connection.execute("DELETE FROM keys WHERE id = $1", key)
    await db.audit(connection, "upkeep", "key.retire", f"key/{key.hex()}")


async def keys(ledger: Ledger) -> list[Key]:
    """The state of each key in the settings."""
    async with db.ad_hoc(ledger.pool) as connection:
        ends = [
            await connection.fetchrow(f"SELECT min({row_id}), max({row_id}) FROM {table}")
            for table, _, row_id in SEALED
        ]
        rows = await connection.fetch(
            """SELECT own.id, place, used_at, step, after, found,
                   used_at < now() - $2::interval AS quiet,
                   (SELECT count(*) FROM processes WHERE own.id <> ALL(keys)) AS lacked_by
               FROM unnest($1::bytea[]) WITH ORDINALITY AS own (id, place)
               LEFT JOIN keys USING (id) ORDER BY place""",
            ledger.vault.keyring.key_ids,
            SILENCE,
        )
    states = []
    for row in rows:
        state, progress = "resting" if row["used_at"] else "unused", None
        if row["id"] == ledger.vault.keyring.current:
            state = "sealing"
        elif row["quiet"]:
            state, progress = "re-encrypting", row["step"] / len(SEALED)
            if row["after"] and (span := ends[row["step"]]) and span[1]:
                share = (row["after"] - span[0]) / (span[1] - span[0] + 1)
                progress += min(1, max(0, share)) / len(SEALED)
        states.append(
            Key(row["id"].hex(), row["place"], state, progress, row["lacked_by"], row["used_at"])
        )
    return states
