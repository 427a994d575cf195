"""The coordinator: it has the seed, every upload, and the tokens of every query."""

import secrets
from unittest import mock

import numpy as np
from platform_node.maths.hashing.scheme import scheme_for
from scipy.sparse import csr_array
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV

from benchmarks.curious.stage import Stage, r_squared
from coordinator.routing.router import Router
from coordinator.storage import schema
from coordinator.storage.merged_tables import read_runs
from kinhash_protocol.packing import WORD

_PAIRS = 20_000  # scored, and learnt from for each set of planes


def from_the_index(stage: Stage) -> float:
    """Guess the record behind each pair from all that shows: its table, and its bucket's size and rank.

    The guess is learnt on the public sample under other keys. The coordinator is even given the model.
    """
    random, model = np.random.default_rng(0), stage.ready("site1").shared.model
    inputs, outputs = [], []
    for _ in range(12):
        scheme = scheme_for(stage.study, secrets.token_bytes(32), model)
        hashed = scheme.hash(stage.public)
        pairs = random.integers(len(hashed.rows), size=_PAIRS)
        inputs.append(_visible(hashed.tokens, hashed.counts, scheme.tables)[pairs])
        outputs.append(stage.public[hashed.rows[pairs]])
    learner = ExtraTreesRegressor(30, min_samples_leaf=2_000).fit(
        np.vstack(inputs), stage.standard(np.vstack(outputs))
    )
    runs = np.concatenate([_upload(stage, site) for site in stage.federation])
    tables = np.concatenate(
        [_tables(_upload(stage, site)["count"], scheme.tables) for site in stage.federation]
    )
    truth = np.vstack([stage.cells(site)[stage.ready(site).index.hashed.rows] for site in stage.federation])
    pairs = random.integers(len(truth), size=_PAIRS)
    seen = _visible(runs["token"], runs["count"], scheme.tables, tables)[pairs]
    return r_squared(stage.standard(truth[pairs]), learner.predict(seen))


def from_the_papers_index(stage: Stage) -> float:
    """The control: the papers as written, with known planes and one id for a record in all tables."""
    ready = stage.ready("site1")
    planes = ready.shared.scheme.planes.reshape(-1, ready.shared.features.width)

    def bits(cells: np.ndarray) -> np.ndarray:
        features = ready.shared.features
        return ((features.encode_dense(cells) - features.low) / (features.high - features.low)) @ planes.T > 0

    learner = RidgeCV().fit(bits(stage.public), stage.standard(stage.public))
    return r_squared(stage.standard(stage.cells("site1")), learner.predict(bits(stage.cells("site1"))))


def from_the_index_with_a_member(stage: Stage) -> float:
    """With the planes, a bucket has a place: the mean of the public records in it."""
    known = stage.ready("site1").shared.scheme.hash(stage.public)
    sums = np.add.reduceat(
        stage.standard(stage.public)[known.rows], np.r_[0, np.cumsum(known.counts)[:-1]].astype(int)
    )
    places = dict(zip(known.tokens.tolist(), sums / (known.counts[:, None] + 0.5), strict=True))
    runs, hashed = _upload(stage, "site2"), stage.ready("site2").index.hashed
    guess = np.array([places.get(token, 0 * sums[0]) for token in runs["token"].tolist()]).repeat(
        runs["count"], 0
    )
    return r_squared(stage.standard(stage.cells("site2"))[hashed.rows], guess)


def from_queries(stage: Stage, count: int = 1_000, known: int = 100) -> tuple[float, float]:
    """R² for the patients asked about: alone, but knowing `known` of them; and with a member's planes."""
    seen, route = [], Router.route

    async def watch(self, state, asker, ask):
        seen.append(np.frombuffer(ask.tokens, WORD))
        return await route(self, state, asker, ask)

    ready = stage.ready("site1")
    with mock.patch.object(Router, "route", watch):
        for patient in ready.index.records.ids[:count]:
            stage.federation["site1"].similar(patient.decode())
    truth, public = stage.standard(stage.cells("site1")[:count]), stage.public[:3_000]
    seen = seen[-count:]
    if len({tokens.tobytes() for tokens in seen}) == 1:
        return (r_squared(truth[known:], truth[:known].mean(axis=0)), r_squared(truth, np.zeros_like(truth)))
    # Queries that share tokens are near each other, which maps them; the known patients orient the map.
    places = TruncatedSVD(30, random_state=0).fit_transform(_incidence(seen))
    alone = RidgeCV(np.logspace(-3, 2)).fit(places[:known], truth[:known]).predict(places[known:])
    examples = [ready.shared.scheme.query(record[None])[0] for record in public]
    places = TruncatedSVD(150, random_state=0).fit_transform(_incidence(examples + seen))
    helped = RidgeCV(np.logspace(-3, 2)).fit(places[:-count], stage.standard(public)).predict(places[-count:])
    return r_squared(truth[known:], alone), r_squared(truth, helped)


def _upload(stage: Stage, site: str) -> np.ndarray:
    rows = stage.federation.parties["coordinator"].store.rows(schema.upload_parts, site=site)
    return read_runs(b"".join(row["content"] for row in rows))


def _tables(counts: np.ndarray, tables: int) -> np.ndarray:
    return (np.cumsum(counts) - 1) // (counts.sum() // tables)


def _visible(
    tokens: np.ndarray, counts: np.ndarray, tables: int, table: np.ndarray | None = None
) -> np.ndarray:
    """For each pair: its table, its bucket's size over all sites, and that size's rank within the table."""
    table = _tables(counts, tables) if table is None else table
    _, bucket = np.unique(tokens, return_inverse=True)
    sizes = np.bincount(bucket, counts)[bucket]
    ranks = np.empty(len(sizes))
    for number in range(tables):
        own = table == number
        ranks[own] = np.searchsorted(np.sort(sizes[own].repeat(counts[own])), sizes[own]) / counts[own].sum()
    # Plane tables are alike. At these sizes, only the last table is of another kind.
    return np.column_stack([table == tables - 1, np.log(sizes), ranks]).repeat(counts, axis=0)


def _incidence(queries: list[np.ndarray]) -> csr_array:
    """Queries by tokens, with earlier tokens weighing more."""
    _, columns = np.unique(np.concatenate(queries), return_inverse=True)
    rows = np.repeat(np.arange(len(queries)), list(map(len, queries)))
    weights = np.concatenate([np.linspace(1, 0.2, len(tokens)) for tokens in queries])
    return csr_array((weights / np.sqrt(np.bincount(columns))[columns], (rows, columns)))
