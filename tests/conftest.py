"""What every test gets: a database of its own, and an environment without our settings.

TEST_DATABASE_URL names a server of your own, as a role that may create databases.
TEST_POSTGRES_MAJOR picks the version of the private one, which is downloaded if need be.
"""

import asyncio
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import asyncpg
import hypothesis
import pytest

from sendonce.embedded import Cluster

pytest.register_assert_rewrite("tests.world")
pytest_plugins = ["tests.kafka", "tests.fixtures"]

hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("repeatable")


def pytest_configure():
    from tests.world import forget_settings  # Not before its asserts are set to be rewritten.

    forget_settings()


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nNo test may be skipped in CI.", red=True)
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def server_url(tmp_path_factory):
    """One PostgreSQL server for each of pytest's workers."""
    if own := os.environ.get("TEST_DATABASE_URL"):
        yield own
        return
    major = int(os.environ.get("TEST_POSTGRES_MAJOR") or 0) or None
    # Dropping a database forces a checkpoint, and no test cuts the power.
    parameters = {"fsync": "off", "shared_buffers": "64MB"}
    with Cluster(tmp_path_factory.mktemp("pg"), major=major, parameters=parameters) as cluster:
        yield cluster.url()


@pytest.fixture
def database_url(server_url):
    """A fresh, empty database."""
    name = f"test_{uuid.uuid4().hex}"
    _execute(server_url, f"CREATE DATABASE {name} TEMPLATE template0 STRATEGY file_copy")
    server = urlsplit(server_url)
    yield f"{server.scheme}://{server.netloc}/{name}?{server.query}".removesuffix("?")
    _execute(server_url, f"DROP DATABASE {name} WITH (FORCE)")


def _execute(url, statement):
    async def execute():
        connection = await asyncpg.connect(url)
        try:
            await connection.execute(statement)
        finally:
            await connection.close()

    # In a thread, to leave the test's own event loop alone.
    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, execute()).result()
