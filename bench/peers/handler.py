"""One event, from start to finish, as a job queue's task.

It uses sendonce's templates, contact client, providers and encryption, so that the queue is all
that differs. It trusts its input, keeps no log of events or attempts, and writes twice a job.
"""

import asyncio
import hashlib
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from typing import Any, Self
from uuid import uuid4

import asyncpg
import msgspec

from bench.contenders import Contender
from sendonce import config, db, providers, service, templates
from sendonce.config.routes import Leg
from sendonce.contacts import ContactService
from sendonce.crypto import Keyring
from sendonce.ledger.vault import Vault
from sendonce.loops import GroupCommit
from sendonce.model import Accepted, Channel, Contact, Message

READY = "the worker is ready"
_JOBS_A_SECOND = 2000  # More than one process gets through.

_SCHEMA = """
CREATE TABLE peer_facts (key text COLLATE "C" PRIMARY KEY, job text NOT NULL);
CREATE TABLE peer_messages (
    id uuid PRIMARY KEY, fact text COLLATE "C" NOT NULL, channel text NOT NULL,
    external_id text NOT NULL, contact bytea NOT NULL, content bytea NOT NULL,
    sent_at timestamptz NOT NULL DEFAULT now());
CREATE INDEX ON peer_messages (fact);
"""

Write = Callable[[list[Any]], Awaitable[Sequence[Any]]]


class Peer(Contender):
    @property
    def concurrency(self) -> int:
        """Slower providers take more jobs in flight."""
        return max(
            self.tuning.concurrency, round(_JOBS_A_SECOND * self.rig.latency.total_seconds())
        )

    async def start_workers(self, *arguments: object) -> None:
        pool = await db.connect(self.rig.settings["database_url"])
        await templates.install_shipped(pool)
        await pool.execute(_SCHEMA)
        await pool.close()
        command = (sys.executable, "-m", type(self).__module__, *arguments)
        self.workers = [self.rig.start(*command) for _ in range(self.tuning.processes)]

        async def ready() -> bool:
            return all(READY in worker.log.read_text() for worker in self.workers)

        await self.rig.until(ready)


class Handler:
    def __init__(self, settings: config.Settings, pool: db.Pool, *, batched: bool) -> None:
        self.pool = pool
        self._routes = settings.routes
        self._catalog = templates.Catalog(pool, settings)
        self._contacts = ContactService(settings.contacts)
        self._providers = {each.channel: each for each in providers.build(settings)}
        keyring = Keyring([key.get_secret_value() for key in settings.encryption_keys])
        self._vault = Vault(keyring, uuid4(), hash_key=b"")
        self._claim: Write = GroupCommit(self._claim_all).submit if batched else self._claim_all
        self._record: Write = GroupCommit(self._record_all).submit if batched else self._record_all

    @classmethod
    async def open(cls, *, batched: bool = False) -> Self:
        async def no_reset(_: object) -> None:
            """Saves a round trip after every statement."""

        settings = config.load(None, os.environ)
        assert settings.database_url
        pool = await asyncpg.create_pool(
            settings.database_url.get_secret_value(),
            max_size=16,
            reset=no_reset,
            server_settings={"plan_cache_mode": "force_generic_plan", "enable_seqscan": "off"},
        )
        handler = cls(settings, pool, batched=batched)
        await handler._catalog.refresh()
        service.tune_process()
        return handler

    async def handle(self, job: str, payload: bytes | str) -> None:
        event = msgspec.json.decode(payload)
        route = self._routes[event["type"]]
        key = f"{event['orderId']}/{route.kind}/{event.get(route.per, '')}"
        [ours] = await self._claim([(key, job)])
        if not ours:
            return
        contact = await self._contacts.look_up(event["userId"])
        assert isinstance(contact, Contact), contact
        sends = (self._send(key, leg, event, contact) for leg in route.messages)
        await self._record(await asyncio.gather(*sends))

    async def _send(self, key: str, leg: Leg, event: dict[str, Any], to: Contact) -> Sequence[Any]:
        order, locale = event["orderId"], self._catalog.locale_for(to.locale)
        now = datetime.now(UTC)
        rendered = self._catalog.render(leg.template, leg.channel, locale, order, event, now)
        address = to.email if leg.channel is Channel.EMAIL else to.push_tokens[0]
        assert address and isinstance(rendered, templates.Rendered), rendered
        id = hashlib.blake2b(f"{key}/{leg.channel}".encode(), digest_size=16).hexdigest()
        message = Message(id, address, rendered.content, order, event["type"])
        outcome = await self._providers[leg.channel].send(message)
        assert isinstance(outcome, Accepted), outcome
        sealed = (self._vault.seal_contact(address), self._vault.seal_content(rendered.content))
        return (id, key, leg.channel, outcome.provider_id, *sealed)

    async def _claim_all(self, claims: list[tuple[str, str]]) -> list[bool]:
        """A fact is the first job's to tell, however often that runs, until it is recorded."""
        rows = await self.pool.fetch(
            """INSERT INTO peer_facts SELECT * FROM unnest($1::text[], $2::text[])
               ON CONFLICT (key) DO UPDATE SET job = CASE
                   WHEN EXISTS (SELECT FROM peer_messages WHERE fact = excluded.key) THEN 'done'
                   ELSE peer_facts.job END
               RETURNING key, job""",
            *db.columns(sorted(dict(claims).items())),
        )
        owners = {row["key"]: row["job"] for row in rows}
        return [owners[key] == job for key, job in claims]

    async def _record_all(self, sent: list[Sequence[Any]]) -> Sequence[Any]:
        await self.pool.execute(
            """INSERT INTO peer_messages SELECT * FROM unnest(
                   $1::uuid[], $2::text[], $3::text[], $4::text[], $5::bytea[], $6::bytea[])
               ON CONFLICT DO NOTHING""",
            *db.columns(sent),
        )
        return sent
