"""What /metrics shows. Labels come from settings and enums, never from input."""

import collections
from collections.abc import Iterable

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from sendonce.model import EventOutcome, Status

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)

events = Counter("notification_events", "Events, by outcome.", ["outcome"])
created = Counter("notification_created", "Notifications made.", ["event_type", "channel"])
statuses = Counter("notification_status", "Moves of notifications to a status.", ["status"])
template_missing = Counter(
    "notification_template_missing", "Messages not made for want of a template or a variable."
)
retries = Counter("notification_retry", "Notifications queued again.", ["reason"])
failed = Counter("notification_failed", "Notifications that failed.")
provider_latency = Histogram(
    "notification_provider_latency_seconds", "Calls to providers.", ["provider"], buckets=_SECONDS
)
event_to_provider = Histogram(
    "notification_event_to_provider_latency_seconds",
    "From storing an event to the first call for its message.",
    buckets=(*_SECONDS, 600, 3600),
)
consumer_lag = Gauge("notification_consumer_lag", "Records waiting in this process's partitions.")
kafka_unreadable = Gauge("notification_kafka_unreadable", "1 while the topic cannot be read.")
contact_waits = Counter(
    "notification_contact_waits", "Times that a late message was put off for want of its contact."
)


def start_at_zero(messages: Iterable[tuple[str, str]]) -> None:
    """`increase()` misses the first step of a series that is born above zero."""
    for event_type, channel in messages:
        created.labels(event_type, channel)
    for counter, labels in (
        (events, EventOutcome),
        (statuses, [status for status in Status if status is not Status.SENDING]),
        (retries, ("try_later", "blocked", "doubt", "operator")),
    ):
        for label in labels:
            counter.labels(label)


def count(counter: Counter, labels: Iterable[str]) -> None:
    """Count a batch with one increment for each distinct label."""
    for label, times in collections.Counter(labels).items():
        counter.labels(label).inc(times)


def moved(to: Iterable[str]) -> None:
    """Count notifications that have just reached these statuses."""
    reached = list(to)
    count(statuses, reached)
    failed.inc(reached.count("FAILED"))


def made(notifications: Iterable[tuple[str, str]]) -> None:
    """Count new notifications, each given as its event type and channel."""
    for labels, times in collections.Counter(notifications).items():
        created.labels(*labels).inc(times)
        statuses.labels("QUEUED").inc(times)
