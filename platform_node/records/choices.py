"""Questions with several answers. An export lists them in one cell; a study has a column for each choice.

The column `reason___5` says whether `reason` lists 5, which is how REDCap names its checkboxes.
"""

import re
from dataclasses import replace
from itertools import pairwise

import pyarrow as pa

from platform_node.records.spelling import GAP_LABELS, INAPPLICABLE, as_text, key_of, text_key
from platform_node.records.table import SAMPLE, Field, Values, distinct, from_numpy, is_text

JOINT = "___"
_SEPARATOR = re.compile(r"[,;|]")
_SPACED_CODES = re.compile(r"\d\d?(?: \d\d?)+")  # as ODK and Kobo write them
_CODES = re.compile(r"[1-9]\d?(?:,[1-9]\d?)*")


def choices_in(value: object) -> list[str]:
    text = (as_text(value) or "").strip()
    parts = text.split() if _SPACED_CODES.fullmatch(text) else _SEPARATOR.split(text)
    return [part.strip() for part in parts if part.strip()]


def suffix_of(choice: str) -> str:
    """A choice as it ends a column's name."""
    return re.sub(r"\W+", "_", text_key(choice)).strip("_")


def choices_listed(values: Values) -> bool:
    """Whether texts such as 5,7 are lists of codes. Unlike decimals, the codes in a list always ascend."""
    if not is_text(values):
        return False
    texts = [text.strip() for text in distinct(values[:SAMPLE])[0].to_pylist() if text and "," in text]
    if not texts or not all(map(_CODES.fullmatch, texts)):
        return False
    lists = [[*map(int, text.split(","))] for text in texts]
    if not all(first < second for codes in lists for first, second in pairwise(codes)):
        return False
    # Decimals such as 1,2 to 1,9 ascend too, but there the second part is seldom a whole answer.
    alone = {key_of(text) for text in distinct(values[:SAMPLE])[0].to_pylist()}
    shared = all(float(codes[-1]) in alone for codes in lists)
    return any(len(codes) > 2 for codes in lists) or (len(lists) >= 3 and shared)


def one_choice(source: Field, suffix: str) -> Field:
    """Whether each row lists this choice. A row with no answer keeps its own spelling of that."""
    values, places = distinct(source.values)

    def answer(value: object) -> str | None:
        key = key_of(value)
        if key in GAP_LABELS or key in source.user_missing:
            return None
        if INAPPLICABLE.fullmatch(str(key)):
            return str(key)
        return "yes" if suffix_of(suffix) in map(suffix_of, choices_in(value)) else "no"

    answers = pa.array([*map(answer, values.to_pylist())], pa.string())
    return replace(source, values=answers.take(from_numpy(places)), labels={}, user_missing=frozenset())
