"""FHIR's JSON files, and the data types inside a resource."""

import io
import json
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError
from platform_node.records.dates import DAY, instant
from platform_node.records.sources.codes import Coding, standard_first
from platform_node.records.sources.latest import Result, When
from platform_node.records.sources.unpacking import read_utf8, suffix_of
from platform_node.records.spelling import as_text

Json = Any
MALFORMED = (ValueError, TypeError, KeyError, IndexError, AttributeError, RecursionError, OverflowError)
_SPANS = {4: 365 * DAY, 7: 28 * DAY, 10: DAY}  # by the length of a date's text


def documents(path: Path, encoding: str | None) -> Iterator[tuple[int, bytes]]:
    """Each JSON text in a file, with its line."""
    content = read_utf8(path, encoding)
    one_a_line = re.match(rb"\s*\{[^\r\n]*\}\s*[\r\n]\{", content[: limits.ROW_BYTES])
    if content[:100].lstrip().startswith(b"[") or (suffix_of(path) == ".json" and not one_a_line):
        yield 1, content
        return
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8")
    for number, line in enumerate(map(str.encode, lines), 1):
        if len(line) > limits.ROW_BYTES:
            raise DataError(
                f"line {number} of {path.name} is longer than the limit of {limits.ROW_BYTES:,} bytes."
            )
        if line.strip():
            yield number, line


def parse(text: bytes) -> Json:
    resource = json.loads(text)
    if b"\\ud" in text or b"\\uD" in text:
        json.dumps(resource, ensure_ascii=False).encode()  # raises for half a surrogate pair
    return resource


def codings_of(concept: Json) -> tuple[Coding, ...]:
    """Those of a CodeableConcept that have a code."""
    return standard_first(
        Coding(str(coding.get("system") or ""), str(coding["code"]), str(coding.get("display") or ""))
        for coding in concept.get("coding") or ()
        if coding.get("code") not in (None, "")
    )


def result_of(holder: Json) -> Result | None:
    """The value[x] of an observation, a component, an answer or an extension."""
    name = next((key for key in holder if key.startswith("value")), "")
    kind, value = name.removeprefix("value"), holder.get(name)
    if kind in ("CodeableConcept", "Coding"):
        return _concept(value if kind == "CodeableConcept" else {"coding": [value]})
    if kind == "Quantity":
        return _quantity(value, value.get("comparator") or "")
    if kind == "Range" and len(ends := value.keys() & {"low", "high"}) == 1:
        return _quantity(value["low"], ">=") if "low" in ends else _quantity(value["high"], "<=")
    if kind == "Ratio":
        parts = (value.get(part) or {} for part in ("numerator", "denominator"))
        return Result(":".join(f"{part.get('comparator', '')}{as_text(part.get('value'))}" for part in parts))
    return None if value is None else Result(f"a {kind}" if isinstance(value, dict | list) else value)


def _concept(concept: Json) -> Result | None:
    codings, text = codings_of(concept), str(concept.get("text") or "")
    if not codings:
        text = text or next((coding.get("display") for coding in concept.get("coding") or ()), None) or ""
        return Result(text) if text else None
    # The text is one more name for the concept, and the label of any coding that has none.
    labelled = [coding._replace(label=coding.label or text) for coding in codings]
    return Result(codings=(*labelled, *([codings[0]._replace(label=text)] if text else ())))


def _quantity(quantity: Json, comparator: str) -> Result | None:
    if (number := quantity.get("value")) is None:
        return None
    # The code is for machines; a display that disagrees with it must not pass for the unit.
    coded = "unitsofmeasure" in str(quantity.get("system")) and quantity.get("code")
    names = [coded] if coded else [quantity.get("unit"), quantity.get("code")]
    units = tuple(str(name) for name in names if name) or ("",)
    return Result(f"{comparator}{as_text(number)}" if comparator else number, units)


def value_of(holder: Json) -> tuple[object, str, tuple[str, ...]]:
    """A value[x] in brief: the value or its code, its label, and its unit's names."""
    result = result_of(holder) or Result()
    return (*result.codings[0][1:], ()) if result.codings else (result.value, "", result.units)


def when_of(resource: Json) -> When:
    """When an observation held or a form was filled in, or else when it was issued."""
    period, timing = resource.get("effectivePeriod") or {}, resource.get("effectiveTiming") or {}
    moments = [resource.get(key) for key in ("effectiveDateTime", "effectiveInstant", "authored")]
    moments += [period.get("end"), period.get("start"), max(timing.get("event") or [""], key=time_of)]
    if not (moment := next(filter(None, [*moments, resource.get("issued")]), None)):
        return When()
    if len(moment) in _SPANS:
        return When(instant(moment), _SPANS[len(moment)])
    start = instant(moment)
    offset = datetime.fromisoformat(moment.replace(":59:60", ":59:59")).utcoffset()
    return When(start, 0, offset.total_seconds() if offset else 0)


def time_of(moment: str | None) -> float:
    return instant(moment) if moment else 0.0


def is_modified(element: Json) -> bool:
    """Whether something that this reader does not know may change the element's meaning."""
    return bool(element.get("modifierExtension") or element.get("implicitRules"))


def nested_items(holder: Json) -> Iterator[Json]:
    """Every item of a questionnaire or a response, also those under another item or under an answer."""
    for item in holder.get("item") or ():
        yield item
        for child in (item, *(item.get("answer") or ())):
            yield from nested_items(child)
