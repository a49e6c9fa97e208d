"""Kafka for tests: the broker at TEST_KAFKA_SERVERS, or else librdkafka's mock."""

import os
import uuid
from contextlib import closing

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from sendonce.demo.kafka import MockKafka, Topic


class FreshTopic(Topic):
    """A topic and a group that nobody has used. `settings` is the `kafka` section."""

    def __init__(self, servers):
        name = f"test-{uuid.uuid4().hex}"
        super().__init__(servers, name, group_id=name)
        self.settings = {
            "bootstrap_servers": servers,
            "topic": name,
            "group_id": name,
            "options": {
                # A real broker allows no session shorter than six seconds.
                "session.timeout.ms": 6000 if os.environ.get("TEST_KAFKA_SERVERS") else 3000,
                "heartbeat.interval.ms": 200,
                # The mock sits this out even when a record arrives.
                "fetch.wait.max.ms": 20,
            },
        }


@pytest.fixture(scope="session")
def kafka_mock():
    with MockKafka() as mock:
        yield mock


@pytest.fixture(scope="session")
def kafka_servers(request):
    return (
        os.environ.get("TEST_KAFKA_SERVERS")
        or request.getfixturevalue("kafka_mock").bootstrap_servers
    )


@pytest.fixture
def kafka(request, kafka_servers):
    """Four empty partitions."""
    with closing(FreshTopic(kafka_servers)) as topic:
        if os.environ.get("TEST_KAFKA_SERVERS"):
            admin = AdminClient({"bootstrap.servers": kafka_servers})
            admin.create_topics([NewTopic(topic.name, 4)])[topic.name].result()
        else:
            request.getfixturevalue("kafka_mock").create_topic(topic.name)
        yield topic
