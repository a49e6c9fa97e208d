"""All that the service needs around it, made for one run and gone afterwards."""

import asyncio
import errno
import secrets
import socket
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sendonce import config, crypto
from sendonce.config.settings import Http, Kafka, Settings
from sendonce.demo.kafka import KafkaRecord, MockKafka, Topic
from sendonce.demo.standins import Outside
from sendonce.embedded import Cluster
from sendonce.model import Misconfigured


class Servers(NamedTuple):
    folder: Path
    database_url: str
    bootstrap_servers: str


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


@contextmanager
def servers() -> Iterator[Servers]:
    """PostgreSQL and Kafka, each in a process of its own."""
    with (
        tempfile.TemporaryDirectory(prefix="sendonce-demo-") as folder,
        # Nothing here has to outlive a power cut.
        Cluster(Path(folder), parameters={"fsync": "off", "shared_buffers": "32MB"}) as cluster,
        MockKafka() as kafka,
    ):
        kafka.create_topic(Kafka().topic, partitions=1)
        yield Servers(Path(folder), cluster.url(), kafka.bootstrap_servers)


@asynccontextmanager
async def surround(servers: Servers, port: int) -> AsyncIterator[Playground]:
    """Add the stand-ins, and settings that lead to these alone: none comes from the user."""
    async with Outside(servers.folder) as outside:
        settings = config.parse(
            outside.settings()
            | {
                "database_url": servers.database_url,
                "encryption_keys": [crypto.new_key()],
                "admin_token": secrets.token_urlsafe(36),
                "http": {"port": port},
                "kafka": {"bootstrap_servers": servers.bootstrap_servers},
            }
        )
        kafka = settings.kafka
        with closing(Topic(servers.bootstrap_servers, kafka.topic, kafka.group_id)) as topic:
            yield Playground(settings, outside, topic)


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
