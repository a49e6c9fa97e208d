"""Which processes have the ledger open, and which key each of them may seal with."""

from datetime import timedelta
from uuid import UUID

from sendonce import db
from sendonce.crypto import Keyring
from sendonce.model import Conflict

BEAT_SECONDS = 5
SILENCE = timedelta(minutes=1)
"""A process that has not reported for this long is gone, and so is all that it had in hand."""


async def lock(connection: db.Connection) -> None:
    """Keep others from starting, and from reporting, until this transaction ends."""
    await connection.execute("SELECT pg_advisory_xact_lock('processes'::regclass::bigint)")


async def report(connection: db.Connection, process: UUID, keyring: Keyring) -> bytes:
    """Say that this process lives. Returns the first of its keys that every other one can open."""
    await lock(connection)
    key: bytes = await connection.fetchval(
        """WITH gone AS (
               DELETE FROM processes WHERE seen_at < now() - $3::interval AND id <> $1
           ), here AS (
               INSERT INTO processes (id, keys) VALUES ($1, $2)
               ON CONFLICT (id) DO UPDATE SET seen_at = DEFAULT, backend = DEFAULT)
           INSERT INTO keys (id) VALUES (coalesce((
               SELECT key FROM unnest($2::bytea[]) WITH ORDINALITY AS own (key, place)
               WHERE NOT EXISTS (SELECT FROM processes
                                 WHERE key <> ALL(keys) AND seen_at >= now() - $3::interval)
               ORDER BY place LIMIT 1), $2[1]))
           ON CONFLICT (id) DO UPDATE SET used_at = DEFAULT, step = DEFAULT, after = DEFAULT
           RETURNING id""",
        process,
        keyring.key_ids,
        SILENCE,
    )
    return key


async def leave(pool: db.Pool, process: UUID) -> None:
    await pool.execute("DELETE FROM processes WHERE id = $1", process)


async def insist_on_being_alone(connection: db.Connection, process: UUID) -> None:
    """For a change that running processes would not notice. None starts until it is committed."""
    await lock(connection)
    # A killed process, and one that a backup remembers, has no connection.
    if others := await connection.fetchval(
        """SELECT count(*) FROM processes WHERE id <> $1 AND backend IN (
               SELECT pid FROM pg_stat_activity WHERE datname = current_database())""",
        process,
    ):
        raise Conflict(f"Stop every sendonce process first; this database still has {others}.")
