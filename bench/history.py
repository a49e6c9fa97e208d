"""A past for an empty database, written by SQL: far quicker than living through it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from bench import job
from bench.rig import Rig
from sendonce import config, db, templates
from sendonce.ledger import Ledger, counts, open_ledger
from sendonce.model import BUYER, Channel, Content, Details, Status

FOR_EVER = "3650d"
"""A `retention` under which none of it is purged."""

_SPAN = timedelta(days=89)
_TABLES = [
    "sends",
    "processed_events",
    "messages",
    "notifications",
    "delivery_attempts",
    "receipts",
]

# An order is three events, and an event is two messages. Event n's are numbered 2n and 2n + 1.
_SEED = """
CREATE UNLOGGED TABLE seed AS
SELECT n, n > $1 AS queued, md5('order' || n / 3)::uuid::text AS order_id, kind,
    'Order' || initcap(kind) AS event_type, abs(hashint8(n / 3) % $5) AS person,
    CASE WHEN n > $1 THEN now() ELSE now() - $3::interval + $4::interval * n / $1 END AS at,
    CASE WHEN n > $1 THEN 'QUEUED' WHEN $6::status IS NOT NULL THEN $6
        WHEN luck < 2 THEN 'ABANDONED' WHEN luck < 20 THEN 'FAILED' WHEN luck < 50 THEN 'SKIPPED'
        WHEN luck < 200 THEN 'BOUNCED' WHEN luck < 500 THEN 'SENT' ELSE 'DELIVERED' END AS fate
FROM generate_series(1, $1::bigint + $2::bigint) n,
LATERAL (SELECT abs(hashint8(-n) % 10000) AS luck) l,
LATERAL (SELECT CASE WHEN n % 3 = 0 THEN 'confirmed' WHEN n % 3 = 1 THEN 'paid'
    WHEN luck % 20 < 2 THEN 'cancelled' WHEN luck % 20 = 2 THEN 'refunded'
    ELSE 'shipped' END AS kind) k
"""
_LEGS = """
CREATE VIEW legs AS
SELECT seed.*, 2 * n + leg AS id, channel, provider, md5('message' || 2 * n + leg) AS message_id,
    CASE WHEN leg = 1 AND fate IN ('DELIVERED', 'BOUNCED') THEN 'SENT' ELSE fate END AS status,
    fate NOT IN ('QUEUED', 'SKIPPED') AS tried, fate IN ('SENT', 'DELIVERED', 'BOUNCED') AS sent,
    user_id, contacts[leg + 1] AS contact, hashes[leg + 1] AS hash
FROM seed JOIN people USING (person), unnest('{0,1}'::int[], enum_range(NULL::channel),
    '{mailgun,fcm}'::text[]) AS l (leg, channel, provider)
"""
_MESSAGES = """
INSERT INTO messages (id, message_id, event, received_at, template_version, order_id, role,
    user_id, locale, template_key, contact_hash, contact, content)
SELECT id, message_id::uuid, n, at, 1, order_id, 'buyer', user_id, 'en',
    'order.' || kind || '.' || lower(channel::text), hash, contact,
    CASE WHEN queued AND channel = 'EMAIL' THEN $1::bytea ELSE $2 END FROM legs
"""
_THE_REST = [
    """INSERT INTO notifications (id, status, channel, created_at, due_at, queued_at, contact_at,
           reviewed_at, attempted_at, sent_at, delivered_at, attempt, event_type, provider,
           external_id, last_error)
       SELECT id, status, channel, at, CASE WHEN queued THEN at END, at, at,
           CASE WHEN queued THEN at END, CASE WHEN tried THEN at END, CASE WHEN sent THEN at END,
           CASE status WHEN 'DELIVERED' THEN at END, tried::int, event_type,
           CASE WHEN tried THEN provider END, CASE WHEN sent THEN message_id || '@example.com' END,
           CASE WHEN status IN ('FAILED', 'BOUNCED') THEN 'HTTP 400: refused' END FROM legs""",
    """INSERT INTO delivery_attempts (notification, attempted_at, number, provider, result, contact)
       SELECT id, at, 1, provider, CASE WHEN sent THEN 'accepted' ELSE 'rejected' END, contact
       FROM legs WHERE tried""",
    """INSERT INTO processed_events (id, received_at, occurred_at, outcome, event_id, source,
           event_type, order_id, kind, per, user_id, position, payload)
       SELECT n, at, at, 'accepted', md5('event' || n)::uuid, '', event_type, order_id, kind, '',
           user_id, 'orders[0]@' || n, payload FROM seed JOIN people USING (person)""",
    """INSERT INTO sends (order_id, kind, slot, per, first_seen, event)
       SELECT order_id, kind, '', '', at, n FROM seed""",
    """INSERT INTO receipts (notification, at, id, provider, kind, reason)
       SELECT 2 * n, at, md5('receipt' || n), 'mailgun', lower(fate::text), '' FROM seed
       WHERE fate IN ('DELIVERED', 'BOUNCED')""",
]


async def fill(
    rig: Rig,
    notifications: int,
    *,
    queued: int = 0,
    age: timedelta = _SPAN,
    users: int = job.USERS,
    status: Status | None = None,
) -> None:
    """Spread finished notifications over 89 days, from `age` ago, and queue more after them."""
    async with open_ledger(config.parse(rig.settings)) as ledger:
        await _add_people(ledger, users)
        contents = await _contents(ledger)
        await rig.pool.execute(_SEED, notifications // 2, queued // 2, age, _SPAN, users, status)
        await rig.pool.execute(f"ANALYZE seed, people; {_LEGS}")
        async with _without_indexes(rig):
            await asyncio.gather(
                _run(rig, _MESSAGES, *contents), *(_run(rig, each) for each in _THE_REST)
            )
        await rig.pool.execute(
            """SELECT setval('processed_events_id_seq', max(n)),
                   setval('messages_id_seq', 2 * max(n) + 1) FROM seed;
               DROP TABLE seed, people CASCADE"""
        )
        await counts.fold(ledger)
    await asyncio.gather(*(_run(rig, f"VACUUM ANALYZE {table}") for table in _TABLES))
    await rig.pool.execute("VACUUM ANALYZE count_changes, folded_counts")
    await rig.pool.execute("CHECKPOINT")


async def _run(rig: Rig, statement: str, *arguments: object) -> None:
    async with rig.pool.acquire() as connection:
        # With all the people in memory, rows are written in the order of their ids.
        await connection.execute("SET work_mem = '256MB'; SET maintenance_work_mem = '512MB'")
        await connection.execute(statement, *arguments)


async def _add_people(ledger: Ledger, users: int) -> None:
    def row(number: int) -> tuple[object, ...]:
        vault, user, (email, [token], _) = ledger.vault, job.user_id(number), job.contact(number)
        details = vault.seal_details(Details({"amount": Decimal("59.90")}, {BUYER: user}))
        sealed = [vault.seal_contact(email), vault.seal_contact(token)]
        return number, user, details, sealed, [vault.hash_contact(email), vault.hash_contact(token)]

    await ledger.pool.execute(
        """CREATE UNLOGGED TABLE people (
               person int, user_id text, payload bytea, contacts bytea[], hashes bytea[])"""
    )
    await ledger.pool.copy_records_to_table("people", records=map(row, range(users)))


async def _contents(ledger: Ledger) -> list[bytes]:
    """A whole email for those that will be sent, and a push's two lines for all the others."""
    await templates.install_shipped(ledger.pool)
    catalog = templates.Catalog(ledger.pool, ledger.settings)
    await catalog.refresh()
    event, now = job.Stream().fact(), datetime.now(UTC)
    email = catalog.render("order.paid.email", Channel.EMAIL, "en", event["orderId"], event, now)
    assert isinstance(email, templates.Rendered)
    short = Content("Payment received", "We have received your payment for order A-10002000.")
    return [ledger.vault.seal_content(content) for content in (email.content, short)]


@asynccontextmanager
async def _without_indexes(rig: Rig) -> AsyncIterator[None]:
    async with db.transaction(rig.pool) as connection:
        indexes = await connection.fetch(
            """SELECT indrelid::regclass::text AS "table", indexrelid::regclass::text AS name,
                   pg_get_indexdef(indexrelid) AS definition,
                   CASE contype WHEN 'p' THEN 'PRIMARY KEY' WHEN 'u' THEN 'UNIQUE' END AS kind
               FROM pg_index LEFT JOIN pg_constraint ON conindid = indexrelid
               WHERE indrelid = ANY($1::text[]::regclass[])""",
            _TABLES,
        )
        for table, name, _, kind in indexes:
            drop = f"ALTER TABLE {table} DROP CONSTRAINT" if kind else "DROP INDEX"
            await connection.execute(f"{drop} {name}")
    yield
    await asyncio.gather(*(_run(rig, index["definition"]) for index in indexes))
    for table, name, _, kind in indexes:
        if kind:
            await rig.pool.execute(f"ALTER TABLE {table} ADD {kind} USING INDEX {name}")
