"""One study at one site, from Python."""

import math
import operator
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from kinhash.api import exports, frames
from kinhash.api.frames import Clusters
from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import KinhashWarning, StudyError

__all__ = ["Clusters", "Site", "connect"]


def connect(study: str, home: str | Path | None = None) -> "Site":
    """Use a study through the node that is running in `home` (default: KINHASH_HOME, or ~/.kinhash)."""
    site = Site(study, Home.of("node", home))
    site._node.call("studies", study=study)  # fail now, if there is no such node or study
    return site


class Site:
    """Results carry `attrs`: `missing_sites`, `notes`, `built_at`, `data_as_of` and `site_data_as_of`."""

    def __init__(self, study: str, home: Home) -> None:
        self.study = study
        self.home = home.path
        self._node = Client(home)

    def __repr__(self) -> str:
        return f"<kinhash.Site for study {self.study!r} in {self.home}>"

    def similar(
        self, record: "str | int | Mapping[str, Any] | pd.Series[Any]", k: int = 10, *, all: bool = False
    ) -> pd.DataFrame:
        """The k closest records at any site, best first, to one of this site's (by id) or to a newcomer.

        With `all`, in the paper scheme, it is the whole Sim set.
        """
        return frames.matches(self._ask("similar", subject=_subject(record), k=None if all else _whole(k)))

    def predict(
        self,
        record: "str | int | Mapping[str, Any] | pd.Series[Any]",
        columns: str | Iterable[str] | None = None,
        *,
        method: Literal["model", "neighbours"] | None = None,
        column: str | Iterable[str] | None = None,
    ) -> pd.DataFrame:
        """A row for each missing column, or for each named one with its own value set aside.

        By default the value is the model's, with the neighbours' evidence beside it. "neighbours" makes
        their mean the value; "model" asks nobody. `column` is another name for `columns`.
        """
        names = _names(columns if column is None else column)
        return frames.predictions(
            self._ask("predict", subject=_subject(record), columns=names, method=method)
        )

    def fill(
        self, columns: str | Iterable[str] | None = None, *, flags: bool = False, rounded: bool = True
    ) -> pd.DataFrame:
        """This site's table with its gaps filled. `flags` adds a NAME_filled column for each.

        With `rounded=False`, gaps hold expected values: an ordinal's score, or a probability.
        """
        result = self._ask("fill", columns=_names(columns), rounded=bool(rounded))
        return frames.filled(result, rounded=rounded, flags=flags)

    def cluster(self, k: int = 5, *, fit_by_k: bool = False) -> Clusters:
        """k clusters of the joint population, and this site's members of each."""
        return frames.clusters(self._ask("cluster", k=_whole(k), fit_by_k=bool(fit_by_k)))

    def resolve(self, reference: str) -> str:
        """The id of this site's patient behind a reference that this site gave."""
        return str(self._node.call("resolve", text=str(reference))["id"])

    def refresh(self, data: "exports.Data | None" = None, *, allow_shorter: bool = False) -> None:
        """Read the approved source again, or `data` in its place, and swap the index, at no privacy cost."""
        exports.refresh(self._node, self.study, None, data, allow_shorter=allow_shorter)

    def _ask(self, command: str, **arguments: Any) -> dict[str, Any]:
        result: dict[str, Any] = self._node.call(command, study=self.study, **arguments)
        if cautions := result["notes"][: result["cautions"]]:
            warnings.warn(" ".join(cautions), KinhashWarning, stacklevel=3)
        return result


def _subject(record: Any) -> str | dict[str, Any]:
    if isinstance(record, Mapping | pd.Series):
        return {str(name): _plain(value) for name, value in record.items()}
    if isinstance(record, str | int | np.integer):
        return str(record)
    raise StudyError(f"A record is an id, or a dict of a newcomer's values, not a {type(record).__name__}.")


def _plain(value: Any) -> Any:
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and math.isnan(value):
        return None
    return value if isinstance(value, str | int | float) else str(value)


def _names(columns: Any) -> list[str] | None:
    if columns is None:
        return None
    return (
        [str(name) for name in columns]
        if isinstance(columns, Iterable) and not isinstance(columns, str)
        else [str(columns)]
    )


def _whole(k: Any) -> int:
    try:
        return operator.index(k)
    except TypeError:
        raise StudyError(f"k must be a whole number, not {k!r}.") from None
