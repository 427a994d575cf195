"""Wrote `0.1.0.zip`: homes, backups and audit exports of release 0.1.0, with what that release answered.

Run it with that release installed, from outside this checkout: `python write_homes.py 0.1.0.zip`.
It uses only what that release documents. Everyone in the data is generated, and the keys guard nothing.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import kinhash

COLUMNS = {
    "age": {"type": "number", "range": [18, 100]},
    "weight": {"type": "number", "range": [30, 200], "out_of_range": "missing"},
    "sex": {"type": "category", "levels": ["female", "male"]},
    "smoker": {"type": "boolean", "weight": 0},
}
ITEMS = {"item": "film", "value": "stars", "names": list(range(8)), "type": "number", "range": [1, 5]}
STUDIES = {
    "fitness": {"columns": COLUMNS},
    "papers": {"columns": COLUMNS, "hashing": {"scheme": "paper", "tables": 2, "bits": 2}},
    "films": {"items": ITEMS},
}
SITES = ("north", "south")


def people(site, study):
    random = np.random.default_rng(list(site.encode()))
    ids, male = [f"{site}-{number:03}" for number in range(120)], random.random(120) < 0.5
    if study == "films":
        stars = (3 + np.outer(male - 0.5, [2, -2] * 4) + random.normal(0, 0.5, (120, 8))).clip(1, 5).round()
        rows = pd.DataFrame(stars, ids).stack().rename_axis(["id", "film"]).rename("stars").reset_index()
        return rows[random.random(len(rows)) < 0.7]
    table = pd.DataFrame({"id": ids, "age": random.uniform(20, 80, 120).round()})
    table["weight"] = (62 + 20 * male + random.normal(0, 6, 120)).round()
    table["sex"], table["smoker"] = np.where(male, "male", "female"), random.random(120) < 0.3
    table.loc[::10, "weight"] = np.nan
    table.loc[5, "weight"] = 240  # that release stored a gap for it
    return table


def write(folder):
    def command(*words, home):
        line = [sys.executable, "-m", "kinhash", *words, "--home", home, "--json"]
        done = subprocess.run(line, cwd=folder, check=True, capture_output=True, text=True)
        return json.loads(done.stdout)

    answers = {}
    for name, settings in STUDIES.items():
        study = {"name": name, "id": "id"} | settings
        with kinhash.simulate(study, {site: people(site, name) for site in SITES}, folder) as federation:
            north = federation["north"]
            matches = north.similar("north-001", k=20)
            answers[name] = {
                "references": {
                    row.reference: federation[row.site].resolve(row.reference) for row in matches.itertuples()
                },
                "filled": json.loads(north.fill().to_json(orient="split")),
                "sizes": north.cluster(k=2).profiles["size"].tolist(),
            }
    lines = [
        'name = "waiting"',
        'id = "id"',
        'sites = ["north", "south"]',
        "[columns.age]",
        'type = "number"',
    ]
    (folder / "waiting.toml").write_text("\n".join([*lines, "range = [18, 100]"]))
    command("coordinator", "study", "add", "waiting.toml", home="coordinator")
    (folder / "north" / "policy.toml").write_text("max_epsilon = 8\n")
    for side, home in (("node", "north"), ("coordinator", "coordinator")):
        command(side, "audit", "-o", f"{home}.jsonl", home=home)
        command(side, "backup", f"{home}.backup", home=home)
    answers["total_epsilon"] = command("node", "status", home="north")["total_epsilon"]
    (folder / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", scratch)
