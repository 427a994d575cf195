"""A small study, its clean export, and the records that the export must give."""

import numpy as np
from hypothesis import HealthCheck, settings

from kinhash_protocol.study import Study
from platform_node.records.reading import check_records

quick = settings(
    derandomize=True,
    max_examples=80,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)

COLUMNS = {
    "age": {"type": "number", "range": [18, 100], "unit": "years"},
    "weight": {"type": "number", "range": [1, 5000]},
    "pain": {"type": "ordinal", "levels": ["None", "Mild", "Sévère"]},
    "sex": {"type": "category", "levels": ["female", "male"]},
    "smoker": {"type": "boolean"},
}
HEADER = "patient_id,age,weight,pain,sex,smoker\n"
CLEAN = HEADER + "007,63,72.5,None,female,yes\n012,45,101.25,Mild,male,no\n0130,29,,Sévère,female,\n"
RECORDS = {"007": [63, 72.5, 0, 0, 1], "012": [45, 101.25, 1, 1, 0], "0130": [29, None, 2, 0, None]}


def study_of(**columns):
    """`None` stands for a number from -10,000 to 10,000."""
    number = {"type": "number", "range": [-10_000, 10_000]}
    columns = {name: column or number for name, column in columns.items()}
    return Study.from_mapping({"name": "s", "id": "patient_id", "columns": columns}, "test")


STUDY = study_of(**COLUMNS)


def rows_of(report):
    """Id -> cells, with None for a gap."""
    records = report.checked()
    cells = np.where(np.isnan(records.cells), None, records.cells).tolist()
    return dict(zip((own.decode() for own in records.ids), cells, strict=True))


def said(findings):
    return "\n".join(map(str, findings))


class Desk:
    """A steward's folder."""

    def __init__(self, folder):
        self.folder = folder

    def save(self, content, name="export.csv"):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def check(self, data, study=STUDY, mapping=None):
        """`data` is a file's content, unless it is a path or a DataFrame."""
        data = self.save(data) if isinstance(data, str | bytes) else data
        return check_records(study, data, mapping and self.save(mapping, "site.toml"))

    def read(self, *arguments, **options):
        return rows_of(self.check(*arguments, **options))

    def problems(self, *arguments, **options):
        report = self.check(*arguments, **options)
        assert report.records is None
        return said(report.problems)
