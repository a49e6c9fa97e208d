"""The private PostgreSQL: shared, private, durable, and gone with its last user."""

import asyncio
import fcntl
import os
import pwd
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import asyncpg
import pytest

from sendonce import config, crypto, embedded
from sendonce.embedded import Cluster, binaries
from sendonce.model import Misconfigured

# Holds the cluster until its input closes. Like the service, it outlasts a signal to drain.
USER = """
import signal, sys
from sendonce import config, embedded
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: print("draining", flush=True))
with embedded.provide(config.parse({"data_dir": sys.argv[1]})) as settings:
    secrets = (settings.database_url, *settings.encryption_keys, settings.admin_token)
    print(*(secret.get_secret_value() for secret in secrets), flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def start_user():
    started = []

    def start(folder):
        command = [sys.executable, "-c", USER, folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen(command, text=True, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for user in started:
        with user:
            user.kill()


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """One cluster for the tests that need no new one: making it is the slow part."""
    folder = tmp_path_factory.mktemp("made")
    with provide(folder):
        return folder


@pytest.fixture
def folder(made):
    wait_until(lambda: not running(made))
    return made


def provide(folder, **more):
    return embedded.provide(config.parse({"data_dir": folder, **more}))


def url_of(user):
    return user.stdout.readline().split()[0]


def leave(user):
    user.stdin.close()
    assert user.wait() == 0


def ask(url, query):
    async def run():
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetchval(query)
        finally:
            await connection.close()

    return asyncio.run(run())


def answers(url):
    try:
        return ask(url, "SELECT true")
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
        return False


def running(folder):
    with (folder / "server.lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_settings_with_a_database_are_left_alone(tmp_path):
    given = {"database_url": "postgresql:///own", "encryption_keys": [crypto.new_key()]}
    settings = config.parse({"data_dir": tmp_path, **given})

    with embedded.provide(settings) as provided:
        assert provided is settings
    assert not list(tmp_path.iterdir())


def test_processes_that_start_together_share_one_cluster_until_the_last_leaves(
    tmp_path, start_user
):
    *first, last = users = [start_user(tmp_path / "new") for _ in range(3)]
    [line] = {user.stdout.readline() for user in users}
    url = line.split()[0]
    started = ask(url, "SELECT pg_postmaster_start_time()")

    for user in first:
        leave(user)
    assert ask(url, "SELECT pg_postmaster_start_time()") == started

    leave(last)
    assert not answers(url)
    assert not running(tmp_path / "new")


def test_cluster_outlives_a_killed_starter_and_stops_with_the_last_killed_user(folder, start_user):
    starter = start_user(folder)
    url = url_of(starter)
    started = ask(url, "SELECT pg_postmaster_start_time()")
    joiner = start_user(folder)
    url_of(joiner)

    starter.kill()
    assert starter.stdout.read() == ""
    leave(start_user(folder))
    assert ask(url, "SELECT pg_postmaster_start_time()") == started

    joiner.kill()
    wait_until(lambda: not running(folder))
    assert not answers(url)


def test_restart_straight_after_a_kill_finds_the_data(folder, start_user):
    user = start_user(folder)
    ask(url_of(user), "CREATE TABLE before_kill AS SELECT 7 AS n")

    user.kill()
    with provide(folder) as settings:
        assert ask(settings.database_url.get_secret_value(), "SELECT n FROM before_kill") == 7


def test_signals_to_the_process_group_leave_the_database_up_for_draining(folder, start_user):
    user = start_user(folder)
    url = url_of(user)
    started = ask(url, "SELECT pg_postmaster_start_time()")

    for number in (signal.SIGINT, signal.SIGTERM):
        os.killpg(user.pid, number)
        assert user.stdout.readline() == "draining\n"
        assert ask(url, "SELECT pg_postmaster_start_time()") == started

    leave(user)
    assert not running(folder)


def test_crashed_server_comes_back_with_what_was_committed_though_its_starter_left(
    folder, start_user
):
    starter = start_user(folder)
    url_of(starter)
    with Cluster(folder) as cluster:
        leave(starter)
        ask(cluster.url(), "CREATE TABLE before_crash AS SELECT 7 AS n")
        crashed = cluster.pid

        cluster.crash()

        wait_until(lambda: answers(cluster.url()))
        assert cluster.pid != crashed
        assert ask(cluster.url(), "SELECT n FROM before_crash") == 7


def test_pid_file_left_by_a_power_cut_does_not_block_the_start(folder):
    with Cluster(folder) as cluster:
        left_behind = (folder / "postgres/postmaster.pid").read_text().split("\n", 1)[1]
    # After a reboot, the number may belong to any process of the same account.
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, **embedded.keeper.account()) as stranger:
        (folder / "postgres/postmaster.pid").write_text(f"{stranger.pid}\n{left_behind}")

        with Cluster(folder) as cluster:
            assert answers(cluster.url())
        assert stranger.poll() is None


def test_server_is_durable_utf8_and_closed_to_other_accounts(folder):
    (folder / "postgres").chmod(0o775)
    with Cluster(folder) as cluster:
        for name in ("fsync", "synchronous_commit", "full_page_writes"):
            assert ask(cluster.url(), f"SHOW {name}") == "on"
        assert ask(cluster.url(), "SHOW server_encoding") == "UTF8"
        assert ask(cluster.url(), "SHOW listen_addresses") == ""
        [socket] = [file for file in folder.rglob(".s.*") if file.is_socket()]
        for private in (socket, socket.parent, folder / "encryption_keys", folder / "admin_token"):
            assert stat.S_IMODE(private.stat().st_mode) & 0o077 == 0
        assert socket.stat().st_uid == (os.geteuid() or pwd.getpwnam("nobody").pw_uid)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_server_log_holds_no_values(folder):
    with Cluster(folder) as cluster, pytest.raises(asyncpg.DataError, match="anna@"):
        ask(cluster.url(), "SELECT 'anna@example.com'::int")

    log = (folder / "postgres.log").read_text()
    assert "ready to accept connections" in log
    assert "anna" not in log


def test_secrets_are_made_once_and_given_ones_win(folder):
    key = crypto.new_key()
    stored = [(folder / name).read_text().strip() for name in ("encryption_keys", "admin_token")]

    with provide(folder) as kept, provide(folder, encryption_keys=[key], admin_token="t") as given:
        for settings, expected in ((kept, stored), (given, [key, "t"])):
            secrets = (*settings.encryption_keys, settings.admin_token)
            assert [secret.get_secret_value() for secret in secrets] == expected


@pytest.mark.parametrize("remains", [None, "", "not a key"])
def test_lost_key_is_reported_and_never_replaced(tmp_path, remains):
    (tmp_path / "postgres").mkdir()
    keys = tmp_path / "encryption_keys"
    if remains is not None:
        keys.write_text(remains)

    with pytest.raises(Misconfigured, match=r"^encryption_keys"), provide(tmp_path):
        pass
    assert (keys.read_text() if keys.exists() else None) == remains


def test_kill_during_the_first_start_leaves_a_folder_that_starts(tmp_path, start_user):
    user = start_user(tmp_path)
    wait_until(lambda: list(tmp_path.glob("postgres*/PG_VERSION")))
    user.kill()

    with provide(tmp_path) as settings:
        assert answers(settings.database_url.get_secret_value())


@pytest.mark.parametrize("name", ["Моя папка & 100%+", "a,b", "long" * 40], ids=range(3))
def test_cluster_can_be_moved_to_any_folder(folder, tmp_path_factory, name):
    moved = folder.rename(tmp_path_factory.mktemp("m") / name)
    try:
        with Cluster(moved) as cluster:
            assert answers(cluster.url())
    finally:
        moved.rename(folder)
    [host] = parse_qs(urlsplit(cluster.url()).query)["host"]
    assert not Path(host).parent.exists()


def test_data_dir_that_is_a_file_is_named(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(Misconfigured, match=r"^data_dir: .*file: "), provide(tmp_path / "file"):
        pass


def test_server_that_cannot_start_says_why_in_one_line(folder):
    broken = Cluster(folder, parameters={"max_connections": "many"})

    with pytest.raises(Misconfigured, match=r"^data_dir: .*max_connections.*log\)$"), broken:
        pass
    assert not running(folder)


def test_programs_of_another_version_are_never_used(monkeypatch):
    monkeypatch.setattr(binaries, "_downloaded", lambda major: f"download {major}")

    assert binaries.find(99) == "download 99"
