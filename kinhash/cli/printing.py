"""What commands print: tables for people, JSON for programs. Text is never taken for markup."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]

# Text from another site or from a file must not steer the terminal.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: str = "") -> None:
    print(_CONTROL.sub("?", text), flush=True)


def note(text: str) -> None:
    print(_CONTROL.sub("?", text), file=sys.stderr, flush=True)


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2, default=str), flush=True)


def print_table(rows: Sequence[Mapping[str, Any]], title: str = "") -> None:
    """Cells are never cut or wrapped, so a reference or a fingerprint can be copied whole."""
    from rich.cells import cell_len

    if title:
        say(title)
    if not rows:
        return
    columns = []
    for heading in rows[0]:
        values = [row.get(heading) for row in rows]
        texts = [str(heading), *map(shown, values)]
        width = max(map(cell_len, texts))
        texts.insert(1, "-" * width)
        numeric = all(value is None or type(value) in (int, float) for value in values)
        padded = [(" " * (width - cell_len(text)), text) for text in texts]
        columns.append([pad + text if numeric else text + pad for pad, text in padded])
    say("\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)))


@contextmanager
def working(text: str) -> Iterator[None]:
    """Show on stderr that long work is under way."""
    if not sys.stderr.isatty():
        note(f"{text} ...")
        yield
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(text)):
        yield


def shown(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(shown, value))
    return f"{value:,}" if isinstance(value, int) else str(value).replace("\n", " ")
