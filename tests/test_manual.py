"""The manual keeps up with the code."""

import re

import pytest
import typer

from sendonce import cli
from tests import reference

ROOT = reference.DOCS.parent
PAGES = sorted([*ROOT.glob("*.md"), *reference.DOCS.glob("*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_references_are_those_that_the_code_gives():
    for path, text in reference.pages().items():
        assert path.read_text("utf-8") == text, "run `python -m tests.reference`"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text("utf-8")))

    assert listed == {page.name for page in reference.DOCS.glob("*.md")}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_exist(page):
    text = page.read_text("utf-8")

    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"

    blocks = "\n".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    lines = re.findall(r"`sendonce ([a-z][^`]*)`", text) + re.findall(r"(?m)^sendonce (.*)", blocks)
    for line in lines:
        command, words = typer.main.get_command(cli.app), re.split(r"[#|]", line)[0].split()
        while hasattr(command, "commands") and words and not words[0].startswith("-"):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        command = getattr(command, "commands", {}).get("list", command)
        known = {"--help", *(name for parameter in command.params for name in parameter.opts)}
        assert {word for word in words if word.startswith("--")} <= known, line
