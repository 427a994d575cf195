"""Generates the demo's hospitals. Nobody here is real."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd

from kinhash_protocol.errors import RefusedError
from kinhash_protocol.study import Study

STUDY_FILE = files(__package__).joinpath("study.toml").read_bytes()
STUDY = Study.from_toml(STUDY_FILE, "the demo's study")
_HOSPITALS = {"north": (1_500, 42), "south": (1_000, 55), "east": (500, 48)}  # people, and their mean age


def hospitals() -> dict[str, pd.DataFrame]:
    random = np.random.default_rng(2020)
    return {site: _people(site, count, age, random) for site, (count, age) in _HOSPITALS.items()}


def write(folder: Path) -> list[Path]:
    """The study file and each hospital's export."""
    contents = {folder / "study.toml": STUDY_FILE}
    contents |= {
        folder / f"{site}.csv": table.to_csv(index=False).encode() for site, table in hospitals().items()
    }
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise RefusedError(f"{path} exists already. Name an empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        path.write_bytes(content)
    return list(contents)


def _people(site: str, count: int, mean_age: float, random: np.random.Generator) -> pd.DataFrame:
    def noise(deviation: float) -> np.ndarray:
        return random.normal(0, deviation, count)

    def level(name: str, position: np.ndarray) -> np.ndarray:
        levels = np.array(STUDY.columns[name].levels)
        return np.asarray(levels.take(np.rint(position).astype(int), mode="clip"))

    age = (mean_age + noise(14)).clip(18, 90)
    male = random.random(count) < 0.5
    active = (48 - age) / 25 + noise(0.9)
    height = 164 + 13 * male - (age - 45) / 12 + noise(6)
    mass_index = (26 - 1.8 * active + noise(2.6)).clip(16, 45)
    numbers = {
        "age": age,
        "height": height,
        "weight": mass_index * (height / 100) ** 2,
        "grip": 28 + 15 * male + 0.3 * (height - 170) + 3 * active + noise(3.5),
        "resting_pulse": 72 - 6 * active - 2 * male + noise(5),
    }
    table = pd.DataFrame(
        {name: values.clip(*STUDY.columns[name].range or ()).round() for name, values in numbers.items()}
        | {
            "sex": np.where(male, "male", "female"),
            "sport_frequency": level("sport_frequency", 2 + active + noise(0.4)),
            "sport_strength": level("sport_strength", 0.8 + 0.6 * active + 0.2 * male + noise(0.35)),
            "favourite_sport": level("favourite_sport", 1.1 + 0.7 * active + 0.4 * male + noise(0.8)),
            "high_pressure": np.where((age - 58) / 10 + (mass_index - 26) / 4 + noise(1) > 0, "yes", "no"),
        }
    )[[name for name, column in STUDY.columns.items() if column.role == "baseline"]]
    table = table.mask((random.random(table.shape) < 0.08) & ~table.columns.isin(["age", "sex"]))
    table.insert(0, STUDY.id, [f"{site}-{number:04}" for number in range(1, count + 1)])
    return table.assign(**_follow_up(site, (age - 50) / 18 + (mass_index - 26) / 9 - active / 4))


def _follow_up(site: str, frailty: np.ndarray) -> dict[str, np.ndarray]:
    """A randomised programme that cuts the rate of admissions by two fifths."""
    random = np.random.default_rng(list(site.encode()))
    programme = random.random(len(frailty)) < 0.5
    days = random.exponential(2_200 / np.exp(frailty) / np.where(programme, 0.6, 1))
    last_contact = np.minimum(random.uniform(365, 3_000, len(frailty)), 730)
    return {
        "programme": np.where(programme, "yes", "no"),
        "admitted": np.where(days <= last_contact, "yes", "no"),
        "days_followed": np.minimum(days, last_contact).astype(int),
    }
