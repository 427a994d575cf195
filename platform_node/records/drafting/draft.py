"""A draft and its text."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kinhash_protocol import limits
from kinhash_protocol.study import Column, Study
from platform_node.records.mapping import table_name, toml

_NUMBERED = "There is no id column, so rows are numbered. That suits only data whose rows will not move."


class LeftOutError(Exception):
    """Why a column is not in the draft. The reason is shared, so it quotes no value."""


def printable(text: str, most: int = 300) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text[: most * 4]).split())[
        :most
    ]


@dataclass
class Proposal:
    """One column's settings. Those that are empty or false are not written."""

    settings: dict[str, Any]
    comments: dict[str, str] = field(default_factory=dict)  # to go beside a setting
    decisions: list[str] = field(default_factory=list)  # guesses that change results, for a person to confirm
    rare: list[object] = field(default_factory=list)  # levels that were left out; never written

    def asking(self, decision: str) -> "Proposal":
        self.decisions.append(decision)
        return self

    @property
    def written(self) -> dict[str, Any]:
        # Every column keeps what lies outside it, so the draft does not show which have such a patient.
        settings = self.settings | {"out_of_range": "keep"}
        return {key: value for key, value in settings.items() if value or key == "weight"}

    def lines(self) -> list[str]:
        lines = [
            line
            for decision in self.decisions
            for line in textwrap.wrap(
                printable(decision, 2_000), 108, initial_indent="# DECIDE: ", subsequent_indent="#   "
            )
        ]
        for key, value in self.written.items():
            comment = printable(self.comments.get(key, ""), 2_000)
            text = toml(value)
            if key == "names":
                text = "[\n" + textwrap.indent(_wrapped(value), "  ") + "\n]"
            lines.append(f"{key} = {text}" + (f"  # {comment}" if comment else ""))
        return lines


def _wrapped(values: Sequence[object]) -> str:
    step = 10 if all(len(str(value)) < 9 for value in values) else 1
    return "\n".join(toml(list(values[at : at + step]))[1:-1] + "," for at in range(0, len(values), step))


@dataclass
class Draft:
    id: str
    name: str = "study"
    sites: Sequence[str] = ()
    number_rows: bool = False
    columns: dict[str, Proposal] = field(default_factory=dict)
    items: Proposal | None = None
    left_out: dict[str, str] = field(default_factory=dict)  # column -> why
    notes: list[str] = field(default_factory=list)  # for the steward alone; never written

    def add(self, name: str, proposal: Proposal, label: str = "", unit: str = "") -> None:
        """Take a column into the draft, unless a study could not hold it."""
        described = {"label": printable(label), "unit": printable(unit)}
        proposal.settings |= {key: text for key, text in described.items() if text and text != name}
        if not name.isprintable() or len(name) > limits.NAME_CHARS:
            raise LeftOutError("its name is too long, or holds a line break")
        if len(self.columns) == limits.COLUMNS:
            raise LeftOutError(f"a study holds at most {limits.COLUMNS:,} columns")
        try:
            Column.model_validate(proposal.written)
        except ValueError:
            raise LeftOutError("its levels or range do not make a valid column") from None
        self.columns[name] = proposal

    @property
    def decisions(self) -> dict[str, list[str]]:
        """Each decision, with the columns that it is about."""
        found: dict[str, list[str]] = {_NUMBERED: [self.id]} if self.number_rows else {}
        for name, proposal in ({"items": self.items} if self.items else self.columns).items():
            for decision in proposal.decisions:
                found.setdefault(decision, []).append(name)
        return found

    def study(self) -> Study:
        return Study.from_toml(self.text().encode(), "The draft")

    def text(self) -> str:
        sites = toml(list(self.sites or ["north", "south"]))
        lines = [
            "# A draft. Every site will see this file, so read it through before you share it.",
            "# A guess that changes results is marked DECIDE. The rest is routine:",
            "# - Delete the columns that the study does not need, and add units.",
            "# - Ranges are rounded and widened, and rare levels are left out. Add what is plausible.",
            '# - Levels with an order are "ordinal", lowest first. Codes with no order are "category".',
            '# - Mark outcomes with role = "outcome", and treatments with role = "treatment".',
            "",
            f"name = {toml(self.name)}",
            '# purpose = "What the study is for; stewards see this"',
            f"id = {toml(self.id)}  # its values never leave a site",
            *([f"# DECIDE: {_NUMBERED}", "number_rows = true"] if self.number_rows else []),
            f"sites = {sites}"
            if self.sites
            else f"# sites = {sites}  # needed before a coordinator takes it",
        ]
        for name, proposal in self.columns.items():
            lines += ["", table_name(name), *proposal.lines()]
        if self.items:
            lines += ["", "[items]", *self.items.lines()]
        if self.left_out:
            lines += ["", "# Left out:"]
            lines += [
                f"#   {printable(name, 80)}: {why}" for name, why in list(self.left_out.items())[:2_000]
            ]
        lines += ["", "# [privacy]  # these are the defaults", "# epsilon = 8.0", "# min_group = 10"]
        return "\n".join([*lines, "# queries_per_day = 100", ""])


def name_from(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:63] or "study"
