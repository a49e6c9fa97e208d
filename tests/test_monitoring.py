"""Metrics, probes, alert rules and the dashboard."""

import asyncio
import json
import re
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import asyncpg
import pytest
from prometheus_client.parser import text_string_to_metric_families

from sendonce import loops, settle
from sendonce.demo.standins import Fault
from sendonce.ledger import gauges
from sendonce.model import Stage
from sendonce.web import probes
from tests.programs import require
from tests.world import event, until

ROOT = Path(__file__).parent.parent
RULES = (ROOT / "deploy/alerts.yml").read_text()
ALERTS = re.findall(r"- alert: (\w+)", RULES)
PANELS = json.loads((ROOT / "deploy/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


def promtool(*arguments, stdin=""):
    command = [require("promtool"), *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [s for each in text_string_to_metric_families(text) for s in each.samples]

    def __call__(self, name, **labels):
        """The sum of the series that match, or None if none does."""
        values = [
            sample.value
            for sample in self.samples
            if sample.name == f"notification_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None


async def scrape(world):
    status, text = await world.call("GET", "/metrics")
    assert status == 200
    return Scrape(text)


async def answers(world, path, wanted):
    async def reply():
        status, body = await world.call("GET", path)
        return status == wanted and body

    return await until(reply)


@pytest.fixture(autouse=True)
def patient_probes(monkeypatch):
    """A loaded machine must not pass for a database that is away."""
    monkeypatch.setattr(probes, "_PATIENCE_SECONDS", 30)


def test_each_alert_fires_when_it_should_and_only_then():
    promtool("check", "rules", "--lint-fatal", "deploy/alerts.yml")
    promtool("test", "rules", "deploy/alerts.test.yml")

    tested = re.findall(r'alertname="(\w+)"', (ROOT / "deploy/alerts.test.yml").read_text())
    assert set(tested) == set(ALERTS)


def test_each_alert_links_to_its_runbook_entry():
    links = re.findall(r"runbook: (\S+)", RULES)
    entries = re.findall(r"^## (Sendonce\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M)

    assert links == [f"docs/runbook.md#{alert.lower()}" for alert in ALERTS]
    assert entries == ALERTS


def test_the_dashboards_queries_parse(tmp_path):
    rules = [
        {"record": f"panel:{n}", "expr": query.replace("$__rate_interval", "1m")}
        for n, query in enumerate(QUERIES)
    ]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))

    promtool("check", "rules", tmp_path / "rules.yml")


async def test_a_new_process_shows_every_series_that_rules_dashboard_and_docs_name(
    world, kafka_mock
):
    await world.spawn(kafka={"bootstrap_servers": kafka_mock.bootstrap_servers, "topic": "absent"})

    async def once_kafka_is_missed():
        shown = await scrape(world)
        return shown("database_up") and shown("kafka_unreadable") and shown

    shown = await until(once_kafka_is_missed)

    promtool("check", "metrics", stdin=shown.text)
    for name, selector in re.findall(r"notification_(\w+)(\{.*?\})?", RULES + " ".join(QUERIES)):
        assert shown(name) is not None, name
        for label, values in re.findall(r'(\w+)=~?"(.*?)"', selector):
            for value in values.split("|"):
                assert shown(name, **{label: value}) is not None, (name, label, value)
    documented = re.findall(r"`(notification_\w+)", (ROOT / "docs/monitoring.md").read_text())
    assert set(documented) == set(re.findall(r"# TYPE (notification_\w+)", shown.text))
    assert shown("created_total", event_type="OrderPaid", channel="PUSH") == 0
    assert shown("retry_total", reason="try_later") == 0
    assert not [sample for sample in shown.samples if sample.name.endswith("_created")]


async def test_counters_follow_the_work_and_take_no_label_from_input(world):
    await world.start()
    before = await scrape(world)

    await world.post(event(), event(), event("MadeUpType"), {"type": "OrderPaid"})
    await world.idle()
    await world.stop()
    await world.start([Stage.WEB])
    after = await scrape(world)

    def rise(name, **labels):
        return after(name, **labels) - before(name, **labels)

    for outcome in ("accepted", "duplicate", "ignored", "rejected"):
        assert rise("events_total", outcome=outcome) == 1
    assert rise("created_total", event_type="OrderShipped") == 2
    assert rise("status_total", status="SENT") == 2
    assert rise("provider_latency_seconds_count", provider="mailgun") == 1
    assert rise("event_to_provider_latency_seconds_count") == 2
    assert "MadeUpType" not in after.text


async def test_gauges_follow_a_backlog_from_event_to_email(world):
    await world.start([Stage.WEB])
    await world.post(*(event(order=f"order-{n}") for n in range(3)), {"type": "OrderPaid"})
    await world.pass_time("1 hour")
    await world.sql("UPDATE processed_events SET received_at = received_at - interval '1 hour'")
    shown = await scrape(world)
    assert (shown("events_waiting"), shown("queue_depth")) == (3, 0)
    assert 3600 <= shown("oldest_event_seconds") < 3900
    assert shown("recent_events", outcome="rejected") == shown("recent_events") == 1

    await world.start([Stage.WEB, Stage.PLAN])
    await world.reach(QUEUED=3)
    await world.pass_time("2 hours")
    await world.sql("UPDATE notifications SET due_at = now() + '1h' WHERE channel = 'PUSH'")
    await world.sql("UPDATE providers SET held_by = 'test' WHERE name = 'fcm'")
    shown = await scrape(world)
    assert (shown("events_waiting"), shown("oldest_event_seconds")) == (0, 0)
    assert shown("queue_depth", channel="EMAIL") == 3
    assert 7200 <= shown("oldest_due_seconds", channel="EMAIL") < 7500
    assert shown("oldest_due_seconds", channel="PUSH") == 0
    assert shown("provider_paused", provider="fcm", cause="operator") == 1
    assert shown("provider_paused") == 1

    world.mailgun.fail(Fault(status=400), times=1)
    await world.start()
    await world.reach(SENT=2, FAILED=1)
    shown = await scrape(world)
    assert shown("queue_depth", channel="EMAIL") == shown("oldest_due_seconds") == 0
    assert shown("recent_messages", channel="EMAIL", status="SENT") == 2

    await world.pass_time("2 days")
    await world.sql("UPDATE processed_events SET received_at = received_at - interval '2 days'")
    shown = await scrape(world)
    assert shown("recent_messages") == shown("recent_events") == 0
    assert shown("failed_messages", channel="EMAIL") == 1


@pytest.mark.parametrize("statistics", ["SELECT", "ANALYZE"])
async def test_a_scrape_reads_neither_the_queue_nor_the_log(world, monkeypatch, statistics):
    monkeypatch.setattr(gauges, "_MOST_WAITING", 100)
    monkeypatch.setattr(gauges, "_MOST_RECENT", 100)
    ledger = await world.ledger()
    for filling in (
        "notifications (id, channel, event_type) SELECT n, 'EMAIL', 'OrderPaid'",
        "plan_queue (event, since) SELECT n, now()",
        """processed_events (outcome, source, position)
           SELECT CASE WHEN n < 5000 THEN 'stale' ELSE 'duplicate' END, '', ''""",
    ):
        await world.sql(f"INSERT INTO {filling} FROM generate_series(1, 20000) n")
    await world.sql(statistics)

    reading = await gauges.read(ledger)
    await world.stop()  # A connection reports what it has read when it closes.

    async def rows_read():
        rows = await world.sql(
            """SELECT relname, seq_tup_read + (
                   SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = t.relid)
               FROM pg_stat_user_tables t
               WHERE relname IN ('notifications', 'plan_queue', 'processed_events')"""
        )
        return all(count for _, count in rows) and dict(rows)

    assert reading.messages["EMAIL", "QUEUED"] == 20000
    assert reading.events_waiting == reading.recent_events["stale"] == 100
    assert max((read := await until(rows_read)).values()) < 500, read


async def test_a_doubt_is_stuck_once_it_is_overdue(world):
    world.mailgun.fail(Fault(reset=True))
    world.mailgun.log_fault = Fault(status=500)
    await world.start()
    await world.post(event("OrderDelivered"))
    await world.reach(IN_DOUBT=1)
    shown = await scrape(world)
    assert (shown("doubts"), shown("stuck_doubts")) == (1, 0)

    await world.pass_time("2 hours")

    assert (await scrape(world))("stuck_doubts", channel="EMAIL") == 1


async def test_a_doubt_that_no_provider_can_settle_is_stuck_at_once(world):
    world.smtp.fail(Fault(taken=True, reset=True))
    await world.start(providers=("smtp",))

    await world.post(event("OrderDelivered"))
    await until(lambda: world.sql("SELECT FROM notifications WHERE due_at IS NULL"))

    assert (await scrape(world))("stuck_doubts", channel="EMAIL") == 1


async def test_messages_whose_provider_is_no_longer_set_up_show_as_stuck(world):
    world.mailgun.fail(Fault(status=502), times=1)
    world.mailgun.fail(Fault(status=503))
    world.fcm.fail(Fault(status=503))
    await world.start()
    await world.post(event(), event("OrderDelivered"))
    await until(lambda: world.sql("SELECT FROM delivery_attempts HAVING count(result) = 3"))
    await world.stop()
    await world.pass_time("2 hours")

    await world.start(providers=["smtp"], fcm=None)
    shown = await scrape(world)

    assert shown("stuck_doubts", channel="EMAIL") == 1
    assert shown("oldest_due_seconds", channel="EMAIL") > 3600
    assert shown("oldest_due_seconds", channel="PUSH") > 3600
    await world.pass_time("30 days")
    await world.reach(IN_DOUBT=1, FAILED=1)
    await world.reach("PUSH", FAILED=1)
    assert world.smtp.count == 0


async def test_a_late_message_that_waits_for_its_contact_is_counted(world):
    await world.start([Stage.WEB, Stage.PLAN])
    await world.post(event("OrderDelivered"))
    await world.reach(QUEUED=1)
    await world.pass_time("1 hour")
    world.contacts.fail(Fault(status=503))
    before = (await scrape(world))("contact_waits_total")

    await world.start()
    await until(lambda: world.sql("SELECT FROM notifications WHERE last_error LIKE 'Waiting%'"))

    assert (await scrape(world))("contact_waits_total") > before


async def test_a_provider_that_refuses_our_key_shows_as_paused(world):
    await world.start(mailgun={"api_key": "wrong"})

    await world.post(event("OrderDelivered"))
    await until(lambda: world.sql("SELECT FROM providers WHERE paused_at IS NOT NULL"))

    assert (await scrape(world))("provider_paused", provider="mailgun", cause="fault") == 1


@asynccontextmanager
async def cable_to(database_url):
    """A URL for the same database, and an event without which no byte moves."""
    url, plugged_in = urlsplit(database_url), asyncio.Event()
    plugged_in.set()

    async def carry(source, sink):
        try:
            while data := await source.read(65536):
                await plugged_in.wait()
                sink.write(data)
        finally:
            sink.close()

    async def join(reader, writer):
        if url.hostname:
            far = await asyncio.open_connection(url.hostname, url.port or 5432)
        else:
            [folder], [port] = map(parse_qs(url.query).get, ("host", "port"))
            far = await asyncio.open_unix_connection(f"{folder}/.s.PGSQL.{port}")
        await asyncio.gather(carry(reader, far[1]), carry(far[0], writer), return_exceptions=True)

    server = await asyncio.start_server(join, "127.0.0.1", 0)
    user, port = url.netloc.rpartition("@")[0], server.sockets[0].getsockname()[1]
    try:
        yield f"postgresql://{user}@127.0.0.1:{port}{url.path}", plugged_in
    finally:
        plugged_in.set()
        server.close()


async def test_a_silent_database_fails_readiness_alone_and_leaves_no_stale_gauge(
    world, monkeypatch
):
    async with cable_to(world.database_url) as (url, plugged_in):
        service = await world.start(database_url=url)
        assert (await scrape(world))("queue_depth") == 0

        with monkeypatch.context() as hurry:
            hurry.setattr(probes, "_PATIENCE_SECONDS", 0.1)
            hurry.setattr(loops, "_HUNG_SECONDS", 0)
            plugged_in.clear()
            await until(service.loops.trouble)

            shown = await scrape(world)
            assert (shown("database_up"), shown("queue_depth")) == (0, None)
            assert shown("events_total") is not None
            assert (await world.call("GET", "/healthz"))[0] == 200
            status, problem = await world.call("GET", "/readyz")
            assert (status, problem["code"]) == (503, "DATABASE_UNAVAILABLE")

        plugged_in.set()
        await answers(world, "/readyz", 200)
        assert (await scrape(world))("database_up") == 1
        await world.stop()


async def test_a_read_only_database_is_not_ready(world):
    service = await world.start([Stage.WEB])
    name = urlsplit(world.database_url).path[1:]

    await world.sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    await service.ledger.pool.expire_connections()

    await answers(world, "/readyz", 503)
    assert (await world.call("GET", "/healthz"))[0] == 200


async def test_a_stage_that_hangs_fails_the_health_check(world, monkeypatch):
    monkeypatch.setattr(loops, "_HUNG_SECONDS", 0.2)
    await world.start([Stage.PLAN])
    await answers(world, "/healthz", 200)

    connection = await asyncpg.connect(world.database_url)
    await connection.execute("BEGIN; LOCK plan_queue")
    problem = await answers(world, "/healthz", 503)
    await connection.close()

    assert re.match(r"plan/\d is hung", problem["detail"])
    await answers(world, "/healthz", 200)


async def test_a_stage_that_dies_fails_the_health_check(world, monkeypatch):
    async def crash(*_):
        raise RuntimeError("a bug")

    monkeypatch.setattr(settle, "run", crash)
    monkeypatch.setattr("sendonce.service.log.exception", lambda *_, **__: None)
    await world.start()

    assert (await answers(world, "/healthz", 503))["detail"] == "settle is failing"
    assert (await world.call("GET", "/readyz"))[0] == 503
    assert (await scrape(world))("unhealthy_stages") == 1
