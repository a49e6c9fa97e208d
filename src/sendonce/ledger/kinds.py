"""How each event type's fact key is made. A quiet change would tell every customer again."""

from collections.abc import Mapping

from sendonce import db
from sendonce.config.routes import Route
from sendonce.model import Misconfigured


async def remember(connection: db.Connection, routes: Mapping[str, Route]) -> None:
    wanted = sorted((name, route.kind, route.key, route.per) for name, route in routes.items())
    await connection.execute(
        """INSERT INTO kinds SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[])
           ON CONFLICT DO NOTHING""",
        *db.columns(wanted),
    )
    for known in await connection.fetch("SELECT * FROM kinds"):
        route = routes.get(known["event_type"])
        for field in ("kind", "key", "per") if route else ():
            if (new := getattr(route, field)) != known[field]:
                raise Misconfigured(
                    f"routes.{known['event_type']}.{field}: it was {known[field] or 'unset'} and "
                    f"is now {new or 'unset'}, which can tell customers again; undo that, or run "
                    f"`sendonce kinds rename {known['event_type']}`"
                )
