import subprocess
import sys
from importlib.metadata import version

import typer
from hypothesis import given, strategies

from sendonce import cli
from sendonce.cli import output


def commands(command, path=()):
    if not hasattr(command, "commands"):
        yield path, {name for parameter in command.params for name in parameter.opts}
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, (*path, name))


def test_every_command_takes_config_and_each_that_reports_json():
    options = dict(commands(typer.main.get_command(cli.app)))

    del options["keys", "generate"]  # It is for making the settings.
    assert [path for path, names in options.items() if "--config" not in names] == []
    without_json = {path[0] for path, names in options.items() if "--json" not in names}
    assert without_json <= {"demo", "serve", "keys", "kinds", "ledger"}


def test_help_loads_none_of_the_service():
    command = [sys.executable, "-X", "importtime", "-m", "sendonce", "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)

    loaded = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {
        "aiohttp",
        "asyncio",
        "asyncpg",
        "fastapi",
        "pydantic",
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
        ("notifications", "--from", "yesterday"): "2027-01-15",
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
