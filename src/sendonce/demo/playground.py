"""All that the service needs around it, made for one run and gone afterwards."""

import asyncio
import errno
import secrets
import socket
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sendonce import config, crypto
from sendonce.config.settings import Http, Settings
from sendonce.demo.kafka import KafkaRecord, MockKafka, Topic
from sendonce.demo.standins import Outside
from sendonce.embedded import Cluster
from sendonce.model import Misconfigured


@dataclass(frozen=True)
class Playground:
    settings: Settings
    outside: Outside
    topic: Topic

    async def publish(self, events: Sequence[Mapping[str, Any]]) -> None:
        """Put events on the topic, and wait until the service has read them."""
        # These calls are brief, and in a thread they could outlive Ctrl-C and the topic's closing.
        self.topic.publish(KafkaRecord(event, key=event["orderId"]) for event in events)
        while self.topic.unread():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


@asynccontextmanager
async def set_up(port: int) -> AsyncIterator[Playground]:
    """PostgreSQL, Kafka, the stand-ins, and settings that lead to these alone."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sendonce-demo-")))
        # Nothing here has to outlive a power cut.
        cluster = stack.enter_context(Cluster(folder, parameters={"fsync": "off"}))
        kafka = stack.enter_context(MockKafka())
        outside = await stack.enter_async_context(Outside(folder))
        ours = {
            "database_url": cluster.url(),
            "encryption_keys": [crypto.new_key()],
            "admin_token": secrets.token_urlsafe(36),
            "http": {"port": port},
            "kafka": {"bootstrap_servers": kafka.bootstrap_servers},
        }
        # Long, since a slow machine must not change the story.
        ours["contacts"] = outside.contacts.settings() | {"timeout": "10s"}
        settings = config.parse(outside.settings() | ours)
        kafka.create_topic(settings.kafka.topic, partitions=1)
        topic = Topic(kafka.bootstrap_servers, settings.kafka.topic, settings.kafka.group_id)
        yield Playground(settings, outside, stack.enter_context(closing(topic)))


def choose_port(wanted: int | None) -> int:
    """The port that was asked for; else the usual one if it is free; else 0, which is any."""
    usual = Http()
    port = usual.port if wanted is None else wanted
    try:
        socket.create_server((usual.host, port)).close()
    except OSError as error:
        if wanted is None:
            return 0
        cause = "is in use" if error.errno == errno.EADDRINUSE else "cannot be used"
        raise Misconfigured(f"--port: {port} {cause}; name another, or leave it out") from None
    return port
