import base64
import subprocess
import sys
from importlib.metadata import version

import typer
from hypothesis import given, strategies

from sendonce import cli
from sendonce.cli import output


def commands(command, path=()):
    if not hasattr(command, "commands"):
        yield " ".join(path), [each for each in command.params if each.param_type_name == "option"]
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, (*path, name))


OPTIONS = dict(commands(typer.main.get_command(cli.app)))


def without(option):
    return {name for name, own in OPTIONS.items() if not any(option in each.opts for each in own)}


def test_every_command_takes_config_and_each_that_reports_json():
    assert without("--config") == set()
    assert without("--json") == {"demo", "serve"}


def test_every_option_says_what_it_is_for():
    shown = [(name, each) for name, own in OPTIONS.items() for each in own if not each.hidden]

    assert [(name, each.opts) for name, each in shown if not each.help] == []


async def test_a_key_can_be_made_before_its_settings_file(sendonce, tmp_path):
    made = await sendonce.json("keys", "generate", "--config", tmp_path / "not-yet.toml")

    assert len(base64.b64decode(made["key"])) == 32


def test_help_loads_none_of_the_service():
    command = [sys.executable, "-X", "importtime", "-m", "sendonce", "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)

    loaded = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {
        "asyncio",
        "asyncpg",
        "fastapi",
        "pydantic",
        "pyreqwest",
        "rich",
        "structlog",
    }


async def test_version(sendonce):
    assert await sendonce.text("--version") == f"sendonce {version('sendonce')}\n"


async def test_config_may_stand_anywhere(sendonce, tmp_path):
    file = tmp_path / "sendonce.toml"
    file.write_text('[templates]\nlocales = ["ru"]\nlocale = "ru"')

    for arguments in (
        ("--config", file, "events", "show", "e-1"),
        ("events", f"--config={file}", "show", "e-1"),
        ("events", "show", "e-1", "--config", file),
        ("events", "--config", file),
    ):
        assert await sendonce.refusal(*arguments) == "sendonce: templates.locale: no such setting"


async def test_a_mistake_is_one_line_that_names_it(sendonce, tmp_path):
    mistakes = {
        ("sned",): "Did you mean 'send'",
        ("notifications", "--status", "lost"): "--status",
        ("notifications", "--from", "yesterday"): "ISO 8601",
        ("notifications", "--size", "201"): "size",
        ("notifications", "--cursor", "x"): "cursor",
        ("notifications", "show", 10**30): "no such notification",
        ("notifications", "retry-all", "--order", "", "--yes"): "it is empty",
        ("events", "--order", "caf\udce9"): "orderId",
        ("templates", "show", "layout", "en", "--version", 10**30): "no template",
        ("templates", "import", tmp_path / "nowhere"): "nowhere",
        ("providers", "pause", "postmark"): "mailgun",
        ("suppressions", "add", "nobody"): "contact",
    }
    for arguments, cause in mistakes.items():
        assert cause in await sendonce.refusal(*arguments)


async def test_a_database_that_is_away_is_one_line(sendonce, tmp_path):
    away = f"postgresql:///sendonce?host={tmp_path}"
    assert "database" in await sendonce.refusal("events", database_url=away)


@given(strategies.text(strategies.characters(categories=["Cc", "Cf", "Cs", "Zl", "Zp", "Ll"])))
def test_a_cell_is_one_line_that_a_terminal_will_not_obey(text):
    assert output.cell(text).isprintable()


def test_a_table_keeps_text_whole_and_as_it_is(capsys):
    long_id = "order-" + "9" * 300
    output.print_table(("id", "note"), [(long_id, "[red]Заказ[/] \x1b[2J"), ("注文", None)])

    assert capsys.readouterr().out.splitlines() == [
        f"{'ID':306}  NOTE",
        f"{long_id}  [red]Заказ[/] \\x1b[2J",
        f"注文{'':302}  -",
    ]
