"""Commands that have commands."""

from typing import Any

import typer
from typer.core import TyperGroup


class Group(TyperGroup):
    """Alone it lists, and `--config` and `--json` may stand before its command as well as after."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        shared: list[str] = []
        while args and args[0].partition("=")[0] in ("--config", "--json"):
            length = 2 if args[0] == "--config" else 1
            shared, args = shared + args[:length], args[length:]
        first = args[0] if args else "-"
        if "list" in self.commands and first.startswith("-") and first != "--help":
            args = ["list", *args]
        return super().parse_args(ctx, args + shared)


def group(help: str) -> typer.Typer:
    return typer.Typer(cls=Group, help=help)
