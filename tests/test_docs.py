"""The manual's examples run as they are written, but for ports, hosts and folders."""

import asyncio
import json
import os
import re
import signal
import socket
import sys
import tomllib
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sendonce import cli, config, crypto
from sendonce.demo.standins.smtp import Smtp

ROOT = Path(__file__).parent.parent


def section(page, heading):
    return (ROOT / page).read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.M | re.S)


@pytest.fixture
async def smtp(tmp_path):
    server = Smtp(tmp_path, keep=True)
    server.login = ("user", "password")
    await server.start()
    yield server
    await server.stop()


def here(text, smtp):
    assert "mail.example.com:587" in text, "it would reach a server that is not the test's"
    return text.replace("mail.example.com:587", f"127.0.0.1:{smtp.port}")


@asynccontextmanager
async def shell(script, folder):
    """Run a script that leaves `serve` running, yield the outcomes that it printed, and stop it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = script.replace("127.0.0.1:8090", f"127.0.0.1:{port}")
    ours = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "SENDONCE_HTTP__PORT": str(port),
        "SENDONCE_DATA_DIR": str(folder / "data"),
    }
    bash = await asyncio.create_subprocess_exec(
        *("bash", "-ec", f"{script}\nprintf '\\0'; read -r _ || kill $!; wait $!"),
        cwd=folder,
        env=os.environ | ours,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        printed = (await bash.stdout.readuntil(b"\0")).decode()
        yield re.findall(r'"outcome":"(\w+)"', printed)
        bash.stdin.close()
        assert await bash.wait() == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(bash.pid, signal.SIGTERM)


def smallest_set_ups():
    """The manual's, and the README's where that differs."""
    [script] = blocks(section("docs/production.md", "The smallest set-up"), "sh")
    shown = blocks((ROOT / "README.md").read_text(), "sh")
    return [script, *(each for each in shown if "SMTP__URL" in each and each != script)]


@pytest.mark.parametrize("script", smallest_set_ups(), ids=lambda _: "script")
async def test_the_smallest_set_up_sends_one_email(script, smtp, tmp_path):
    again = script[script.index("curl") :]

    async with shell(here(script + again, smtp), tmp_path) as outcomes:
        assert outcomes == ["accepted", "duplicate"]
        await smtp.wait_for(1)

    [email] = smtp.taken
    assert email.to == "ana@example.com"
    assert "RA123456789" in email.text


async def test_the_library_gets_the_results_in_its_table(smtp, tmp_path):
    example = section("docs/routes.md", "An example: a library")
    [settings] = blocks(example, "toml")
    (tmp_path / "sendonce.toml").write_text(here(settings, smtp))
    results = re.findall(r"^\|.*\| `(\w+)` \|(.*)\|$", example, re.M)
    subjects = sorted(subject.strip() for _, subject in results if subject.strip())

    async with shell("".join(blocks(example, "sh")), tmp_path) as outcomes:
        assert outcomes == [outcome for outcome, _ in results]
        await smtp.wait_for(3)

    assert sorted(email.subject for email in smtp.taken) == subjects


@pytest.mark.parametrize("page", ["production", "deployment", "monitoring"])
def test_the_settings_shown_are_valid(page, tmp_path):
    shown = blocks((ROOT / f"docs/{page}.md").read_text(), "toml")
    (tmp_path / "secret").write_text(crypto.new_key())

    assert shown
    for block in shown:
        block = re.sub(r'"/run/secrets/\w+"', json.dumps(str(tmp_path / "secret")), block)
        config.parse({"data_dir": tmp_path} | tomllib.loads(block))


@pytest.mark.parametrize("page", ["runbook", "production", "deployment", "monitoring", "routes"])
def test_the_commands_named_exist_with_their_options(page):
    commands = re.findall(
        r"`sendonce ([a-z][^`]*)`", text := (ROOT / f"docs/{page}.md").read_text()
    )
    commands += re.findall(r"^sendonce ([^&\n]+)", "".join(blocks(text, "sh")), re.M)

    assert commands
    for command in commands:
        assert CliRunner().invoke(cli.app, [*command.split(), "--help"]).exit_code == 0, command
