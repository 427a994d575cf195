"""Renders pages that need no other file, and in which a study's text stays text."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from kinhash_protocol.errors import StudyError
from kinhash_server.charts import STYLESHEET
from kinhash_server.storage.files import written_whole
from platform_node.wording.words import FILTERS

TEMPLATES = Environment(
    loader=ChoiceLoader([PackageLoader("kinhash.reports"), PackageLoader("platform_node.wording")]),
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


TEMPLATES.filters |= FILTERS
TEMPLATES.globals |= {"version": version("kinhash"), "charts_css": Markup(STYLESHEET)}
