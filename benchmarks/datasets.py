"""The public data sets that benchmarks and acceptance tests use, each with its study.

They are not part of the repository. `KINHASH_DATA` names their folder.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from kinhash_protocol.study import Study

FOLDER = Path(os.environ.get("KINHASH_DATA", Path(__file__).parents[2] / "shared" / "data"))
HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
BOOLEAN = {"type": "boolean"}


def number(low: float, high: float, **more: object) -> dict:
    return {"type": "number", "range": [low, high], "out_of_range": "keep", **more}


def ordinal(*levels: object) -> dict:
    return {"type": "ordinal", "levels": list(levels)}


def category(*levels: object) -> dict:
    return {"type": "category", "levels": list(levels)}


def heart() -> tuple[Study, pd.DataFrame]:
    """Has a `site` column: the real hospital."""
    parts = [
        pd.read_csv(FOLDER / "heart" / f"{name}.csv", na_values="?").assign(site=name) for name in HOSPITALS
    ]
    table = pd.concat(parts, ignore_index=True)
    table["num"] = (table["num"] > 0).astype(int)
    columns = {
        "age": number(18, 100), "sex": BOOLEAN, "cp": category(1, 2, 3, 4),
        "trestbps": number(60, 250, missing=[0]), "chol": number(50, 700, missing=[0]),
        "fbs": BOOLEAN, "restecg": category(0, 1, 2), "thalach": number(40, 220),
        "exang": BOOLEAN, "oldpeak": number(-3, 7), "slope": ordinal(1, 2, 3), "ca": ordinal(0, 1, 2, 3),
        "thal": category(3, 6, 7), "num": BOOLEAN,
    }  # fmt: skip
    study, tidy = _table("heart", table, columns)
    return study, tidy.assign(site=table["site"])


def bfi() -> tuple[Study, pd.DataFrame]:
    columns = {f"{trait}{item}": ordinal(1, 2, 3, 4, 5, 6) for trait in "ACENO" for item in range(1, 6)}
    columns |= {"gender": category(1, 2), "education": ordinal(1, 2, 3, 4, 5), "age": number(0, 100)}
    return _table("bfi", pd.read_csv(FOLDER / "bfi.csv"), columns)


def body() -> tuple[Study, pd.DataFrame]:
    columns = {
        "age": number(18, 100), "gender": category("F", "M"), "height_cm": number(120, 220),
        "weight_kg": number(25, 200), "body fat_%": number(2, 80), "diastolic": number(30, 160),
        "systolic": number(60, 250), "gripForce": number(0, 100), "sit and bend forward_cm": number(-30, 50),
        "sit-ups counts": number(0, 100), "broad jump_cm": number(0, 350),
        "class": ordinal("D", "C", "B", "A"),
    }  # fmt: skip
    return _table("body", pd.read_csv(FOLDER / "body.csv"), columns)


def nhanes() -> tuple[Study, pd.DataFrame]:
    answer = category("No", "Yes")
    columns = {
        "Age": number(0, 100), "Gender": category("female", "male"), "Poverty": number(0, 5),
        "Weight": number(2, 250), "Height": number(70, 220), "BMI": number(10, 90), "Pulse": number(30, 200),
        "BPSysAve": number(60, 250), "BPDiaAve": number(0, 150), "DirectChol": number(0, 5),
        "TotChol": number(1, 15), "SleepHrsNight": number(1, 14), "DaysPhysHlthBad": number(0, 30),
        "DaysMentHlthBad": number(0, 30), "Diabetes": answer, "PhysActive": answer, "SleepTrouble": answer,
        "Smoke100": answer, "HealthGen": ordinal("Poor", "Fair", "Good", "Vgood", "Excellent"),
    }  # fmt: skip
    return _table("nhanes", pd.read_csv(FOLDER / "nhanes.csv.gz", usecols=list(columns)), columns)


def cardio() -> tuple[Study, pd.DataFrame]:
    columns = {
        "age": number(7_000, 30_000, unit="days"), "gender": category(1, 2), "height": number(120, 220),
        "weight": number(30, 200), "sbp": number(60, 250), "dbp": number(30, 160),
        "cholesterol": ordinal(1, 2, 3), "gluc": ordinal(1, 2, 3), "smoke": BOOLEAN, "alco": BOOLEAN,
        "active": BOOLEAN, "cardio": BOOLEAN,
    }  # fmt: skip
    return _table("cardio", pd.read_csv(FOLDER / "cardio.csv.gz", sep=";"), columns)


def stroke(roles: bool = True) -> tuple[Study, pd.DataFrame]:
    """The trial's six largest countries, as sites. Without roles, treatments and outcomes have weight 0."""
    table = pd.read_csv(FOLDER / "stroke.csv.gz")
    table = table[table["country"].isin(["UK", "ITAL", "SWIT", "POLA", "NETH", "SWED"])].reset_index(
        drop=True
    )
    treatment, outcome = ({"role": role} if roles else {"weight": 0} for role in ("treatment", "outcome"))
    columns = {
        name: category(*sorted(table[name].dropna().unique().tolist()))
        for name in table.loc[:, "age":"heparin"]
    }
    columns |= {"age": number(16, 110), "delay_hours": number(0, 48), "systolic": number(60, 300)}
    columns |= {"conscious": ordinal("F", "D", "U")}
    columns |= {name: columns[name] | treatment for name in ("aspirin", "heparin")}
    columns |= {"dead_14d": BOOLEAN | outcome, "dead_6m": BOOLEAN | outcome}
    columns["days_followed"] = number(0, 1500, **outcome, **({"event": "dead_6m"} if roles else {}))
    study, tidy = _table("stroke", table, columns)
    return study, tidy.assign(site=table["country"])


def movielens() -> tuple[Study, pd.DataFrame]:
    return _items("movielens", "movielens-1m.csv.gz", ordinal(1, 2, 3, 4, 5))


def wsdream_sample() -> tuple[Study, pd.DataFrame]:
    return _items("wsdream-sample", "wsdream1-sample.csv.gz", number(0, 20, scale="log"))


def wsdream_slot() -> tuple[Study, pd.DataFrame]:
    return _items("wsdream-slot", "wsdream2-slot0.csv.gz", number(0, 20, scale="log"))


TABLES: dict[str, Callable[[], tuple[Study, pd.DataFrame]]] = {
    "heart": heart, "bfi": bfi, "body": body, "nhanes": nhanes, "cardio": cardio,
}  # fmt: skip


def bundled(name: str) -> tuple[Study, pd.DataFrame]:
    """One of the small tables that come with scikit-learn, with its outcome as one more column."""
    from sklearn import datasets  # only here: the other tables need no extra

    return _guessed(name.replace("_", "-"), getattr(datasets, f"load_{name}")(as_frame=True).frame)


def nhanes_social() -> tuple[Study, pd.DataFrame]:
    """Mostly categories."""
    names = "Age Gender Race1 Education MaritalStatus HHIncome HomeRooms HomeOwn Work HealthGen Depressed BMI"
    return _guessed("nhanes-social", _adults(names.split()))


def nhanes_skewed() -> tuple[Study, pd.DataFrame]:
    """Mostly counts and measurements with long tails, and many gaps."""
    names = "Age Gender Testosterone UrineVol1 UrineFlow1 AlcoholDay AlcoholYear SexAge SexNumPartnLife"
    names += " SexNumPartYear nPregnancies nBabies SmokeAge DaysMentHlthBad Weight"
    return _guessed("nhanes-skewed", _adults(names.split()))


def laboratory(count: int, seed: int = 0) -> tuple[Study, pd.DataFrame]:
    """Generated: long-tailed values that follow three hidden traits, declared with no log scale."""
    random = np.random.default_rng(seed)
    age, male = random.uniform(18, 90, count), random.random(count) < 0.5
    traits = (
        random.normal(size=(count, 3)) + np.outer((age - 54) / 30, [1, 0.3, 0]) + np.outer(male, [0, 0.6, 0])
    )
    loadings = random.normal(size=(3, 10)) * (np.eye(3)[:, np.arange(10) % 3] + 0.3)
    logs = 0.85 * traits @ (loadings / np.linalg.norm(loadings, axis=0)) + 0.45 * random.normal(
        size=(count, 10)
    )
    table = pd.DataFrame(20 * np.exp(logs * np.linspace(0.3, 0.9, 10))).add_prefix("test")
    table["clearance"] = (140 - age) * 15 / table["test0"] * random.lognormal(0, 0.1, count)
    table["ill"] = random.random(count) < 1 / (1 + np.exp(2 - np.maximum(logs[:, 1], 2 * logs[:, 2])))
    columns = dict.fromkeys(table, number(0, 5_000)) | {
        "age": number(18, 90),
        "male": BOOLEAN,
        "ill": BOOLEAN,
    }
    return _table("laboratory", table.assign(age=age, male=male), columns)


def visits(count: int, seed: int = 0) -> tuple[Study, pd.DataFrame]:
    """Generated: long-tailed counts, of which half or more are exactly zero."""
    random = np.random.default_rng(seed)
    traits = random.normal(size=(count, 2))
    needs = traits @ random.uniform(0, 0.8, (2, 10)) + 0.4 * random.normal(size=(count, 10))
    counts = random.poisson(np.exp(needs + np.linspace(-1, 2, 10))) * (
        needs + random.normal(size=needs.shape) > 0
    )
    table = pd.DataFrame(counts).add_prefix("visits").assign(age=np.clip(55 + 14 * traits[:, 0], 18, 100))
    return _table(
        "visits", table, dict.fromkeys(table, number(0, 1_000, whole=True)) | {"age": number(18, 100)}
    )


def nhanes_by_age() -> tuple[Study, pd.DataFrame]:
    """Sites that differ: a children's hospital, one for the old, and two between."""
    study, table = nhanes()
    sites = pd.cut(table["Age"], [-1, 15, 40, 65, 100], labels=["children", "young", "middle", "old"])
    return study, table.assign(site=sites.astype(str)).iloc[::2]


# Tables of other kinds. They show how far the results for TABLES carry.
OTHERS: dict[str, Callable[[], tuple[Study, pd.DataFrame]]] = {
    **{name: partial(bundled, name) for name in ("wine", "diabetes", "breast_cancer", "digits")},
    "nhanes_social": nhanes_social,
    "nhanes_skewed": nhanes_skewed,
    "nhanes_by_age": nhanes_by_age,
    "laboratory_small": partial(laboratory, 2_000, 1),
    "laboratory": partial(laboratory, 20_000),
    "visits": partial(visits, 8_000),
}


def split(study: Study, table: pd.DataFrame, sites: int = 4, seed: int = 0) -> dict[str, pd.DataFrame]:
    """Deal people out to sites at random, unless the table names their real site."""
    if "site" in table:
        return {str(name): part.drop(columns="site") for name, part in table.groupby("site")}
    person, people = pd.factorize(table[study.id])
    site = np.random.default_rng(seed).permutation(len(people))[person] % sites
    return {f"site{number + 1}": table[site == number] for number in range(sites)}


def cells_of(study: Study, table: pd.DataFrame) -> np.ndarray:
    """A tidy table as coded cells, for the pooled peers and for the truth."""
    coded = [
        table[name].map({choice: code for code, choice in enumerate(column.levels)})
        if column.levels
        else table[name]
        for name, column in study.columns.items()
    ]
    return np.column_stack(coded).astype(np.float64)


def table_of(study: Study, cells: np.ndarray, like: pd.DataFrame) -> pd.DataFrame:
    """The reverse of `cells_of`. Ids and sites are those of `like`."""
    values = {
        name: pd.Series(own, like.index).map(dict(enumerate(column.levels))) if column.levels else own
        for (name, column), own in zip(study.columns.items(), cells.T, strict=True)
    }
    return like.assign(**values)


def _adults(names: list[str]) -> pd.DataFrame:
    return pd.read_csv(FOLDER / "nhanes.csv.gz", usecols=names).query("Age >= 20").iloc[::2]


def _guessed(name: str, table: pd.DataFrame) -> tuple[Study, pd.DataFrame]:
    """Text and columns with few values are categories. A number's range is three times that of its values."""

    def kind(values: pd.Series) -> dict:
        if not pd.api.types.is_numeric_dtype(values) or 1 < values.nunique() <= 3:
            return category(*sorted(values.dropna().unique().tolist()))
        width = float(values.max() - values.min()) or 1
        return number(float(values.min()) - width, float(values.max()) + width)

    return _table(name, table, {heading: kind(table[heading]) for heading in table})


def _table(name: str, table: pd.DataFrame, columns: dict[str, dict]) -> tuple[Study, pd.DataFrame]:
    """The study's columns with an id, and entry errors blanked so that every tool sees the same values."""
    study = Study.from_mapping({"name": name, "id": "id", "columns": columns}, name)
    tidy = table[list(columns)].copy()
    for heading, column in study.columns.items():
        if column.range:
            tidy[heading] = tidy[heading].where(tidy[heading].between(*column.range))
    tidy.insert(0, "id", [f"p{row}" for row in range(len(tidy))])
    return study, tidy


def _items(name: str, file: str, kind: dict) -> tuple[Study, pd.DataFrame]:
    table = pd.read_csv(FOLDER / file)
    person, item, value = table.columns
    items = {"item": item, "value": value, "names": sorted(table[item].unique().tolist()), **kind}
    return Study.from_mapping({"name": name, "id": person, "items": items}, name), table
