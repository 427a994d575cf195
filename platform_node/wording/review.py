"""A study's review: what a privacy officer needs to know before the site approves it.

The page is mailed around, so nothing that `describe` returns holds a patient's id or value.
"""

import math
import tomllib
from collections import Counter
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from kinhash_protocol import limits
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.study import Column, Hashing, Privacy, Study
from platform_node.maths.accounting import colluding_epsilon, worst_case_auc
from platform_node.maths.budget import shares_of
from platform_node.records.report import Finding, Report
from platform_node.wording.amendments import changes
from platform_node.wording.words import FILTERS, condition, series

_TEXTS = Environment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
_TEXTS.filters |= FILTERS


def describe(facts: dict[str, Any], data: Report | None, command: str) -> dict[str, Any]:
    """The node's `facts`, with what they mean for this site."""
    study, previous = Study.from_mapping(facts["definition"], "the manifest"), facts["previous"]
    return facts | {
        "study": study.name,
        "purpose": study.purpose,
        "reviewed_at": timestamp(),
        "columns": _columns(study, data),
        "changes": previous and [change._asdict() for change in changes(previous, facts)],
        **_wording(study, facts),
        "data": data and _data(study, data),
        "approve_command": command,
    }


def _wording(study: Study, facts: dict[str, Any]) -> dict[str, list[dict[str, str]]]:
    others = [site for site in facts["members"] if site != facts["site"]]
    tuned = study.hashing.scheme == "tuned"
    noisy = tuned and study.privacy.epsilon != "none"
    colluders = sorted({2, len(others)}) if noisy and len(others) > 1 else []
    names = {
        "tuned": tuned,
        "noisy": noisy,
        "exact": tuned and study.privacy.search == "exact",
        "outdated": facts["protocol"] != limits.PROTOCOL_VERSION,
        "has_items": bool(study.items),
        "outcomes": bool(shares_of(study).outcomes),
        "candidates": study.hashing.candidates,
        "usual_candidates": Hashing().candidates,
        "worst_auc": math.ceil(100 * worst_case_auc(study.epsilon)) / 100,
        "colluding": [
            (
                count,
                math.ceil(
                    10 * colluding_epsilon(study.epsilon, shares_of(study).model, count, len(others) + 1)
                )
                / 10,
            )
            for count in colluders
        ],
        "epsilon": study.epsilon,
        "delta": f"{facts['delta']:f}",
        "min_group": study.privacy.min_group,
        "quota": facts["quota"],
        "others": others,
        "answers": bool(others and facts["answers_queries"] and facts["quota"]),
        "answers_queries": facts["answers_queries"],
        "what_if": facts["what_if"],
        "matches": limits.MATCHES,
        "usual": Privacy(),
        "site": facts["site"],
    }
    sections = tomllib.loads(files("platform_node.wording").joinpath("disclosures.toml").read_text("utf-8"))
    return {
        section: [
            {
                key: _TEXTS.from_string(text).render(names).strip()
                for key, text in entry.items()
                if key != "when"
            }
            for entry in entries
            if _TEXTS.compile_expression(entry.get("when", "true"), undefined_to_none=False)(names)
        ]
        for section, entries in sections.items()
    }


def _columns(study: Study, data: Report | None) -> list[dict[str, Any]]:
    """Items share one definition, so they get one row."""
    shares = {entry.column: entry.share for entry in data.coverage} if data else {}
    columns: dict[str, Column] = study.columns
    if items := study.items:
        name = f"{items.value}, for each {items.item}: {series(items.names, 200)}"
        columns, shares = {name: items}, {name: sum(shares.values()) / len(shares)} if shares else {}
    return [
        {
            "name": name,
            "label": column.label,
            "values": _values(column),
            "matched": column.weight > 0,
            "weight": column.weight,
            "role": column.role,
            "coverage": shares.get(name),
        }
        for name, column in columns.items()
    ]


def _values(column: Column) -> str:
    text = ", ".join(map(str, column.levels)) or "yes or no"
    if column.range:
        text = f"{column.range[0]:.10g} to {column.range[1]:.10g} {column.unit}".strip()
    conditions = [f"{name} is {condition(wanted)}" for name, wanted in column.applies_if.items()]
    return text + (f"; only if {' and '.join(conditions)}" if conditions else "")


def _data(study: Study, report: Report) -> dict[str, Any]:
    """A finding's text can quote ids and values, so only its place in the study is kept."""
    places = {entry.source: entry.column for entry in report.coverage} | {
        name: name for name in study.columns
    }

    def counted(findings: list[Finding]) -> dict[str, int]:
        known = [finding.column for finding in findings if finding.column and study.columns]
        named = Counter(f"column {places[heading]}" for heading in known if heading in places)
        return dict(named + Counter({"the export as a whole": len(findings) - named.total()}))

    return {
        "records": report.count,
        "problems": counted(report.problems),
        "warnings": counted(report.warnings),
    }
