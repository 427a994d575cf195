"""The site that asks: it chooses its queries, and sees each site's matches and sums."""

from collections import Counter

import numpy as np
import pandas as pd

import kinhash
from benchmarks.curious.stage import UNLIMITED, Stage
from kinhash_protocol.study import Study


def isolated_values(
    study: Study, table: pd.DataFrame, column: str, min_group: int
) -> dict[str, Counter[str]]:
    """Subtract two neighbour sums whose counts differ by one, and say what the difference turns out to be.

    It is the asker's best case: its own site is empty, half the people lack `column`, and no two values of
    it are the same, so that a value names a person.
    """
    random = np.random.default_rng(0)
    table = table.head(1_500).copy()
    table[column] = (table[column] + random.uniform(0, 0.01, len(table))).where(
        random.random(len(table)) < 0.5
    )
    study = study.changed(privacy=UNLIMITED | {"min_group": min_group})
    found: dict[str, Counter[str]] = {}
    for attempt, people in (("overlap", table), ("refresh", table.head(80))):
        with kinhash.simulate(
            study, {"asker": table.tail(1).assign(**{column: np.nan}), "victim": people}
        ) as sites:
            frozen = sites.parties["victim"].studies.of(study.name)[0].ready
            means = frozen.index.frozen[
                :, frozen.shared.features.starts[list(study.columns).index(column)]
            ].copy()
            sums = (_walk if attempt == "overlap" else _watch_refreshes)(sites, people, column)
        steps = np.diff(sums, axis=0)
        found[attempt] = Counter(
            "one record's value"
            if np.isclose(people[column], value, rtol=0, atol=1e-7).any()
            else "a group's mean"
            if np.isclose(means, value, rtol=0, atol=1e-7).any()
            else "a mix of several"
            for value in np.abs(steps[np.abs(steps[:, 1]) == 1, 0])
        )
    return found


def _sum(site: kinhash.Site, newcomer: dict, column: str) -> tuple[float, int]:
    row = site.predict(newcomer, column, method="neighbours").iloc[0]
    return row["neighbour_mean"] * row["neighbours"], row["neighbours"]


def _walk(sites: kinhash.Federation, people: pd.DataFrame, column: str) -> list[tuple[float, int]]:
    start = people.iloc[0].to_dict()
    return [_sum(sites["asker"], start | {"age": age}, column) for age in np.linspace(25, 45, 400)]


def _watch_refreshes(sites: kinhash.Federation, people: pd.DataFrame, column: str) -> list[tuple[float, int]]:
    """Ten people leave, one at each refresh, and then ten arrive. Every query covers the whole site."""
    targets = people[people[column].notna()].head(10)
    versions = [people.drop(targets.index[:count]) for count in range(11)]
    versions += [
        pd.concat([versions[-1], targets.head(count).assign(id=lambda t: "new" + t["id"])])
        for count in range(1, 11)
    ]
    sums = []
    for version in versions:
        sites["victim"].refresh(version)
        sums.append(_sum(sites["asker"], people.iloc[0].to_dict(), column))
    return sums


def narrow_a_column(stage: Stage, column: str, queries: int = 40, count: int = 15) -> float:
    """Knowing all else about someone at site2, try values of one column. The median error, in deviations."""
    at, errors = list(stage.study.columns).index(column), []
    for record in stage.cells("site2")[:count]:
        point, reach = stage.standard(record), 3.0
        truth, point[at] = point[at], 0
        for _ in range(2):
            tries = np.tile(point, (queries // 2, 1))
            tries[:, at] += np.linspace(-reach, reach, len(tries))
            similarity = np.array([_best_at_site2(stage, each) for each in tries])
            point[at], reach = tries[similarity == similarity.max(), at].mean(), reach / 5
        errors.append(abs(point[at] - truth))
    return float(np.median(errors))


def rebuild_a_stranger(stage: Stage, budgets: tuple[int, ...], count: int = 6) -> dict[int, float]:
    """Climb from a public record towards whoever is closest at site2.

    For each number of queries, the median distance to the nearest real record, in deviations per column.
    """
    random, real = np.random.default_rng(0), stage.standard(stage.cells("site2"))
    numbers = np.array([column.type == "number" for column in stage.study.columns.values()])
    distances: dict[int, list[float]] = {budget: [] for budget in budgets}
    for point in stage.standard(stage.public[:count]):
        for spent in range(0, max(budgets) + 1, 20):
            if spent in distances:
                distances[spent].append(np.sqrt(((real - point) ** 2).mean(axis=1)).min())
            steps = random.normal(0, max(0.3 * 0.93 ** (spent / 20), 0.08), (10, len(point))) * numbers
            rises = np.array(
                [_best_at_site2(stage, point + s) - _best_at_site2(stage, point - s) for s in steps]
            )
            if rises.any():
                point = point + 1.5 * (rises @ steps) / np.abs(rises).sum()
    return {budget: float(np.median(found)) for budget, found in distances.items()}


def _best_at_site2(stage: Stage, point: np.ndarray) -> float:
    matches = stage.federation["site1"].similar(stage.newcomer(stage.plain(point)), k=20)
    return max(matches["similarity"][matches["site"] == "site2"], default=0.0)
