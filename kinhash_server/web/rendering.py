"""The templates, and how they write numbers and times. All that they print is escaped."""

import time
from datetime import datetime

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from kinhash_protocol import limits
from kinhash_protocol.audit_chain import timestamp

_NONE = "\N{EN DASH}"


def number(value: float | None) -> str:
    return _NONE if value is None else f"{value:,}"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def size(count: float | None) -> str:
    if count is None:
        return _NONE
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1_000
    return f"{count:,.2f} GB"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return _NONE
    return f"{seconds * 1_000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def moment(at: str | float) -> str:
    return (at if isinstance(at, str) else timestamp(at)).replace("T", " ").replace("Z", " UTC")


def ago(at: str) -> str:
    seconds = time.time() - datetime.fromisoformat(at).timestamp()
    for unit, length in (("day", 86_400), ("hour", 3_600), ("minute", 60)):
        if seconds >= length:
            return f"{counted(int(seconds // length), unit)} ago"
    return "just now"


def templates(package: str) -> Environment:
    """The package's own templates, and the shared ones that they extend."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("kinhash_server.web")]),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {each.__name__: each for each in (number, counted, size, duration, moment, ago)}
    environment.globals["limits"] = limits
    return environment
