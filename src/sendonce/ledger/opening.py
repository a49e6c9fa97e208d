"""Opening the ledger, with the checks that can refuse a start."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from sendonce import db
from sendonce.config import Settings
from sendonce.crypto import Keyring, missing_key
from sendonce.ledger import kinds
from sendonce.ledger.vault import Vault


@dataclass(frozen=True)
class Ledger:
    pool: db.Pool
    vault: Vault
    settings: Settings


@asynccontextmanager
async def open_ledger(settings: Settings, *, check_kinds: bool = True) -> AsyncIterator[Ledger]:
    assert settings.database_url, "embedded.provide fills this in"
    pool = await db.connect(settings.database_url.get_secret_value())
    try:
        async with db.transaction(pool) as connection:
            vault = await _unlock(connection, settings)
            if check_kinds:
                await kinds.remember(connection, settings.routes)
        yield Ledger(pool, vault, settings)
    finally:
        with suppress(*db.AWAY):
            await asyncio.wait_for(pool.close(), 2)


async def _unlock(connection: db.Connection, settings: Settings) -> Vault:
    keyring = Keyring([key.get_secret_value() for key in settings.encryption_keys])
    await connection.execute(
        "INSERT INTO installation (hash_key) VALUES ($1) ON CONFLICT DO NOTHING",
        keyring.seal(os.urandom(32)),
    )
    [installation] = await connection.fetch("SELECT id, hash_key FROM installation")
    for key in await connection.fetch("SELECT id FROM keys"):
        if key["id"] not in keyring.key_ids:
            raise missing_key(key["id"])
    await connection.execute("INSERT INTO keys VALUES ($1) ON CONFLICT DO NOTHING", keyring.current)
    return Vault(keyring, installation["id"], keyring.open(installation["hash_key"]))
