"""What one person has been told, for another service to show them."""

from datetime import datetime

from sendonce import db
from sendonce.ledger import asking
from sendonce.ledger.asking import FIRST_PAGE, Page, Paging, RowId, View
from sendonce.ledger.opening import Ledger
from sendonce.model import Channel, Status


class InboxItem(View):
    """One for each fact, however many channels, devices and copies carried it. No address."""

    id: int
    order_id: str
    event_type: str
    channel: Channel
    status: Status
    locale: str
    created_at: datetime
    subject: str
    text: str


async def of_user(ledger: Ledger, user_id: str, paging: Paging = FIRST_PAGE) -> Page[InboxItem]:
    """A fact shows in its push's words where it has one, since they are the shorter."""
    user_id = asking.text(user_id, "userId")
    before = paging.after(RowId, asking.LARGEST_ID)
    async with db.ad_hoc(ledger.pool) as connection:
        [(total, ids)] = await connection.fetch(
            """WITH told AS MATERIALIZED (
                   SELECT first.id FROM processed_events e, LATERAL (
                       SELECT n.id FROM messages m,
                           LATERAL (SELECT * FROM notifications WHERE id = m.id LIMIT 1) n
                       WHERE m.event = e.id AND m.user_id = $1
                           AND status NOT IN ('SKIPPED', 'ABANDONED')
                       ORDER BY copy, channel DESC, n.id LIMIT 1) first
                   WHERE e.user_id = $1 OR e.other_users @> ARRAY[$1::text])
               SELECT (SELECT count(*) FROM told),
                   array(SELECT id FROM told WHERE id < $2 ORDER BY id DESC OFFSET $3 LIMIT $4)""",
            *(user_id, before, paging.offset, paging.limit),
        )
        rows = await connection.fetch(
            """SELECT id, order_id, event_type, channel, status, locale, created_at, content
               FROM messages JOIN notifications USING (id) WHERE id = ANY($1) ORDER BY id DESC""",
            ids,
        )
    items = []
    for id, order, type, channel, status, locale, at, sealed in rows:
        content = ledger.vault.open_content(sealed)
        head = (id, order, type, Channel(channel), Status(status), locale, at)
        items.append(InboxItem(*head, content.subject, content.text))
    return asking.page_of(items, total, paging, lambda item: item.id)
