"""A clinician's way: choose or enter a patient, read the answer, and ask another hospital."""

from dataclasses import dataclass
from typing import Any

from starlette.responses import RedirectResponse, Response

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError, KinhashError, RefusedError
from kinhash_protocol.study import Column, Study, fold
from kinhash_server.web.routes import Pages
from platform_node.pages.answer import Answer, answer_about
from platform_node.pages.backend import NodeVisit, actor, kept, ticked, typed_text
from platform_node.queries.patients import Subject
from platform_node.queries.referrals.actions import Disclosure
from platform_node.service.finding import FoundPatients
from platform_node.wording import words

pages = Pages("/patients")
_MOST_FIELDS = 60  # a study with more items takes them as lines of text


@dataclass
class Chosen:
    """A patient who is open in one session."""

    study: str
    subject: Subject
    answer: Answer | None = None  # kept only where asking again would use up a quota


@dataclass(frozen=True)
class Search:
    """What was typed, and whom it found."""

    study: str
    start: str
    found: FoundPatients


@pages.get("")
async def patients(visit: NodeVisit) -> Response:
    return visit.render("patients", studies=await visit.backend.service.catalogue(actor(visit)))


@pages.post("/find/{study}")
async def find(visit: NodeVisit, study: str) -> Response:
    start = visit.field("patient").strip()
    found = await visit.backend.service.find_patients(actor(visit), study, start)
    if found.patients and fold(first := found.patients[0].id or "") == fold(start):
        return _to_answer(visit, Chosen(study, first))
    return RedirectResponse(f"/patients/found/{visit.session.keep(Search(study, start, found))}", 303)


@pages.get("/found/{key}")
async def found_page(visit: NodeVisit, key: str) -> Response:
    search = kept(visit, key, Search)
    study = await visit.backend.study(actor(visit), search.study)
    return visit.render("found", search=search, study=study, shown=list(study.columns)[:4])


@pages.get("/new/{study}")
async def newcomer_page(visit: NodeVisit, study: str) -> Response:
    subject = kept(visit, visit.query("from"), Chosen).subject if visit.query("from") else {}
    given = subject if isinstance(subject, dict) else {}
    lines = "\n".join(f"{name} = {value}" for name, value in given.items())
    return visit.render("newcomer", **_form(await visit.backend.study(actor(visit), study), given, lines))


@pages.post("/new/{study}", limits.STUDY_FILE_BYTES)
async def enter_newcomer(visit: NodeVisit, study: str) -> Response:
    definition, lines = await visit.backend.study(actor(visit), study), typed_text(visit, "lines")
    typed = {name: visit.field(f"value:{name}").strip() for name in _fields(definition)}
    given = {name: text for name, text in typed.items() if text}
    try:
        given |= _listed(lines)
        await visit.backend.service.patient(actor(visit), study, given)
    except KinhashError as error:
        return _refuse_values(visit, error, _form(definition, given, lines))
    return _to_answer(visit, Chosen(study, given))


@pages.get("/answer/{key}")
async def answer_page(visit: NodeVisit, key: str) -> Response:
    chosen = kept(visit, key, Chosen)
    answer = chosen.answer or await answer_about(visit.backend, actor(visit), chosen.study, chosen.subject)
    if answer.sim_set is not None and not answer.cautions:
        chosen.answer = answer
    return visit.render("answer", key=key, answer=answer)


@pages.get("/refer/{key}")
async def refer_page(visit: NodeVisit, key: str) -> Response:
    return visit.render("refer", **await _referral_form(visit, key))


@pages.post("/refer/{key}", 12 * limits.MESSAGE_CHARS)  # a character can take twelve bytes in a form
async def refer(visit: NodeVisit, key: str) -> Response:
    chosen, form = kept(visit, key, Chosen), await _referral_form(visit, key)
    seen = visit.session.kept.get(visit.field("seen"))
    try:
        if not isinstance(seen, Disclosure) or seen.patient != form["disclosure"].patient:
            raise RefusedError("Nothing was sent, since this page was out of date. Check it, and send again.")
        if not form["to"]:
            raise RefusedError("Tick at least one hospital.")
        sent = await visit.backend.service.refer(
            actor(visit), chosen.study, chosen.subject, form["to"], typed_text(visit, "message")
        )
    except KinhashError as error:
        return visit.refuse("refer", error, **form)
    sites = words.series([each.site for each in sent])
    return visit.done(f"/referrals/{sent[0].referral}", f"Your referral to {sites} is on its way.")


def _to_answer(visit: NodeVisit, chosen: Chosen) -> Response:
    return RedirectResponse(f"/patients/answer/{visit.session.keep(chosen)}", 303)


async def _referral_form(visit: NodeVisit, key: str) -> dict[str, Any]:
    chosen, who = kept(visit, key, Chosen), actor(visit)
    disclosure = await visit.backend.service.disclosure(who, chosen.study, chosen.subject)
    return {
        "key": key,
        "study": await visit.backend.study(who, chosen.study),
        "patient_id": chosen.subject if isinstance(chosen.subject, str) else None,
        "disclosure": disclosure,
        "seen": visit.session.keep(disclosure),
        "to": ticked(visit, "to"),
    }


def _fields(study: Study) -> dict[str, Column]:
    """A new patient has had no outcome yet."""
    if study.items and len(study.variables) > _MOST_FIELDS:
        return {}
    return {name: column for name, column in study.variables.items() if column.role != "outcome"}


def _form(study: Study, given: dict[str, Any], lines: str) -> dict[str, Any]:
    return {"study": study, "fields": _fields(study), "given": given, "lines": lines, "faults": {}}


def _listed(lines: str) -> dict[str, str]:
    pairs = [line.rpartition("=") for line in lines.splitlines() if line.strip()]
    given = {name.strip(): value.strip() for name, _, value in pairs}
    if "" in given or len(given) < len(pairs):
        raise DataError("Give each item once, on a line of its own, as: item = value")
    return given


def _refuse_values(visit: NodeVisit, error: KinhashError, form: dict[str, Any]) -> Response:
    """A line of the error that is about one column goes beside its field."""
    lines = str(error).splitlines()
    faults = {
        name: line.removeprefix(f"{name}: ")
        for name in form["fields"]
        for line in lines
        if line.startswith(f"{name}: ")
    }
    if len(faults) == len(lines):
        titles = words.series([words.title(form["study"], name) for name in faults])
        error = DataError(f"Check what you entered for {titles}.")
    return visit.refuse("newcomer", error, **form | {"faults": faults})
