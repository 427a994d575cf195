"""One study at one site, from Python."""

import math
import operator
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from kinhash.api import answers, exports, frames
from kinhash.api.answers import Cohort, Referral
from kinhash.api.frames import Clusters
from kinhash.api.remote import RemoteClient
from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import KinhashWarning, SetupError, StudyError, by_name
from platform_node.maths.cells import cells_to_arrays
from platform_node.records.newcomers import Newcomers, parse_frame

__all__ = ["Clusters", "Cohort", "Referral", "Site", "connect"]

Record: TypeAlias = "str | int | Mapping[str, Any] | pd.Series[Any]"
Records: TypeAlias = "Sequence[Record] | pd.Index[Any] | np.ndarray | pd.DataFrame | Newcomers"
Names: TypeAlias = str | Iterable[str] | None


def connect(
    study: str,
    home: str | Path | None = None,
    *,
    by: str | None = None,
    url: str | None = None,
    token: str | None = None,
    ca_file: str | Path | None = None,
) -> "Site":
    """Use a study through the node that is running in `home` (default: KINHASH_HOME, or ~/.kinhash).

    `by` is your name, for the audit log and for referrals. The default is your login.

    From another machine, give the `url` of the node's pages and a `token` (default: KINHASH_TOKEN). You then
    act as the token's account, with its role. `ca_file` names the CA to trust in place of the system's.
    """
    if url is None:
        if token is not None or ca_file is not None:
            raise SetupError("token and ca_file are for a node on another machine, so give its url too.")
        site = Site(study, Home.of("node", home), by)
    elif home is not None or by is not None:
        raise SetupError("With a url, the token says who you are. Leave out home and by.")
    else:
        secret = os.environ.get("KINHASH_TOKEN", "") if token is None else token
        site = Site(study, RemoteClient(url, secret, ca_file))
    site._call("studies", study=study)  # fail now, if there is no such node or study
    return site


class Site:
    """Results carry `attrs`: `missing_sites`, `notes`, `built_at`, `data_as_of` and `site_data_as_of`.

    A record is one of this site's ids, or a dict or Series of a newcomer's values. Where many are taken, they
    are a list of those, or a DataFrame of newcomers.
    """

    def __init__(self, study: str, home: Home | RemoteClient, by: str | None = None) -> None:
        self.study = study
        self.home = home.path if isinstance(home, Home) else None
        self._node, self._by = Client(home) if isinstance(home, Home) else home, by
        self._call = partial(self._node.call, by=by)

    def __repr__(self) -> str:
        where = f"at {self._node.url}" if isinstance(self._node, RemoteClient) else f"in {self.home}"
        return f"<kinhash.Site for study {self.study!r} {where}>"

    @property
    def page_url(self) -> str:
        """A link that logs you in to the pages, once, within an hour. Each reading gives another."""
        return str(self._call("page_link"))

    def similar(self, record: "Record | Records", k: int = 10, *, all: bool = False) -> pd.DataFrame:
        """The k closest records at any site, best first, to one record or to each of many.

        With `all`, in the paper scheme, it is the whole Sim set.
        """
        count = None if all else _whole(k, "k")
        if not (many := self._many(record)):
            return answers.matches(self._ask("similar", subject=_subject(record), k=count))
        return answers.many_matches(self._ask("similar_many", subjects=many[1], k=count), many[0])

    def predict(
        self,
        record: "Record | Records",
        columns: Names = None,
        *,
        method: Literal["model", "neighbours"] | None = None,
        column: Names = None,
    ) -> pd.DataFrame:
        """A row for each missing column, or for each named one with its own value set aside.

        By default the value is the model's, with the neighbours' evidence beside it. "neighbours" makes
        their mean the value; "model" asks nobody. `column` is another name for `columns`.
        """
        asked = {"columns": _names(columns if column is None else column), "method": method}
        if not (many := self._many(record)):
            return answers.predictions(self._ask("predict", subject=_subject(record), **asked))
        return answers.many_predictions(self._ask("predict_many", subjects=many[1], **asked), many[0])

    def cohort(self, record: Record) -> Cohort:
        """How many patients like this one each site has, what they are like, and what happened to them."""
        return answers.cohort(self._ask("cohort", subject=_subject(record)))

    def fill(
        self,
        columns: Names = None,
        *,
        flags: bool = False,
        rounded: bool = True,
        outcomes: bool = False,
        draws: int | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """This site's table with its gaps filled. `flags` adds a NAME_filled column for each.

        By default gaps get best guesses, for prediction, and outcomes are filled only if named or with
        `outcomes`. With `rounded=False`, those are expected values: an ordinal's score, or a probability.
        For an analysis, `draws` gives that many multiple imputations, indexed by draw and id.
        """
        if draws is None:
            result = self._ask(
                "fill", columns=_names(columns), rounded=bool(rounded), outcomes=bool(outcomes)
            )
        elif not rounded:
            raise StudyError("Draws are values that a patient could have, so they take no rounded=False.")
        else:
            seeded = None if seed is None else _whole(seed, "The seed")
            result = self._ask("draw", columns=_names(columns), draws=_whole(draws, "draws"), seed=seeded)
        return frames.filled(result, rounded=rounded, flags=flags)

    def cluster(self, k: int = 5, *, fit_by_k: bool = False) -> Clusters:
        """k clusters of the joint population, and this site's members of each."""
        return frames.clusters(self._ask("cluster", k=_whole(k, "k"), fit_by_k=bool(fit_by_k)))

    def refer(self, record: Record, to: str | Iterable[str], message: str) -> str:
        """Send the patient's matched columns, the message and your name to these sites. Returns its id."""
        sent = self._call("refer", study=self.study, subject=_subject(record), to=_names(to), message=message)
        return str(sent[0]["referral"])

    def referrals(self) -> pd.DataFrame:
        """A row for each referral that came in, and for each site that one went to, newest first."""
        return answers.referrals(self._call("referrals", study=self.study))

    def referral(self, id: str, k: int = 10) -> Referral:
        """One referral, with this site's k closest patients or, if it went out, what was shared."""
        return answers.referral(self._call("referral", referral=str(id), k=_whole(k, "k")))

    def accept(
        self,
        id: str,
        reply: str = "",
        *,
        share: Iterable[str | int] | str | None = None,
        columns: Names = None,
    ) -> None:
        """Send back the reply and, for each id in `share`, a reference, a similarity and these columns."""
        self._call("accept", referral=str(id), reply=reply, share=_names(share), columns=_names(columns))

    def decline(self, id: str, reply: str = "") -> None:
        """Send back only the reply."""
        self._call("decline", referral=str(id), reply=reply)

    def resolve(self, reference: str) -> str:
        """The id of this site's patient behind a reference to this site."""
        return str(self._call("resolve", text=str(reference))["id"])

    def refresh(
        self, data: "exports.Data | None" = None, *, allow_shorter: bool = False, allow_changed: bool = False
    ) -> None:
        """Read the approved source again, or `data` in its place, at no privacy cost."""
        allowed: dict[str, Any] = {"allow_shorter": allow_shorter, "allow_changed": allow_changed}
        if data is None and not self.home:  # the source is on the node's machine
            job = self._call("start_refresh", study=self.study, **allowed)
            while job["state"] == "running":
                job = self._call("job", id=job["id"], seconds=30)
            if job["error"]:
                raise by_name(job["error_class"])(job["error"])
            notes = job["result"]["notes"]
        else:
            done = exports.refresh(self._node, self.study, self._by, data, None, **allowed)
            notes = dict.fromkeys(note for state, _ in done for note in state["notes"])
        if notes:
            warnings.warn(" ".join(notes), KinhashWarning, stacklevel=2)

    def _ask(self, command: str, **arguments: Any) -> dict[str, Any]:
        result: dict[str, Any] = self._call(command, study=self.study, **arguments)
        if cautions := result["notes"][: result["cautions"]]:
            warnings.warn(" ".join(cautions), KinhashWarning, stacklevel=3)
        return result

    def _many(self, records: Any) -> "tuple[pd.Index[Any], Any] | None":
        """What labels each of many records, and what the node is sent. None for one record."""
        if isinstance(records, pd.DataFrame | Newcomers):
            revision = self._call("studies", study=self.study)[0]
            if isinstance(records, Newcomers):
                labels, cells = pd.Index(records.ids), records.cells
            else:
                labels, cells = records.index, parse_frame(exports.study_of(revision), records)
            return labels, {"fingerprint": revision["fingerprint"], "arrays": cells_to_arrays(cells)}
        # A Series is one newcomer, unless it is the id column of a table.
        if isinstance(records, list | tuple | pd.Index | np.ndarray | pd.api.extensions.ExtensionArray) or (
            isinstance(records, pd.Series) and records.name == self._id_column
        ):
            subjects = [_subject(record) for record in records]
            return pd.Index(
                [each if isinstance(each, str) else at for at, each in enumerate(subjects)]
            ), subjects
        return None

    @cached_property
    def _id_column(self) -> str:
        return str(self._call("studies", study=self.study)[0]["definition"]["id"])


def _subject(record: Any) -> str | dict[str, Any]:
    if isinstance(record, str | int | np.integer):
        return str(record)
    if isinstance(record, Mapping | pd.Series):
        return {str(name): _plain(value) for name, value in record.items()}
    raise StudyError(f"A record is an id, or a dict of a newcomer's values, not a {type(record).__name__}.")


def _plain(value: Any) -> Any:
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and math.isnan(value):
        return None
    return value if isinstance(value, str | int | float) else str(value)


def _names(given: Any) -> list[str] | None:
    if given is None:
        return None
    return (
        [str(name) for name in given]
        if isinstance(given, Iterable) and not isinstance(given, str)
        else [str(given)]
    )


def _whole(number: Any, name: str) -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise StudyError(f"{name} must be a whole number, not {number!r}.") from None
