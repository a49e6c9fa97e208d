"""Evidence from providers. It always counts, and any order of arrival gives the same end."""

from collections import defaultdict
from collections.abc import Sequence
from uuid import UUID

import msgspec
from msgspec.structs import replace

from sendonce import db
from sendonce.ledger.opening import Ledger
from sendonce.ledger.providers import suppressions
from sendonce.masking import scrub
from sendonce.model import Channel, Receipt, ReceiptKind, Webhook
from sendonce.telemetry import metrics


async def record_webhooks(ledger: Ledger, provider: str, webhooks: Sequence[Webhook]) -> list[bool]:
    """Store the receipts. False for a webhook whose token has already served another event."""
    async with db.transaction(ledger.pool) as connection:
        digests = await _bind_tokens(connection, webhooks)
        genuine = [not hook.token or digests[hook.token] == hook.digest for hook in webhooks]
        receipts = [h.receipt for h, ok in zip(webhooks, genuine, strict=True) if ok and h.receipt]
        unmatched = await _apply(ledger, connection, provider, receipts)
        await _keep_for_a_while(connection, provider, unmatched)
    return genuine


async def record(ledger: Ledger, provider: str, receipts: Sequence[Receipt]) -> None:
    """Store what a provider's log shows of our messages."""
    if receipts:
        async with db.transaction(ledger.pool) as connection:
            await _apply(ledger, connection, provider, receipts)


async def match_early(ledger: Ledger) -> None:
    """Apply kept receipts whose message has since learnt its id, and drop those of strangers."""
    if not await ledger.pool.fetchval("SELECT true FROM early_receipts LIMIT 1"):
        return
    async with db.transaction(ledger.pool) as connection:
        rows = await connection.fetch(
            """DELETE FROM early_receipts e WHERE kept_at < now() - 2 * $1::interval
                   OR (SELECT true FROM notifications WHERE alias = e.provider_id LIMIT 1)
               RETURNING provider, receipt""",
            ledger.settings.delivery.send_timeout,
        )
        by_provider = defaultdict(list)
        for provider, receipt in rows:
            by_provider[provider].append(msgspec.json.decode(receipt, type=Receipt))
        for provider, receipts in by_provider.items():
            await _apply(ledger, connection, provider, receipts)


async def _bind_tokens(connection: db.Connection, webhooks: Sequence[Webhook]) -> dict[str, bytes]:
    firsts = {hook.token: hook.digest for hook in reversed(webhooks) if hook.token}
    if not firsts:
        return {}
    rows = await connection.fetch(
        """INSERT INTO webhook_tokens (token, digest) SELECT * FROM unnest($1::text[], $2::bytea[])
           ON CONFLICT (token) DO UPDATE SET digest = webhook_tokens.digest
           RETURNING token, digest""",
        *db.columns(sorted(firsts.items())),
    )
    return {row["token"]: row["digest"] for row in rows}


async def _keep_for_a_while(
    connection: db.Connection, provider: str, unmatched: Sequence[Receipt]
) -> None:
    early = [
        (r.provider_id, msgspec.json.encode(replace(r, recipient=None, reason=_reason(r))).decode())
        for r in unmatched
        if r.provider_id and not r.message_id
    ]
    if early:
        await connection.execute(
            """INSERT INTO early_receipts (provider, provider_id, receipt)
               SELECT $1, * FROM unnest($2::text[], $3::text[])""",
            provider,
            *db.columns(early),
        )


def _reason(receipt: Receipt, address: str = "") -> str:
    return receipt.reason and scrub(receipt.reason, address, receipt.recipient or "")


async def _apply(
    ledger: Ledger, connection: db.Connection, provider: str, receipts: Sequence[Receipt]
) -> list[Receipt]:
    """Returns the receipts that match no message."""
    if not receipts:
        return []
    # A row id means nothing outside this database, and a restore hands it out again.
    matches = await connection.fetch(
        """SELECT r.index, m.id, m.contact
           FROM unnest($1::uuid[], $2::text[]) WITH ORDINALITY AS r (message_id, alias, index),
           LATERAL (SELECT id, contact FROM messages WHERE id = coalesce(
               (SELECT id FROM messages WHERE message_id = r.message_id),
               (SELECT id FROM notifications WHERE alias = r.alias LIMIT 1)) LIMIT 1) m""",
        *db.columns((r.message_id and UUID(r.message_id), r.provider_id) for r in receipts),
    )
    found = {
        (id, receipts[index - 1].id): (receipts[index - 1], ledger.vault.open_contact(contact))
        for index, id, contact in matches
    }
    if found:
        new = await connection.fetch(
            """INSERT INTO receipts (provider, notification, id, kind, at, reason)
               SELECT $1, * FROM unnest($2::bigint[], $3::text[], $4::text[], $5::timestamptz[],
                   $6::text[]) AS r (notification)
               -- Under its lock, a notification is not erased or purged from under its receipt.
               WHERE notification = ANY(array(SELECT id FROM notifications WHERE id = ANY($2)
                                              ORDER BY id FOR NO KEY UPDATE))
               ON CONFLICT DO NOTHING RETURNING notification, id""",
            provider,
            *db.columns((*key, r.kind, r.at, _reason(r, to)) for key, (r, to) in found.items()),
        )
        await _weigh(connection, {row["notification"] for row in new})
        await _suppress(ledger, connection, [found[row["notification"], row["id"]] for row in new])
    matched = {row["index"] for row in matches}
    return [receipt for index, receipt in enumerate(receipts, 1) if index not in matched]


async def _weigh(connection: db.Connection, ids: set[int]) -> None:
    """Derive each status from all of the message's receipts, so that their order cannot matter."""
    statuses = await connection.fetchval(
        """WITH weighed AS MATERIALIZED (
               SELECT n.id, n.status AS was, e.*, CASE
                   WHEN e.bounce IS NOT NULL THEN 'BOUNCED'
                   WHEN e.delivered_at IS NOT NULL THEN 'DELIVERED'
                   WHEN e.refusal IS NOT NULL AND n.attempt IS DISTINCT FROM refused_attempt THEN
                       CASE WHEN n.status IN ('ABANDONED', 'SKIPPED') THEN n.status
                            ELSE 'FAILED' END
                   WHEN e.taken_at IS NOT NULL AND e.refusal IS NULL THEN 'SENT'
                   ELSE n.status END AS status
               FROM notifications n, LATERAL (
                   SELECT coalesce(max(at), '-infinity') AS refused_at
                   FROM receipts WHERE notification = n.id AND kind = 'refused'
               ) last, LATERAL (
                   SELECT min(at) FILTER (WHERE at > refused_at) AS taken_at,
                       min(at) FILTER (WHERE kind IN ('delivered', 'complained')) AS delivered_at,
                       max(reason) FILTER (WHERE kind = 'bounced') AS bounce,
                       -- A refusal is a failure, and speaks only for its own attempt.
                       max(reason) FILTER (WHERE kind = 'refused' AND provider = n.provider AND (
                           n.attempt <= 1 OR at > n.attempted_at - interval '1s')) AS refusal
                   FROM receipts WHERE notification = n.id) e
               WHERE n.id = ANY($1)
           ), moved AS (
               UPDATE notifications n SET
                   status = w.status,
                   sent_at = least(sent_at, w.taken_at),
                   delivered_at = w.delivered_at,
                   refused_attempt = CASE WHEN w.refusal IS NULL THEN refused_attempt
                                          ELSE attempt END,
                   last_error = CASE w.status WHEN 'BOUNCED' THEN w.bounce
                                              WHEN 'FAILED' THEN w.refusal END,
                   doubt_since = NULL
               FROM weighed w WHERE n.id = w.id AND n.id = ANY($1)
                   AND (w.status <> w.was OR w.status IN ('DELIVERED', 'BOUNCED')
                        OR (w.refusal IS NOT NULL AND w.status <> 'QUEUED')))
           SELECT array(SELECT status::text FROM weighed WHERE status <> was)""",
        ids,
    )
    metrics.moved(statuses)


async def _suppress(
    ledger: Ledger, connection: db.Connection, receipts: Sequence[tuple[Receipt, str]]
) -> None:
    reasons = {}
    for receipt, address in receipts:
        # A late receipt may speak of an address that the message has since given up.
        if (receipt.recipient or address).lower() != address.lower():
            continue
        if receipt.kind is ReceiptKind.COMPLAINED:
            reasons[address] = "the recipient reported our email as spam"
        elif receipt.dead_address:
            reasons[address] = f"hard bounce ({_reason(receipt, address)})"
    await suppressions.add(connection, ledger.vault, Channel.EMAIL, reasons)
