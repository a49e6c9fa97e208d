"""Spans that continue an event's `traceparent`. Unless configured, the SDK is never imported."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

_tracer: "Tracer | None" = None


def configure(endpoint: str) -> Callable[[], None]:
    """Start exporting, and return what stops it."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    global _tracer
    provider = TracerProvider(resource=Resource.create({"service.name": "sendonce"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{endpoint}/v1/traces")))
    _tracer = provider.get_tracer("sendonce")
    return provider.shutdown


def span(name: str, parent: str | None, **attributes: str) -> AbstractContextManager[str | None]:
    """Time a step. It yields the `traceparent` to store for the step that follows."""
    return _record(_tracer, name, parent, attributes) if _tracer else nullcontext(parent)


@contextmanager
def _record(
    tracer: "Tracer", name: str, parent: str | None, attributes: dict[str, str]
) -> Iterator[str | None]:
    from opentelemetry.propagate import extract, inject

    carrier = {"traceparent": parent} if parent else {}
    # An exception's text is not masked, so it stays out.
    with tracer.start_as_current_span(
        name,
        extract(carrier),
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ):
        inject(carrier)
        yield carrier.get("traceparent")
