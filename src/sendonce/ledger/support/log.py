"""Searching the log of notifications."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from sendonce import db
from sendonce.ledger import asking
from sendonce.ledger.asking import FIRST_PAGE, Page, Paging, RowId, View
from sendonce.ledger.opening import Ledger
from sendonce.ledger.support import orders
from sendonce.masking import mask
from sendonce.model import Channel, Status

_Key = tuple[datetime, RowId]
_START = (asking.LATEST, 0)


class Filter(Struct, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """All that is given must hold."""

    user_id: str | None = None
    order_id: Annotated[str, Meta(description="The id in events, not the number.")] | None = None
    contact: Annotated[str, Meta(description="An email address or a push token.")] | None = None
    status: Status | None = None
    channel: Channel | None = None
    event_type: str | None = None
    since: Annotated[datetime, Meta(description="Created at or after.")] | None = field(
        default=None, name="from"
    )
    until: Annotated[datetime, Meta(description="Created before.")] | None = field(
        default=None, name="to"
    )

    def __post_init__(self) -> None:
        self.user_id = asking.optional(self.user_id, "userId")
        self.order_id = asking.optional(self.order_id, "orderId")
        self.event_type = asking.optional(self.event_type, "eventType")
        self.contact = None if self.contact is None else asking.contact(self.contact)


class Notification(View):
    """`contact` is an email address whole, or a token masked."""

    id: int
    order_id: str
    user_id: str | None
    event_type: str
    channel: Channel
    contact: str
    status: Status
    locale: str
    template_key: str
    attempt_count: int
    last_error: str | None
    external_id: str | None
    created_at: datetime
    sent_at: datetime | None
    delivered_at: datetime | None
    role: str
    copy: int
    provider: str | None
    due_at: datetime | None


async def search(ledger: Ledger, where: Filter, paging: Paging = FIRST_PAGE) -> Page[Notification]:
    time, id = paging.after(_Key, _START)
    async with db.ad_hoc(ledger.pool) as connection:
        total, ids = await matching(
            ledger,
            connection,
            where,
            count_to=asking.MOST_COUNTED + 1,
            limit=paging.limit,
            offset=paging.offset,
            after=(asking.moment(time, time), id),
        )
        items = await read(ledger, connection, ids)
        page = asking.page_of(items, total, paging, lambda item: (item.created_at, item.id))
        if where.order_id and not total:
            page.hint = await orders.hint(connection, where.order_id)
    return page


async def matching(
    ledger: Ledger,
    connection: db.Connection,
    where: Filter,
    *,
    count_to: int | None,
    limit: int | None,
    offset: int = 0,
    after: tuple[datetime, int] = _START,
) -> tuple[int, list[int]]:
    """How many match, and the ids of some, newest first. None is no bound."""
    shared = (
        *(where.status, where.channel, where.event_type, *asking.period(where.since, where.until)),
        *(count_to, *after, offset, limit),
    )
    if where.order_id or where.user_id or where.contact:
        contact = ledger.vault.hash_contact(where.contact) if where.contact else None
        return await _by_key(connection, *shared, where.order_id, contact, where.user_id)
    return await _by_lane(connection, *shared)


async def _by_key(connection: db.Connection, *arguments: object) -> tuple[int, list[int]]:
    """Start from the narrowest key that is given. The planner drops the other branches."""
    [(total, ids)] = await connection.fetch(
        """WITH keyed AS MATERIALIZED (
               SELECT m.id, m.user_id, m.contact_hash FROM (
                   SELECT id FROM processed_events WHERE order_id = $11
                   UNION ALL
                   SELECT id FROM processed_events
                   WHERE $11::text IS NULL AND $12::bytea IS NULL
                       AND (user_id = $13 OR other_users @> ARRAY[$13::text])
               ) e, LATERAL (SELECT * FROM messages WHERE event = e.id OFFSET 0) m
               UNION ALL
               SELECT id, user_id, contact_hash FROM messages
               WHERE $11 IS NULL AND contact_hash = $12
           ), found AS MATERIALIZED (
               SELECT n.id, n.created_at
               FROM keyed, LATERAL (SELECT * FROM notifications WHERE id = keyed.id LIMIT 1) n
               WHERE ($12 IS NULL OR contact_hash = $12) AND ($13 IS NULL OR user_id = $13)
                   AND ($1::status IS NULL OR status = $1) AND ($2::channel IS NULL OR channel = $2)
                   AND ($3::text IS NULL OR event_type = $3)
                   AND created_at >= $4 AND created_at < $5)
           SELECT (SELECT count(*) FROM (SELECT FROM found LIMIT $6) counted),
               array(SELECT id FROM found WHERE (created_at, id) < ($7, $8)
                     ORDER BY created_at DESC, id DESC OFFSET $9 LIMIT $10)""",
        *arguments,
    )
    return total, ids


async def _by_lane(connection: db.Connection, *arguments: object) -> tuple[int, list[int]]:
    """One index serves every filter: take the newest of each status, channel and type, and merge.

    A deep page would read thousands from each lane, so the hourly counts first say how far back
    it can reach.
    """
    [(total, ids)] = await connection.fetch(
        """WITH lane AS MATERIALIZED (
               SELECT status, channel, event_type COLLATE "C"
               FROM unnest(enum_range(NULL::status)) status,
                   unnest(enum_range(NULL::channel)) channel, kinds
               WHERE ($1::status IS NULL OR status = $1) AND ($2::channel IS NULL OR channel = $2)
                   AND ($3::text IS NULL OR event_type = $3)
           ), reach AS MATERIALIZED (
               SELECT hour FROM (
                   SELECT hour, sum(sum(count)) OVER (ORDER BY hour DESC) AS newer FROM counts
                   WHERE $9::bigint > 500 AND hour >= date_bin('1 hour', $4::timestamptz, 'epoch')
                       AND hour <= least($5::timestamptz, $7::timestamptz) - interval '1 hour'
                       AND ($1 IS NULL OR status = $1) AND ($2 IS NULL OR channel = $2)
                       AND ($3 IS NULL OR event_type = $3)
                   GROUP BY hour) hours
               WHERE newer >= $9 + $10::bigint ORDER BY hour DESC LIMIT 1)
           SELECT (SELECT count(*) FROM (
                   SELECT FROM lane, LATERAL (
                       SELECT FROM notifications n
                       WHERE (n.status, n.channel, n.event_type)
                               = (lane.status, lane.channel, lane.event_type)
                           AND created_at >= $4 AND created_at < $5
                       ORDER BY created_at DESC LIMIT $6) n
                   LIMIT $6) counted),
               array(SELECT n.id FROM lane, LATERAL (
                       SELECT id, created_at FROM notifications n
                       WHERE (n.status, n.channel, n.event_type)
                               = (lane.status, lane.channel, lane.event_type)
                           AND created_at >= greatest($4, (TABLE reach))
                           AND created_at < $5 AND created_at <= $7 AND (created_at < $7 OR id < $8)
                       ORDER BY created_at DESC, id DESC LIMIT $9 + $10) n
                     ORDER BY created_at DESC, id DESC OFFSET $9 LIMIT $10)""",
        *arguments,
    )
    return total, ids


async def read(ledger: Ledger, connection: db.Connection, ids: Sequence[int]) -> list[Notification]:
    """Newest first."""
    rows = await connection.fetch(
        """SELECT n.id, order_id, user_id, event_type, channel, contact, status, locale,
               template_key, last_error, external_id, created_at, sent_at, delivered_at, role, copy,
               provider,
               CASE WHEN status IN ('QUEUED', 'SENDING', 'IN_DOUBT') THEN due_at END AS due_at,
               (SELECT count(*) FROM delivery_attempts WHERE notification = n.id) AS attempt_count
           FROM notifications n, LATERAL (SELECT * FROM messages WHERE id = n.id LIMIT 1) m
           WHERE n.id = ANY($1) ORDER BY created_at DESC, n.id DESC""",
        ids,
    )
    return [_notification(ledger, dict(row)) for row in rows]


def _notification(ledger: Ledger, row: dict[str, Any]) -> Notification:
    row["channel"], row["status"] = Channel(row["channel"]), Status(row["status"])
    row["contact"] = shown_contact(ledger, row["channel"], row["contact"])
    return Notification(**row)


def shown_contact(ledger: Ledger, channel: Channel, sealed: bytes) -> str:
    contact = ledger.vault.open_contact(sealed)
    return contact if channel is Channel.EMAIL else mask(contact.replace("@", ""))
