"""Each feature of a clustering in the study's words and units, and how far it sets the clusters apart."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from kinhash.api.frames import Clusters
from kinhash_protocol.study import Column, Study
from platform_node.maths.cells import Floats
from platform_node.maths.features import Features, scores

_TABLE_COLUMNS = 100
_TABLE_ITEMS = 40
_TABLE_LEVELS = 12
_SHORT_LABEL = 40  # a longer one may be cut, so its column's name goes with it


@dataclass(frozen=True)
class Trait:
    name: str
    level: str  # of a category
    column: Column
    means: Floats  # by cluster
    overall: float
    contrasts: Floats

    @property
    def mark(self) -> str:
        return "" if self.column.weight else " †"

    @property
    def is_share(self) -> bool:
        return self.column.type in ("boolean", "category")

    @property
    def is_ranked(self) -> bool:
        """An ordinal whose mean is a rank, since its levels are not their own scores."""
        return self.column.type == "ordinal" and tuple(scores(self.column)) != self.column.levels

    def shown(self, mean: float) -> str:
        if math.isnan(mean):
            return "n/a"
        if self.is_share:
            return f"{mean:.0%}"
        if self.is_ranked:
            return f"{self.column.levels[int(np.abs(scores(self.column) - mean).argmin())]} ({mean:.1f})"
        # Three digits of the largest mean, so that a row's decimal points line up.
        digits = math.floor(math.log10(np.nanmax(np.abs(self.means)) or 1))
        return f"{mean:z,.{max(2 - digits, 0)}f}" if -5 < digits < 12 else f"{mean:.3g}"


class Traits:
    """The paper scheme knows no standard deviations, so its contrasts are in percent of a column's range."""

    def __init__(self, clusters: Clusters) -> None:
        self._features = features = Features(clusters.study)
        self._names = _names(clusters.study)
        self.sizes = clusters.profiles.iloc[:, 0].to_numpy(float)
        self._means = clusters.means.to_numpy(float)
        weights = self.sizes[:, None] * ~np.isnan(self._means)
        totals = weights.sum(axis=0)
        weights /= np.where(totals > 0, totals, np.nan)
        self._overall = (weights * np.nan_to_num(self._means)).sum(axis=0)
        self.standardised = bool(clusters.contrasts.shape[1])
        contrasts = (
            clusters.contrasts.to_numpy(float)
            if self.standardised
            else 100 * self._means / (features.high - features.low)
        )
        # Measured from the overall mean that the page shows, so that an arrow agrees with its numbers.
        self._contrasts = contrasts - (weights * np.nan_to_num(contrasts)).sum(axis=0)
        self._strengths = np.nan_to_num((weights * np.nan_to_num(self._contrasts) ** 2).sum(axis=0))
        if self.standardised:
            # An estimated deviation can be too small: the true one is at least that between the clusters.
            self._contrasts /= np.sqrt(np.maximum(self._strengths, 1))
        # One level of two is the mirror of the other.
        self._telling = self._strengths > 1e-12
        self._telling[features.starts[:-1][np.diff(features.starts) == 2]] = False

    def strongest(self, most: int) -> list[Trait]:
        """Every cluster's leading feature, so that a small one is not left out, and then the strongest."""
        order = [at for at in np.argsort(-self._strengths, kind="stable").tolist() if self._telling[at]]
        leading = [at for cluster in range(len(self.sizes)) for at in self._leading(cluster, 1)]
        chosen = set(list(dict.fromkeys(leading + order))[:most])
        return [self._trait(at) for at in order if at in chosen]

    def of_cluster(self, cluster: int, most: int) -> list[Trait]:
        return [self._trait(at) for at in self._leading(cluster, most)]

    def table(self) -> list[list[Trait]]:
        """Each column's traits, in the study's order. A wide study keeps those that differ most."""
        features = self._features
        strengths = np.maximum.reduceat(self._strengths, features.starts[:-1])
        rows = []
        for column in _largest(strengths, _TABLE_ITEMS if features.study.items else _TABLE_COLUMNS):
            span = features.span(column)
            levels = _largest(np.nan_to_num(self._means[:, span]).max(axis=0), _TABLE_LEVELS)
            rows.append([self._trait(span.start + level) for level in levels])
        return rows

    def typical(self, column: int) -> list[str]:
        """For each cluster, the column in a few words. A category gives its commonest level and its share."""
        span = self._features.span(column)
        commonest = span.start + np.nan_to_num(self._means[:, span]).argmax(axis=1)
        texts = []
        for cluster, trait in enumerate(map(self._trait, commonest)):
            text = trait.shown(mean := trait.means[cluster])
            texts.append(f"{trait.level} ({text})" if trait.level and not math.isnan(mean) else text)
        return texts

    def _leading(self, cluster: int, most: int) -> list[int]:
        distances = np.nan_to_num(np.abs(self._contrasts[cluster])) * self._telling
        return [at for at in np.argsort(-distances, kind="stable")[:most].tolist() if distances[at]]

    def _trait(self, at: int) -> Trait:
        features = self._features
        position = int(features.column_of[at])
        column = features.columns[position]
        return Trait(
            self._names[position],
            str(column.levels[at - features.starts[position]]) if column.type == "category" else "",
            column,
            self._means[:, at],
            float(self._overall[at]),
            self._contrasts[:, at],
        )


def _names(study: Study) -> list[str]:
    if study.items:
        return [f"{study.items.item} {name}" for name in study.variables]
    labels = {name: column.label.strip() or name for name, column in study.columns.items()}
    uses = Counter(labels.values())
    return [
        label if label == name or (len(label) <= _SHORT_LABEL and uses[label] == 1) else f"{label} [{name}]"
        for name, label in labels.items()
    ]


def _largest(values: Floats, most: int) -> list[int]:
    return sorted(np.argsort(-values, kind="stable")[:most].tolist())
