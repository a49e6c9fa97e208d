"""The stages' statements reach every large table through an index, whatever its statistics say."""

import ast
import inspect
import json
import re

import pytest

from sendonce.ledger.flow import arrivals, doubts, facts, planning, receipts, reviews, sending
from tests.world import event

LARGE = {
    *("sends", "processed_events", "plan_queue", "messages"),
    *("notifications", "delivery_attempts", "receipts", "suppressions"),
}
# An index also serves a scan that only knows a status, and that reads the whole queue.
NARROW = {
    "notifications_due": "due_at",
    "notifications_log": "created_at",
    "plan_queue_due": "due_at",
    "sends_pkey": "order_id",
    "delivery_attempts_pkey": "notification",
    "receipts_pkey": "notification",
    "events_by_event_id": "event_id",
}


def statements(module):
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        text = node.value if isinstance(node, ast.Constant) else None
        if isinstance(text, str) and re.match(r"(WITH|SELECT|INSERT|UPDATE|DELETE) ", text):
            yield f"{module.__name__}:{node.lineno}", text


def nodes(plan):
    yield plan
    for child in plan.get("Plans", ()):
        yield from nodes(child)


async def scans(connection, statement):
    nulls = ", ".join("NULL" for _ in (await connection.prepare(statement)).get_parameters())
    await connection.execute(f"PREPARE pinned AS {statement}")
    plan = await connection.fetchval(
        f"EXPLAIN (FORMAT JSON) EXECUTE pinned {nulls and f'({nulls})'}"
    )
    await connection.execute("DEALLOCATE pinned")
    return [
        node
        for node in nodes(json.loads(plan)[0]["Plan"])
        if node.get("Relation Name") in LARGE and node["Node Type"] != "ModifyTable"
    ]


@pytest.mark.parametrize("events", [None, 0, 2, 2000], ids=lambda n: f"analysed at {n}")
async def test_no_hot_statement_reads_a_whole_table_or_queue(world, events):
    if events:
        await world.start()
        for start in range(0, events, 1000):
            await world.post(
                *(event(order=f"o-{n}") for n in range(start, min(events, start + 1000)))
            )
        await world.idle()
        await world.stop()
    ledger = await world.ledger()
    if events is not None:
        await world.sql("VACUUM ANALYZE")

    unbounded, seen = [], 0
    async with ledger.pool.acquire() as connection:
        for module in (arrivals, facts, planning, sending, reviews, doubts, receipts):
            for place, statement in statements(module):
                for scan in await scans(connection, statement):
                    seen += 1
                    index, condition = scan.get("Index Name"), scan.get("Index Cond", "")
                    if not condition or NARROW.get(index, "") not in condition:
                        unbounded.append((place, scan["Relation Name"], index, condition))

    assert not unbounded, "\n".join(map(str, unbounded))
    assert seen > 40
