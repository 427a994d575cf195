"""The manual stays true to the product."""

import re
from pathlib import Path

import pytest
import typer

from kinhash.cli import app

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SHARED = {"--home", "--json", "--by", "--map"}


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def test_the_reference_has_every_command_with_exactly_its_options():
    usages = re.findall(r"`([^`]+)`", (ROOT / "docs/command-line.md").read_text())
    for name, command in commands(typer.main.get_command(app)):
        (usage,) = [usage for usage in usages if f"{usage} ".startswith(f"{name} ")]
        options = [option for option in command.params if not getattr(option, "hidden", False)]
        flags = {
            min(names, key=len)
            for option in options
            for names in (option.opts, option.secondary_opts)
            if names
        }
        assert set(re.findall(r"(?<!\w)-[-a-z]+", usage)) == {f for f in flags if f[0] == "-"} - SHARED, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                file
            )
