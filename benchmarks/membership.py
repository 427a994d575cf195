"""What a member can tell about one person from all of a build's releases: `python -m benchmarks.membership`.

The member knows the population exactly: each other site's records are drawn, with replacement, from a table
that it holds. It knows each target's values and site. It has its own records and noise, the totals of every
private sum, and every site's counts, groups and tallies for every region. A coin decides for each target
whether they are in the study or, in the second game, their value in an unrelated column of weight 0.

Every release is a sum over people plus noise, so the member takes the likelihood ratio of each under a normal
law with the population's covariance. A logistic regression, trained on other targets, weighs the ratios.
With the noise off, the same attempt is the control. These attempts bound the risk from below.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

from benchmarks import releases
from kinhash.cli.printing import say
from kinhash_protocol.study import Study
from platform_node.maths.accounting import worst_case_auc
from platform_node.maths.budget import shares_of
from platform_node.maths.features import Features
from platform_node.maths.groups.plan import Plan
from platform_node.maths.groups.totals import applying
from platform_node.maths.hashing.counts import noisy_counts

TABLES = ("heart", "bfi", "body", "cardio", "stroke", "nhanes_social")
RELEASES = ("model", "counts", "groups", "profiles", "tallies")
SECRET_SHARE = 0.1  # a rare value shows more than a common one
_SAMPLE = 500  # records whose part in each private sum the member works out
_RIDGE = 1e-4  # stands in for the noise where there is none


@dataclass(frozen=True)
class Site:
    """One site as the member knows it."""

    population: np.ndarray
    heads: np.ndarray  # each target's record if their coin came up heads
    tails: np.ndarray | None  # and otherwise; None if they are then not in the study
    coins: np.ndarray  # which the member does not know
    cells: np.ndarray  # nor these: the site's real records

    @property
    def candidates(self) -> np.ndarray:
        return np.vstack([self.population, self.heads, *([] if self.tails is None else [self.tails])])


def ratios(
    rows: np.ndarray, variances: np.ndarray, surprise: np.ndarray, noise: np.ndarray | float
) -> np.ndarray:
    """For each row, the log likelihood ratio that it is in a sum, if the others vary as `variances` says.

    `surprise` is the sum less its expected value, in which the row counts as half.
    """
    rows, surprise = rows / (noise + _RIDGE), surprise / (noise + _RIDGE)
    scaled = rows * np.sqrt(variances)[:, None]
    if len(rows) < rows.shape[1]:
        solved = np.linalg.solve(scaled @ scaled.T + np.eye(len(rows)), scaled)
    else:
        solved = np.linalg.solve(scaled.T @ scaled + np.eye(rows.shape[1]), scaled.T).T
    return solved @ surprise / np.sqrt(variances) / np.maximum(1 - (solved * scaled).sum(axis=1), 1e-9)


def from_block(
    site: Site, groups: np.ndarray, terms: np.ndarray, released: np.ndarray, noise: float
) -> np.ndarray:
    """Each target's ratio from one release, given each candidate's group and what it would add there."""
    pool, targets = len(site.population), len(site.heads)
    expected = np.zeros(released.shape)
    np.add.at(expected, groups, terms * np.where(np.arange(len(terms)) < pool, 1, 0.5)[:, None])
    rows, groups = terms[: pool + targets].copy(), groups[: pool + targets]
    if site.tails is not None:
        rows[pool:] -= terms[pool + targets :]
    variances, found = np.r_[np.ones(pool), np.full(targets, 0.25)], np.zeros(len(rows))
    for group in np.unique(groups[pool:]):
        own = groups == group
        found[own] = ratios(rows[own], variances[own], released[group] - expected[group], noise)
    return found[pool:]


def from_site(build: releases.Build, site: Site, number: int, secret: bytes) -> Iterator[np.ndarray]:
    """The ratios from a site's counts, groups, profiles and tallies."""
    study, model, tree, cells = build.study, build.model, build.tree, site.candidates
    plan, positions = Plan(study, model, tree, len(build.releases)), model.embed(cells)
    buckets, areas = tree.buckets(positions), range(plan.areas)
    own = tree.buckets(model.embed(site.cells))
    counts = noisy_counts(tree, own, study.epsilon, shares_of(study).index, secret)
    yield from_block(site, buckets, np.ones((len(cells), 1)), counts[:, None], tree.noise)

    totals, profiles, tallies = plan.split(build.releases[number]["parts"])
    groups, centres = buckets // plan.group_size, np.vstack([plan.group_centres(area) for area in areas])
    terms = plan.totals.terms(cells, plan.expected(centres, plan.totals)[groups])
    yield from_block(site, groups, terms, np.vstack(totals), plan.group_noise)
    if not plan.bands:
        yield from np.zeros((2, len(site.heads)))
        return
    cuts = [plan.bands_of(area) for area in areas]
    bands = np.array([area * plan.bands + cuts[area].of(positions) for area in areas])
    bands = bands[buckets // plan.area_size, np.arange(len(cells))]
    terms = plan.profile.terms(
        cells, plan.expected(np.vstack([cut.centres for cut in cuts]), plan.profile)[bands]
    )
    yield from_block(site, bands, terms, np.vstack(profiles), plan.profile_noise)
    terms = plan.tallies.terms(applying(plan.features, cells))
    yield from_block(site, bands, terms, np.vstack(tallies), plan.tally_noise)


def from_model(transcript: releases.Transcript, sites: list[Site], own: np.ndarray) -> np.ndarray:
    """Each target's ratio from the totals of all the private sums."""

    def added(cells: np.ndarray) -> np.ndarray:
        return np.concatenate([part.values.ravel() for part in transcript.replay(cells)])

    nothing, population = added(own[:0]), np.vstack([site.population for site in sites])
    heads = np.array([added(record[None]) - nothing for site in sites for record in site.heads])
    tails = np.zeros(heads.shape)
    if sites[0].tails is not None:
        tails = np.array([added(record[None]) - nothing for site in sites for record in site.tails])
    expected = added(np.vstack([population, own])) + len(sites) * nothing + (heads + tails).sum(axis=0) / 2
    surprise = np.concatenate([total.ravel() for total in transcript.seen]) - expected
    noise = np.concatenate(
        [
            np.full(part.values.size, transcript.budget.site_noise(part.sensitivity, part.share))
            for part in transcript.replay(own[:0])
        ]
    )
    # A sample stands for the population. As far as it falls short, the covariance is taken to be diagonal.
    sample = population[np.random.default_rng(0).permutation(len(population))[:_SAMPLE]]
    others = np.array([added(record[None]) - nothing for record in sample])
    each, diagonal = len(population) / len(sample), (1 - len(sample) / len(population)) / 2
    spread = np.sqrt(len(sites) * noise**2 + diagonal * each * (others**2).sum(axis=0))
    variances = np.r_[np.full(len(heads), 0.25), np.full(len(others), each * (1 - diagonal))]
    return ratios(np.vstack([heads - tails, others]), variances, surprise, spread)[: len(heads)]


def play(
    study: Study,
    cells: np.ndarray,
    homes: np.ndarray,
    secret: bool,
    targets: int,
    seed: int,
    model: bool = True,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One build, whose last site is the member: the targets' ratios from RELEASES, coins and sites."""
    random = np.random.default_rng(seed)
    if secret:
        columns = study.as_mapping()["columns"] | {"secret": {"type": "boolean", "weight": 0}}
        study, cells = study.changed(columns=columns), np.c_[cells, random.random(len(cells)) < SECRET_SHARE]
    matchable = Features(study).matchable(cells)
    cells, homes = cells[matchable], homes[matchable]
    others = homes < homes.max()
    chosen = np.isin(np.arange(len(cells)), random.choice(np.flatnonzero(others), targets, replace=False))
    sites = []
    for number in range(homes.max()):
        population, heads = cells[(homes == number) & ~chosen], cells[(homes == number) & chosen]
        coins, tails = random.random(len(heads)) < 0.5, heads.copy() if secret else None
        real = [population.repeat(random.poisson(1, len(population)), axis=0)]
        if tails is not None:
            heads[:, -1], tails[:, -1] = 1, 0
            real.append(tails[~coins])
        sites.append(Site(population, heads, tails, coins, np.vstack([*real, heads[coins]])))

    everyone = [*(site.cells for site in sites), cells[~others]]
    transcript = releases.Transcript.run(study, everyone, random)
    build = releases.build(study, everyone, seed, transcript.model)
    found = np.hstack([list(from_site(build, site, at, random.bytes(32))) for at, site in enumerate(sites)])
    first = from_model(transcript, sites, everyone[-1]) if model else np.zeros(targets)
    return np.c_[first, found.T], np.concatenate([site.coins for site in sites]), np.sort(homes[chosen])


def measure(
    study: Study, cells: np.ndarray, homes: np.ndarray, secret: bool, targets: int, model: bool = True
) -> dict:
    """The AUC from each release, from all together, and from all for the targets at the smallest site."""
    each = min(len(cells) // 4, 1_000)
    builds = [play(study, cells, homes, secret, each, seed, model) for seed in range(-(-targets // each))]
    scores, coins, sites = (np.concatenate(parts) for parts in zip(*builds, strict=True))
    found = {
        name: roc_auc_score(coins, own) for name, own in zip(RELEASES, scores.T, strict=True) if own.any()
    }
    scores = np.clip(scores, -10, 10)
    weighed = cross_val_predict(LogisticRegression(), scores, coins, method="decision_function")
    best = max(weighed, scores.sum(axis=1), key=lambda own: roc_auc_score(coins, own))
    small = sites == np.bincount(homes)[:-1].argmin()
    return found | {
        "all": roc_auc_score(coins, best),
        "smallest site": roc_auc_score(coins[small], best[small]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--targets", type=int, default=3_000, help="3,000 give an AUC to about 0.01")
    arguments = parser.parse_args()
    say(f"Worst case at epsilon 8, for a member that knows every other record: AUC {worst_case_auc(8.0):.3f}")
    for name in arguments.tables:
        study, cells, homes = releases.load(name)
        for secret, question in ((False, "who is in"), (True, "a value of weight 0")):
            found = measure(study, cells, homes, secret, arguments.targets)
            control = measure(study.changed(privacy={"epsilon": "none"}), cells, homes, secret, 300)["all"]
            figures = ", ".join(f"{release} {auc:.3f}" for release, auc in found.items())
            say(f"{name}, {question}: {figures}; with no noise {control:.3f}")


if __name__ == "__main__":
    main()
