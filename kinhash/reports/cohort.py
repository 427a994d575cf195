"""The cohort report: a page to print. It holds the patient's baseline values, but no id."""

from typing import Any

from pydantic import TypeAdapter

from kinhash.api.exports import study_of
from kinhash.reports.pages import render
from platform_node.queries.cohort import Cohort
from platform_node.wording.cohort import portray


def cohort_report(result: dict[str, Any]) -> str:
    """One self-contained HTML page, from what the call `cohort` returns."""
    study, cohort = study_of(result), TypeAdapter(Cohort).validate_python(result)
    return render("cohort.html", study=study, facts=cohort, portrait=portray(study, cohort))
