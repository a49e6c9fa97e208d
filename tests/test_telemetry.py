"""Traces and logs, from a real process."""

import json
import os
import pty
import re
import subprocess
import sys

from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from sendonce.demo.kafka import KafkaRecord
from tests.world import event

PARENT = "b7ad6b7169203331"


def traceparent(trace):
    return {"traceparent": f"00-{trace}-{PARENT}-01"}


async def test_a_trace_from_kafka_or_http_continues_to_the_provider_call(world, kafka):
    bodies = []

    async def collect(request):
        bodies.append(await request.read())
        return web.Response(content_type="application/x-protobuf")

    app = web.Application()
    app.router.add_post("/v1/traces", collect)
    by_kafka, by_http = "a" * 32, "b" * 32
    async with TestServer(app) as collector:
        telemetry = {"otlp_endpoint": str(collector.make_url(""))}
        process = await world.spawn(kafka=kafka.settings, telemetry=telemetry)
        kafka.publish([KafkaRecord(event("OrderDelivered", "1"), headers=traceparent(by_kafka))])
        await world.call(
            "POST",
            "/api/v1/events",
            json=event("OrderDelivered", "2"),
            headers=traceparent(by_http),
        )
        emails = await world.mailgun.wait_for(2)
        assert await process.end() == 0

    spans = [
        span
        for body in bodies
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]
    children = {(span.trace_id.hex(), span.parent_span_id.hex()): span for span in spans}
    sent = set()
    for trace in (by_kafka, by_http):
        parent = PARENT
        for name in ("intake", "plan", "send"):
            span = children[trace, parent]
            assert span.name == name
            parent = span.span_id.hex()
        sent |= {each.value.string_value for each in span.attributes if each.key == "message_id"}
    assert sent == {email.id for email in emails}
    assert b"example.com" not in b"".join(bodies)


async def test_unset_traces_load_no_sdk_and_the_log_is_json_with_no_line_for_a_message(
    world, monkeypatch
):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    process = await world.spawn()

    await world.call("POST", "/api/v1/events", json=event(), headers=traceparent("a" * 32))
    await world.idle()
    await process.end()

    lines = process.log.read_text().splitlines()
    imported = [line.split()[-1] for line in lines if line.startswith("import time:")]
    logged = [json.loads(line) for line in lines if not line.startswith("import time:")]
    assert world.mailgun.count == 1
    assert "sendonce.telemetry.traces" in imported
    # FastAPI imports OpenTelemetry's inert API by itself.
    assert not [name for name in imported if re.match(r"opentelemetry\.(sdk|exporter)", name)]
    assert all({"timestamp", "level", "event"} <= line.keys() for line in logged)
    said = [line["event"] for line in logged]
    assert said[said.index("ready") :] == ["ready", "stopped"]


async def test_a_tracer_that_the_host_installs_sees_no_search(world):
    instrumented = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
import runpy; runpy.run_module("sendonce", run_name="__main__")
"""
    process = await world.spawn("--roles=web", program=("-c", instrumented))

    await world.call("GET", "/api/v1/notifications?contact=ana.lopez@example.com")
    await process.end()

    assert "ana.lopez" not in process.log.read_text()


def test_a_terminal_gets_a_readable_line_that_is_masked_too():
    ours, theirs = pty.openpty()
    program = (
        "from sendonce.telemetry import logs; logs.configure('info');"
        "logs.log.info('bounced', to='ana.lopez@example.com')"
    )

    subprocess.run([sys.executable, "-c", program], stderr=theirs, check=True)
    line = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)

    assert "bounced" in line
    assert "a***@example.com" in line
    assert "{" not in line
