"""The three ways of working that are compared: real studies in one federation, asked as a user would."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from kinhash.api.simulation import Federation
from kinhash.api.site import Site
from kinhash.evaluation import scoring
from kinhash.evaluation.hiding import Hidden
from kinhash.evaluation.population import Population
from kinhash.evaluation.scoring import Marking
from kinhash_protocol.errors import KinhashWarning, NotFoundError, UnavailableError
from platform_node.maths.cells import Cells, Floats, Integers
from platform_node.records.newcomers import Newcomers

ARMS = ("alone", "federated", "pooled")
_ACTOR = "evaluation"
_BATCH = 100  # records in one call to `predict`
_NUMBERS = count(1)


@dataclass(frozen=True)
class _Holder:
    """A node, and the rows that it holds in one study."""

    site: Site
    node: str
    span: slice
    fingerprint: str


@dataclass
class Arm:
    federation: Federation
    population: Population
    holders: list[_Holder] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)  # the model's own, in order

    def fill(self, marking: Marking) -> Floats:
        """An estimate for each of the marking's entries. A wide table comes a few columns at a time."""
        layout, estimates = self.population.layout, np.empty(len(marking.rows))
        for holder in self.holders:
            own = _within(marking.rows, holder.span)
            rows, features = marking.rows[own] - holder.span.start, marking.features[own]
            columns = np.unique(layout.column_of[features])
            size = (holder.span.stop - holder.span.start) * np.diff(layout.starts)[columns]
            blocks = np.cumsum(size) // self.population.room
            for block in np.unique(blocks):
                places = np.flatnonzero(np.isin(layout.column_of, columns[blocks == block]))
                here = np.isin(features, places)
                table = self._filled(holder, columns[blocks == block])
                estimates[own][here] = table[rows[here], np.searchsorted(places, features[here])]
        return estimates

    def filled(self, columns: Integers) -> Floats:
        """All records by the features of these columns."""
        return np.vstack([self._filled(holder, columns) for holder in self.holders])

    def neighbour_means(self, hidden: Hidden, marking: Marking) -> Floats:
        """The same as `fill` for the paper scheme, whose own `fill` hears no other site."""
        layout, estimates = self.population.layout, np.full(len(marking.rows), np.nan)
        usual = scoring.means(layout, hidden.shown)
        # Named columns are all set aside before the neighbours are found, so each record is asked alone.
        for cell, found in self._predictions(hidden, "neighbours", 1):
            column, share = layout.columns[hidden.columns[cell]], found["neighbour_mean"]
            if not math.isnan(share) and column.type == "category":
                # Only the likeliest level's share is given. The others divide the rest as they usually do.
                likeliest = np.arange(len(column.levels)) == column.levels.index(found["value"])
                others = (usual[layout.span(hidden.columns[cell])] + 1e-12) * ~likeliest
                share = np.where(likeliest, share, (1 - share) * others / others.sum())
            estimates[marking.starts[cell] : marking.starts[cell + 1]] = share
        return estimates

    def covered(self, hidden: Hidden) -> Floats:
        """For each hidden number or ordinal, 1 if it got a 90% interval and lies in it."""
        inside = np.zeros(len(hidden.rows))
        for cell, found in self._predictions(hidden, "model", _BATCH):
            if pd.notna(found["low"]):
                choices = self.population.layout.columns[hidden.columns[cell]].choices
                low, high = (choices.index(found[end]) if choices else found[end] for end in ("low", "high"))
                inside[cell] = low <= hidden.values[cell] <= high
        return inside

    def risks(self, rows: Integers, cells: Floats, column: int) -> Floats:
        """A boolean's probability for newcomers with these cells, each at the site that their row is from."""
        risks = np.full(len(rows), np.nan)
        for holder in self.holders:
            if len(places := np.arange(len(rows))[_within(rows, holder.span)]):
                arrivals = Newcomers(list(map(str, places)), cells[places], [])
                found = _whole(holder.site.predict, arrivals, self.population.names[column], method="model")
                risks[found["id"].to_numpy(int)] = found["probability"]
        return risks

    def fall_back(self, estimates: Floats, shown: Cells, marking: Marking) -> None:
        """No answer is scored as the mean of what the site holds, so that silence cannot win."""
        for holder in self.holders:
            own = _within(marking.rows, holder.span)
            if (silent := np.isnan(estimates[own])).any():
                usual = scoring.means(self.population.layout, shown[holder.span])
                estimates[own][silent] = usual[marking.features[own][silent]]

    def search(self, rows: Integers, k: int) -> dict[int, Integers]:
        """Each row's matches, as rows. A reference that leads to nobody is a miss."""
        sites = {holder.node: holder.site for holder in self.holders}
        found: dict[int, list[int]] = {row: [] for row in rows.tolist()}
        for holder in self.holders:
            if own := rows[_within(rows, holder.span)].tolist():
                matches = _whole(holder.site.similar, own, k)
                for row, site, reference in matches[["id", "site", "reference"]].to_numpy():
                    with suppress(NotFoundError):
                        found[int(row)].append(int(sites[site].resolve(reference)))
        return {row: np.array(matches, int) for row, matches in found.items()}

    def refresh(self, cells: Cells) -> None:
        """Give each node all its rows of these cells."""
        for holder in self.holders:
            export = self.population.export(cells, holder.span).arguments()
            self.federation.nodes[holder.node].call(
                "refresh",
                study=holder.site.study,
                exports=[{"fingerprint": holder.fingerprint, **export}],
                allow_shorter=True,
                allow_changed=True,
                by=_ACTOR,
            )

    def _filled(self, holder: _Holder, columns: Integers) -> Floats:
        names = [self.population.names[at] for at in columns]
        answer = self.federation.nodes[holder.node].call(
            "fill", study=holder.site.study, columns=names, rounded=False, by=_ACTOR
        )
        self.notes |= dict.fromkeys(answer["notes"][: answer["cautions"]])
        return np.asarray(answer["arrays"]["values"])

    def _predictions(self, hidden: Hidden, method: str, batch: int) -> Iterator[tuple[int, dict[Any, Any]]]:
        """Each hidden cell's place, and its row of `predict`. So many records go in one call."""
        names = np.array(self.population.names)
        for holder in self.holders:
            own = np.unique(hidden.rows[_within(hidden.rows, holder.span)]).tolist()
            for start in range(0, len(own), batch):
                rows = own[start : start + batch]
                cells = _within(hidden.rows, slice(rows[0], rows[-1] + 1))
                wanted = pd.DataFrame(
                    {"id": hidden.rows[cells].astype(str), "column": names[hidden.columns[cells]]}
                )
                found = _whole(holder.site.predict, rows, wanted["column"].unique(), method=method)
                yield from enumerate(wanted.merge(found, "left").to_dict("records"), cells.start)


def _whole(ask: Callable[..., pd.DataFrame], *arguments: Any, **options: Any) -> pd.DataFrame:
    """An answer from every site: a figure without one would be wrong. Its warnings are the fill's notes."""
    with warnings.catch_warnings(action="ignore", category=KinhashWarning):
        answer = ask(*arguments, **options)
    if answer.attrs["missing_sites"]:
        raise UnavailableError(f"{answer.attrs['notes'][0]} Evaluate again when this machine is less busy.")
    return answer


@contextmanager
def built(
    name: str, federation: Federation, population: Population, shown: Cells, newcomers: Integers
) -> Iterator[Arm]:
    """A build without the newcomers' rows. Alone and pooled need no noise, no groups and no private search.

    Exact sums over the sites are those of the pooled table. The sites stay apart in that arm because whoever
    pools records still knows where each came from: one big site would lose the base rates, and flatter us.
    """
    study = population.study
    spans = {population.nodes[site]: span for site, span in population.spans.items()}
    privacy = study.as_mapping()["privacy"] | {"queries_per_day": 10**9}
    if name != "federated":
        privacy |= {"epsilon": "none", "min_group": 1, "search": "exact"}
    arm = Arm(federation, population)
    for members in [{site: span} for site, span in spans.items()] if name == "alone" else [spans]:
        own = study.changed(name=f"{name}-{next(_NUMBERS)}", sites=list(members), privacy=privacy)
        federation.build(
            own, {site: population.export(shown, span, newcomers) for site, span in members.items()}
        )
        (source,) = federation.nodes[own.sites[0]].call("sources", study=own.name)
        arm.holders += [
            _Holder(federation[site], site, span, source["fingerprint"]) for site, span in members.items()
        ]
    yield arm
    for finished in {holder.site.study for holder in arm.holders}:
        federation.coordinator.call("close_study", name=finished, by=_ACTOR)  # frees its memory


def _within(rows: Integers, span: slice) -> slice:
    """The part of sorted rows that lies in a span."""
    return slice(*np.searchsorted(rows, [span.start, span.stop]))
