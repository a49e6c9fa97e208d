"""How each event type's fact key is made. A quiet change would tell every customer again."""

from collections.abc import Mapping
from typing import NamedTuple
from uuid import UUID

from sendonce import db
from sendonce.config.routes import Route
from sendonce.ledger import processes
from sendonce.model import Conflict, Misconfigured, NotFound

_SLOW_SECONDS = 6 * 3600  # A rename goes through every key of its kind in one statement.


class Keying(NamedTuple):
    kind: str
    key: str
    per: str | None

    @classmethod
    def of(cls, route: Route) -> "Keying":
        return cls(route.kind, route.key, route.per)


async def remember(connection: db.Connection, routes: Mapping[str, Route]) -> None:
    wanted = sorted((name, *Keying.of(route)) for name, route in routes.items())
    await connection.execute(
        """INSERT INTO kinds SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[])
           ON CONFLICT DO NOTHING""",
        *db.columns(wanted),
    )
    for name, stored in (await known(connection)).items():
        for field in Keying._fields if name in routes else ():
            if (new := getattr(routes[name], field)) != (old := getattr(stored, field)):
                raise Misconfigured(
                    f"routes.{name}.{field}: it was {old or 'unset'} and is now {new or 'unset'}, "
                    f"which can tell customers again; undo that, or run "
                    f"`sendonce kinds rename {name}`"
                )


async def known(connection: db.Connection | db.Pool) -> dict[str, Keying]:
    rows = await connection.fetch("SELECT event_type, kind, key, per FROM kinds ORDER BY 1")
    return {event_type: Keying(*rest) for event_type, *rest in rows}


class Change(NamedTuple):
    event_type: str
    old: Keying
    new: Keying
    sharing: list[str]
    """The other event types that have the old kind."""

    def obstacle(self, *, keep_history: bool) -> str | None:
        """Why that choice cannot be honoured."""
        if keep_history and self.old.key != self.new.key:
            return (
                f"History cannot carry over: it is kept by {self.old.key}, and nothing in it "
                f"says which {self.new.key} that was."
            )
        if not keep_history and self.old.kind == self.new.kind:
            return (
                f"Telling again needs a new kind, as the keys of “{self.old.kind}” would still "
                f"hold messages back. Set routes.{self.event_type}.kind as well."
            )
        return None


async def change(pool: db.Pool, routes: Mapping[str, Route], event_type: str) -> Change:
    """How the settings differ from what the database remembers."""
    stored = await known(pool)
    if event_type not in routes:
        raise NotFound(f"There is no route for {event_type}. There are: {', '.join(routes)}.")
    new = Keying.of(routes[event_type])
    if (old := stored.get(event_type, new)) == new:
        raise Conflict(f"Nothing to rename: change routes.{event_type} in the settings first.")
    sharing = [name for name, own in stored.items() if own.kind == old.kind and name != event_type]
    return Change(event_type, old, new, sharing)


async def rename(
    pool: db.Pool, process: UUID, change: Change, *, keep_history: bool, actor: str
) -> None:
    event_type, old, new, _ = change
    if obstacle := change.obstacle(keep_history=keep_history):
        raise Conflict(obstacle)
    async with db.ad_hoc(pool) as connection:
        # One with the old route would take an old key for a fact that has the new one.
        await processes.insist_on_being_alone(connection, process)
        if (await known(connection))[event_type] != old:
            raise Conflict(f"Someone else has just renamed {event_type}.")
        if keep_history:
            await _carry_keys_over(connection, old, new)
        if old.key == new.key:
            # An event that may yet be released has to bid for the key that a replay would.
            await connection.execute(
                """UPDATE processed_events SET kind = $3,
                       per = CASE WHEN $4 AND outcome IN ('stale', 'duplicate') THEN '' ELSE per END
                   WHERE event_type = $1 AND kind = $2
                       AND (outcome = 'stale' OR $5 AND (kind <> $3 OR outcome = 'duplicate'))""",
                *(event_type, old.kind, new.kind, old.per != new.per, keep_history),
                timeout=_SLOW_SECONDS,
            )
        await connection.execute(
            "UPDATE kinds SET kind = $2, key = $3, per = $4 WHERE event_type = $1", event_type, *new
        )
        target = f"kind/{event_type}"
        await db.audit(
            connection, actor, "kind.rename", target, old=old, new=new, kept=keep_history
        )


async def _carry_keys_over(connection: db.Connection, old: Keying, new: Keying) -> None:
    """The keys are copied, since another event type may go on using the old kind."""
    # One field's values say nothing of another's, so such a key must stand for every value.
    blank = bool(old.per and new.per and old.per != new.per)
    if old.kind == new.kind and not blank:
        return
    await connection.execute(
        """INSERT INTO sends (order_id, kind, slot, per, first_seen, event)
           SELECT order_id, $2, '', CASE WHEN $3 THEN '' ELSE per END, first_seen, event
           FROM sends WHERE kind = $1 AND slot = ''
           ON CONFLICT (order_id, kind, slot) DO UPDATE SET per = '' WHERE excluded.per = ''""",
        *(old.kind, new.kind, blank),
        timeout=_SLOW_SECONDS,
    )
    await connection.execute(
        """INSERT INTO sends (order_id, kind, slot, per, first_seen, event)
           SELECT order_id, $2, old.per, old.per, old.first_seen, old.event
           FROM sends old JOIN sends first USING (order_id)
           WHERE old.kind = $1 AND old.per <> '' AND first.kind = $2 AND first.slot = ''
               AND first.per NOT IN ('', old.per)
           ON CONFLICT DO NOTHING""",
        *(old.kind, new.kind),
        timeout=_SLOW_SECONDS,
    )
