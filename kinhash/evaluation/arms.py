"""The three ways of working that are compared: real studies in one federation, asked as a user would."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from kinhash.api.simulation import Federation
from kinhash.api.site import Site
from kinhash.evaluation import scoring
from kinhash.evaluation.hiding import Hidden
from kinhash.evaluation.population import Population
from kinhash.evaluation.scoring import Marking
from kinhash_protocol.errors import UnavailableError
from platform_node.maths.cells import Cells, Floats, Integers

ARMS = ("alone", "federated", "pooled")
_ACTOR = "evaluation"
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
        for cell, found in self._predictions(hidden, "neighbours"):
            column, share = layout.columns[hidden.columns[cell]], found["neighbour_mean"]
            if share is not None and column.type == "category":
                # Only the likeliest level's share is given. The others divide the rest as they usually do.
                likeliest = np.arange(len(column.levels)) == column.levels.index(found["value"])
                others = (usual[layout.span(hidden.columns[cell])] + 1e-12) * ~likeliest
                share = np.where(likeliest, share, (1 - share) * others / others.sum())
            estimates[marking.starts[cell] : marking.starts[cell + 1]] = share
        return estimates

    def covered(self, hidden: Hidden) -> Floats:
        """For each hidden number or ordinal, 1 if it got a 90% interval and lies in it."""
        inside = np.zeros(len(hidden.rows))
        for cell, found in self._predictions(hidden, "model"):
            if found["low"] is None:
                continue
            choices = self.population.layout.columns[hidden.columns[cell]].choices
            low, high = (choices.index(found[end]) if choices else found[end] for end in ("low", "high"))
            inside[cell] = low <= hidden.values[cell] <= high
        return inside

    def fall_back(self, estimates: Floats, shown: Cells, marking: Marking) -> None:
        """No answer is scored as the mean of what the site holds, so that silence cannot win."""
        for holder in self.holders:
            own = _within(marking.rows, holder.span)
            if (silent := np.isnan(estimates[own])).any():
                usual = scoring.means(self.population.layout, shown[holder.span])
                estimates[own][silent] = usual[marking.features[own][silent]]

    def search(self, rows: Integers, k: int) -> dict[int, Integers]:
        """Each row's matches, as rows."""
        sites = {holder.node: holder.site for holder in self.holders}
        found = {}
        for holder in self.holders:
            for row in rows[_within(rows, holder.span)].tolist():
                matches = self._ask(holder, "similar", subject=str(row), k=k)["matches"]
                found[row] = np.array([int(sites[m["site"]].resolve(m["reference"])) for m in matches], int)
        return found

    def restore(self) -> None:
        """Give the nodes their hidden cells back, by a refresh."""
        for holder in self.holders:
            export = self.population.export(self.population.cells, holder.span)
            subject = {"study": holder.site.study, "fingerprint": holder.fingerprint}
            self.federation.nodes[holder.node].call(
                "refresh", **subject, **export.arguments(), allow_shorter=True, by=_ACTOR
            )

    def _filled(self, holder: _Holder, columns: Integers) -> Floats:
        answer = self._ask(
            holder, "fill", columns=[self.population.names[at] for at in columns], rounded=False
        )
        self.notes |= dict.fromkeys(answer["notes"])
        return np.asarray(answer["arrays"]["values"])

    def _predictions(self, hidden: Hidden, method: str) -> Iterator[tuple[int, dict[str, Any]]]:
        for holder in self.holders:
            for row in np.unique(hidden.rows[_within(hidden.rows, holder.span)]).tolist():
                cells = _within(hidden.rows, slice(row, row + 1))
                wanted = [self.population.names[at] for at in hidden.columns[cells]]
                answer = self._ask(holder, "predict", subject=str(row), columns=wanted, method=method)
                yield from enumerate(answer["predictions"], cells.start)

    def _ask(self, holder: _Holder, command: str, **arguments: Any) -> Any:
        answer = self.federation.nodes[holder.node].call(
            command, study=holder.site.study, by=_ACTOR, **arguments
        )
        if answer["missing_sites"]:  # a figure without that site would be wrong
            raise UnavailableError(f"{answer['notes'][0]} Evaluate again when this machine is less busy.")
        return answer


@contextmanager
def built(name: str, federation: Federation, population: Population, shown: Cells) -> Iterator[Arm]:
    """Alone and pooled need no noise and no groups.

    Exact sums over the sites are those of the pooled table. The sites stay apart in that arm because whoever
    pools records still knows where each came from: one big site would lose the base rates, and flatter us.
    """
    study = population.study
    spans = {population.nodes[site]: span for site, span in population.spans.items()}
    privacy = study.as_mapping()["privacy"] | {"queries_per_day": 10**9}
    if name != "federated":
        privacy |= {"epsilon": "none", "min_group": 1}
    arm = Arm(federation, population)
    for members in [{site: span} for site, span in spans.items()] if name == "alone" else [spans]:
        own = study.changed(name=f"{name}-{next(_NUMBERS)}", sites=list(members), privacy=privacy)
        federation.build(own, {site: population.export(shown, span) for site, span in members.items()})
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
