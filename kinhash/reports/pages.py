"""Renders pages that need no other file, and in which a study's text stays text."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from kinhash_protocol.errors import StudyError
from kinhash_server.charts import STYLESHEET
from kinhash_server.storage.files import written_whole

TEMPLATES = Environment(
    loader=PackageLoader("kinhash.reports"),
    autoescape=select_autoescape(["html"], default_for_string=False),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, /, **values: Any) -> str:
    return TEMPLATES.get_template(template).render(values)


def check_page_path(path: Path) -> None:
    """Refuse a path that `write_page` would. The ending keeps a page from ever replacing someone's data."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise StudyError(f"This is a web page, so end the name {path} with .html.")
    if not path.parent.is_dir():
        raise StudyError(f"{path} cannot be written: there is no folder {path.parent}. Create it first.")


def write_page(html: str, path: Path) -> None:
    """Write all or nothing, for its owner's eyes only."""
    check_page_path(path)
    try:
        with written_whole(path) as draft:
            draft.write_text(html, encoding="utf-8")
    except OSError as error:
        raise StudyError(f"{path} cannot be written: {error.strerror or error}.") from None


def figure(value: float | str) -> str:
    """A setting or a count as it would be typed."""
    return value if isinstance(value, str) else f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def series(names: Sequence[object], most: int = 12) -> str:
    """As in a sentence: a, b and c."""
    words = [str(name) for name in names[:most]] + [f"{len(names) - most:,} more"] * (len(names) > most)
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


TEMPLATES.filters |= {"figure": figure, "series": series}
TEMPLATES.globals |= {"version": version("kinhash"), "charts_css": Markup(STYLESHEET)}
