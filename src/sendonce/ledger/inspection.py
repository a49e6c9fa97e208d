"""Would a start be refused? Asking migrates nothing, and binds no key or kind."""

from importlib.resources import files

import asyncpg

from sendonce import db
from sendonce.config import Settings
from sendonce.crypto import Keyring, missing_key
from sendonce.ledger import kinds


async def awaits_migration(url: str) -> bool:
    """Whether `db.connect` would change this database, rather than refuse it or leave it be."""
    try:
        connection = await asyncpg.connect(url, timeout=5)
    except (ValueError, asyncpg.PostgresError):
        return False
    try:
        usable, migrated = await connection.fetchval(
            """SELECT (current_setting('server_version_num')::int >= 150000
                           AND getdatabaseencoding() = 'UTF8'
                           AND has_schema_privilege(current_schema, 'CREATE'),
                       to_regclass('migrations') IS NOT NULL)"""
        )
        applied = await connection.fetchval("SELECT count(*) FROM migrations") if migrated else 0
    finally:
        await connection.close()
    shipped = sum(f.name.endswith(".sql") for f in (files("sendonce") / "migrations").iterdir())
    return bool(usable and applied < shipped)


async def rehearse_start(pool: db.Pool, settings: Settings) -> None:
    """Raises Misconfigured for a missing key or a changed kind."""
    keyring = Keyring([key.get_secret_value() for key in settings.encryption_keys])
    async with pool.acquire() as connection:
        for key in await connection.fetch("SELECT id FROM keys"):
            if key["id"] not in keyring.key_ids:
                raise missing_key(key["id"])
        rehearsal = connection.transaction()
        await rehearsal.start()
        try:
            await kinds.remember(connection, settings.routes)
        finally:
            await rehearsal.rollback()
