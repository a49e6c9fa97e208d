"""librdkafka's mock broker: the real protocol, with groups, commits and rebalances.

It keeps 5 MiB a partition and silently drops what is older; `Topic.publish` can wait for room.
This file is also the broker's program, so it imports nothing of ours.
"""

import ctypes
import json
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple, Self

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition, cimpl

_TIMEOUT = 30
# Under the 5 MiB even if all of it goes to one partition.
_ROOM_BYTES = 4 * 2**20
_RECORD_OVERHEAD = 100


class MockKafka:
    """A one-broker cluster in a process that ends with ours, even if we are killed."""

    bootstrap_servers: str

    def __enter__(self) -> Self:
        # A session of its own, or Ctrl-C would stop the broker before its clients.
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.bootstrap_servers = self._ask("address")
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def create_topic(self, name: str, partitions: int = 4) -> None:
        self._ask(f"create {name} {partitions}")

    def stop(self) -> None:
        """Drop every connection and refuse new ones. Records and offsets are kept."""
        self._ask("stop")

    def start(self) -> None:
        self._ask("start")

    def _ask(self, command: str) -> str:
        assert self._process.stdin and self._process.stdout
        print(command, file=self._process.stdin, flush=True)
        if answer := self._process.stdout.readline():
            return answer.strip()
        raise RuntimeError(f"The mock Kafka broker ended at `{command}`.")


class KafkaRecord(NamedTuple):
    value: bytes | str | Mapping[str, Any] | None
    """A mapping is sent as JSON."""
    key: str | None = None
    headers: Mapping[str, Any] | Sequence[tuple[str, Any]] = ()
    timestamp_ms: int = 0
    """0 is now."""


Publishable = KafkaRecord | bytes | str | Mapping[str, Any] | None


class Topic:
    """A topic as its producer and one consumer group see it, on any broker. Calls block."""

    def __init__(self, bootstrap_servers: str, name: str, group_id: str) -> None:
        self.name = name
        common = {"bootstrap.servers": bootstrap_servers, "log_level": 2}
        self._producer = Producer(common | {"linger.ms": 1, "enable.idempotence": True})
        self._observer = Consumer(common | {"group.id": group_id, "enable.auto.commit": False})

    def publish(self, records: Iterable[Publishable], *, paced: bool = False) -> None:
        """Return once the broker has them all.

        Paced, it lets the group catch up before the mock would drop anything.
        """
        errors: list[KafkaError] = []
        unread = 0

        def delivered(error: KafkaError | None, _message: object) -> None:
            if error:
                errors.append(error)

        for given in records:
            record = given if isinstance(given, KafkaRecord) else KafkaRecord(given)
            value = record.value
            value = json.dumps(value) if isinstance(value, Mapping) else value
            value = value.encode() if isinstance(value, str) else value
            headers = record.headers
            pairs = list(headers.items() if isinstance(headers, Mapping) else headers)
            size = len(value or b"") + len(str(pairs)) + _RECORD_OVERHEAD
            if (unread := unread + size) > _ROOM_BYTES:
                self._flush(errors)
                if paced:
                    self.wait_until_read()
                unread = size
            self._producer.produce(
                self.name,
                value,
                record.key,
                headers=pairs,
                timestamp=record.timestamp_ms,
                on_delivery=delivered,
            )
        self._flush(errors)

    def committed(self) -> int:
        """How many records the group has committed."""
        return sum(offset for _, offset, _ in self._offsets())

    def unread(self) -> int:
        """How many it has yet to commit. Raises if the broker has dropped one of those."""
        offsets = self._offsets()
        if dropped := sum(max(0, first - offset) for first, offset, _ in offsets):
            raise AssertionError(f"The broker dropped {dropped} records before they were read.")
        return sum(end - offset for _, offset, end in offsets)

    def wait_until_read(self, timeout: float = 120) -> None:
        deadline = time.monotonic() + timeout
        while unread := self.unread():
            if time.monotonic() > deadline:
                raise TimeoutError(f"{unread} records are still unread.")
            time.sleep(0.02)

    def close(self) -> None:
        self._observer.close()

    def _flush(self, errors: list[KafkaError]) -> None:
        if left := self._producer.flush(_TIMEOUT):
            raise TimeoutError(f"The broker has not taken {left} records.")
        if errors:
            raise KafkaException(errors[0])

    def _offsets(self) -> list[tuple[int, int, int]]:
        """For each partition: the first kept, the group's next, and the end."""
        known = self._observer.list_topics(self.name, _TIMEOUT).topics[self.name].partitions
        partitions = [TopicPartition(self.name, number) for number in known]
        offsets = []
        for partition in self._observer.committed(partitions, _TIMEOUT) if partitions else ():
            first, end = self._observer.get_watermark_offsets(partition, _TIMEOUT)
            offsets.append((first, max(partition.offset, 0), end))
        return offsets


def publish(bootstrap_servers: str, topic: str, records: Iterable[Publishable]) -> None:
    with closing(Topic(bootstrap_servers, topic, group_id="publisher")) as target:
        target.publish(records)


def _serve() -> None:
    """Obey commands until the parent's pipe closes."""
    # confluent-kafka can start the mock, but wraps none of the calls that steer it.
    library = ctypes.CDLL(cimpl.__file__)

    def call(name: str, result: Any, *arguments: object) -> Any:
        function = getattr(library, f"rd_kafka_{name}")
        function.restype = result
        return function(*arguments)

    def create(name: str, *arguments: object) -> ctypes.c_void_p:
        return ctypes.c_void_p(call(name, ctypes.c_void_p, *arguments))

    no_text = (None, ctypes.c_size_t(0))
    settings = create("conf_new")
    call("conf_set", ctypes.c_int, settings, b"log_level", b"2", *no_text)
    cluster = create("mock_cluster_new", create("new", 0, settings, *no_text), 1)
    call("mock_group_initial_rebalance_delay_ms", None, cluster, 0)
    for line in sys.stdin:
        match line.split():
            case ["create", name, partitions]:
                call("mock_topic_create", ctypes.c_int, cluster, name.encode(), int(partitions), 1)
            case ["stop"]:
                call("mock_broker_set_down", ctypes.c_int, cluster, 1)
            case ["start"]:
                call("mock_broker_set_up", ctypes.c_int, cluster, 1)
        print(call("mock_cluster_bootstraps", ctypes.c_char_p, cluster).decode(), flush=True)


if __name__ == "__main__":
    _serve()
