"""Generated studies with [items], whose true structure is known."""

from dataclasses import dataclass

import numpy as np

from kinhash_protocol.study import Study
from platform_node.maths.cells import SparseCells
from platform_node.maths.features import Features
from platform_node.maths.items.model import fit
from platform_node.maths.private_sum import Budget

KEY = bytes(range(32))
KINDS = {
    "number": {"type": "number", "range": [0, 200]},
    "loose": {"type": "number", "range": [-1e6, 1e7]},
    "log": {"type": "number", "range": [0, 500], "scale": "log"},
    "ordinal": {"type": "ordinal", "levels": [0, 1, 2, 4, 8]},
    "boolean": {"type": "boolean"},
}


def study_of(kind, width):
    items = {"item": "item", "value": "value", "names": list(range(width)), **KINDS[kind]}
    return Study.from_mapping({"name": "wide", "id": "id", "items": items}, "wide")


@dataclass
class Site:
    cells: SparseCells
    hidden: np.ndarray  # records by items: features, and NaN where nothing was hidden
    truth: np.ndarray  # every feature, seen or not


def generate(kind, sizes, width, density, shift=0.0, seed=0):
    """Three factors, a level per record and per item, and `shift` between sites. A fifth is hidden."""
    random, study = np.random.default_rng(seed), study_of(kind, width)
    loadings = random.normal([0, 0.4, 0, 0, 0], [0.5, 0.05, 0.4, 0.3, 0.3], (width, 5))
    odds = density * random.lognormal(-0.25, 0.7, width)
    sites = []
    for size in sizes:
        latent = np.c_[np.ones(size), random.normal(size=(size, 4))] @ loadings.T
        latent += random.normal(0, 0.4, latent.shape) + random.normal(0, shift, width)
        cells = {
            "log": np.minimum(np.exp(latent + 2), 500),
            "ordinal": np.digitize(latent, [-1, -0.3, 0.3, 1]).astype(float),
            "boolean": (latent > 0.5).astype(float),
        }.get(kind, 100 + 10 * latent)
        seen = random.random(latent.shape) < odds * random.lognormal(-0.1, 0.45, (size, 1))
        hide = random.random(latent.shape) < 0.2
        truth = Features(study).encode_dense(cells)
        kept = SparseCells.from_dense(np.where(seen & ~hide, cells, np.nan))
        sites.append(Site(kept, np.where(seen & hide, truth, np.nan), truth))
    return study, sites


def build(study, sites, epsilon, seed=0):
    """The model and every total, with seeded noise so that a test repeats."""
    budget, random = Budget(epsilon, len(sites)), np.random.default_rng(seed)
    generators, totals = [fit(study, cells, budget, KEY) for cells in sites], []
    try:
        while True:
            parts = [generator.send(totals[-1] if totals else None) for generator in generators]
            noise = random.normal(
                0, budget.noise(parts[0].sensitivity, parts[0].share), parts[0].values.shape
            )
            step = parts[0].sensitivity / 2**31
            totals.append(np.rint((sum(part.values for part in parts) + noise) / step) * step)
    except StopIteration as done:
        return done.value, totals


def own_means(study, cells):
    """What a site could do alone: a shrunken mean per item plus one per record."""
    values = Features(study).encode(cells).values
    centre, records = values.mean(), np.zeros(len(cells))
    for _ in range(5):
        items = np.bincount(cells.items, values - centre - records[cells.rows], cells.width)
        items /= np.bincount(cells.items, minlength=cells.width) + 2
        records = np.bincount(cells.rows, values - centre - items[cells.items], len(cells))
        records /= np.diff(cells.starts) + 2
    return centre + records[:, None] + items
