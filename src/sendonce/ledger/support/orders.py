"""What to say when a search by order finds nothing."""

import re

from sendonce import db


async def hint(connection: db.Connection, order_id: str) -> str:
    """Customers quote an order's number. Only its id is searchable: the number is encrypted."""
    known = "SELECT order_id FROM sends WHERE order_id = ANY($1) LIMIT 1"
    if await connection.fetchval(known, [order_id]):
        return "This order is known, but nothing matches. Its timeline shows what became of it."
    recent = await connection.fetchval(
        """SELECT array(SELECT order_id FROM processed_events WHERE order_id IS NOT NULL
                        ORDER BY id DESC LIMIT 20)"""
    )
    number = order_id.lstrip("#№ ")
    prefixes = {"", *(re.sub(r"\d+$", "", each) for each in recent)}
    guesses = [prefix + each for prefix in prefixes for each in (number, number.lower())]
    if likely := await connection.fetchval(known, guesses):
        return f"No order has this id. Did you mean {likely}?"
    example = f", such as {recent[0]}," if recent else ""
    return (
        f"Orders are found by their id{example} and not by the number that the customer sees. "
        "Without the id, search by user or by address."
    )
