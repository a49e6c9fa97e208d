"""Writes the manual's two reference pages from the code: `python -m tests.reference`."""

import json
from datetime import timedelta
from pathlib import Path

import typer

from sendonce import cli
from sendonce.config import Settings
from sendonce.config.values import Section

DOCS = Path(__file__).parents[1] / "docs"
GENERATED = "<!-- Written by `python -m tests.reference`. Edit the code, not this page. -->"

SETTINGS = """\
# Settings

Settings come from a TOML file (`--config FILE` after any command, or `SENDONCE_CONFIG`), and the
environment overrides it: `mailgun.api_key` is `SENDONCE_MAILGUN__API_KEY`. An unknown or invalid
setting stops the start, and is named.

- Any setting can be read from a file: `api_key_file = "/run/secrets/mailgun"`.
- Durations read `"500ms"`, `"30s"`, `"5m"`, `"72h"` or `"90d"`.
- In the environment, a list is JSON or parted by commas, and a table is JSON.
- [Routes](routes.md) have a page of their own.
"""

COMMANDS = """\
# Commands

- Every command takes `--config FILE`, by default `$SENDONCE_CONFIG`. `demo` and `keys generate`
  read no settings.
- All but `demo` and `serve` take `--json`, and then print one JSON document, in the API's shapes.
  Counts, hints and progress go to standard error.
- An error is one line on standard error. The exit code is 2 for a wrong setting or argument, and 1
  for any other failure.
"""


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def spelled(value):
    if isinstance(value, tuple):
        return f"[{', '.join(map(spelled, value))}]"
    if isinstance(value, timedelta):
        units = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
        unit, size = next(each for each in units if value.total_seconds() % each[1] == 0)
        return f'"{value.total_seconds() // size:.0f}{unit}"'
    return json.dumps(value)


def settings(section=Settings, title="Top level"):
    fields = section.model_fields.items()
    inner = {name: field.default for name, field in fields if isinstance(field.default, Section)}
    rows = [
        [
            f"`{name}`",
            "" if f.default in (None, (), {}) else f"`{spelled(f.default)}`",
            f.description,
        ]
        for name, f in fields
        if name not in inner
    ]
    own = f"\n## {title}\n\n{table(['Setting', 'Default', 'Meaning'], rows)}"
    return own + "".join(settings(type(each), f"`[{name}]`") for name, each in inner.items())


def commands(group, prefix="sendonce"):
    for name, command in group.commands.items():
        if command.hidden:
            continue
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
            continue
        usage, rows = f"{prefix} {name}", []
        for parameter in command.params:
            shown = ", ".join(parameter.opts)
            if parameter.param_type_name == "argument":
                shown = (parameter.metavar or parameter.name).upper().strip("[]")
                usage += f" {shown}" if parameter.required else f" [{shown}]"
            if parameter.help and shown not in ("--config", "--json"):
                rows.append([f"`{shown}`", parameter.help])
        about = "\n\n".join(" ".join(part.split()) for part in command.help.split("\n\n"))
        options = f"\n{table(['Option', 'Meaning'], rows)}" if rows else ""
        yield f"\n## `{usage}`\n\n{about}\n{options}"


def pages():
    return {
        DOCS / "settings.md": f"{GENERATED}\n\n{SETTINGS}{settings()}",
        DOCS / "commands.md": f"{GENERATED}\n\n{COMMANDS}"
        + "".join(commands(typer.main.get_command(cli.app))),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
