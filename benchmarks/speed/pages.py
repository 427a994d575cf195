"""Times the clinician's answer page, from sending a patient's id to having the whole page.

python -m benchmarks.speed.pages [RECORDS]
"""

import sys
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import numpy as np

from benchmarks import datasets
from benchmarks.accuracy import Figure
from benchmarks.browsing import answer_page, form_token, log_in
from benchmarks.growing import grown
from benchmarks.speed.stage import Stage, milliseconds

_ASKED = 300
_FOLLOW_UP = {
    "treated": {"type": "boolean", "role": "treatment"},
    "dead": {"type": "boolean", "role": "outcome"},
    "days": {"type": "number", "range": [0, 1_000], "role": "outcome", "event": "dead"},
}


def answers(records: int = 1_000_000) -> Iterator[Figure]:
    """Four sites, with a tenth of the values missing, a treatment, an outcome and a time to it."""
    study, table = grown(records)
    random, columns = np.random.default_rng(0), list(study.columns)
    days = random.exponential(3_000 * np.exp((50 - table["Age"]) / 20))
    table[columns] = table[columns].mask(random.random((records, len(columns))) < 0.1)
    table = table.assign(treated=random.random(records) < 0.5, dead=days < 1_000, days=days.clip(0, 1_000))
    study = study.changed(columns=study.as_mapping()["columns"] | _FOLLOW_UP)
    sites = datasets.split(study, table, 4)
    name, own = next(iter(sites.items()))
    with Stage(sites) as stage:
        yield Figure("an idle node before any study, MB", stage.memory()[name] / 1e6, most=150)
        stage.build(study, sites)
        with closing(log_in(stage.federation[name].page_url)) as browser:
            ask = partial(answer_page, browser, form_token(browser), study.name)
            times, pages = milliseconds(ask, own[study.id].sample(_ASKED + 1, random_state=0))
    if not all("What happened to them" in page and "No answer from" not in page for page in pages):
        raise SystemExit("A page was not answered in full, so the figures would be wrong.")
    yield Figure("the very first answer, which loads its templates, ms", times[0])
    yield Figure(f"answer page at {records:,} records, p50, ms", np.median(times[1:]), most=200)
    yield Figure("p95, which includes a region's first query, ms", np.percentile(times[1:], 95), most=200)


if __name__ == "__main__":
    for figure in answers(*map(int, sys.argv[1:])):
        print(figure, flush=True)
