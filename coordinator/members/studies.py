"""Rules for a study's life: added, approved, built, amended, left and closed.

A study has at most one serving build and one proposed build. The proposed one takes over when its last
member has uploaded an index.
"""

from collections.abc import Collection

from coordinator.storage import schema
from coordinator.storage.merged_tables import count_records, read_runs
from coordinator.storage.state import Build, State
from coordinator.storage.store import Change
from kinhash_protocol import signing
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.errors import RefusedError, StudyError
from kinhash_protocol.manifest import Manifest, show_fingerprint, study_from_json, study_to_json
from kinhash_protocol.study import Study
from kinhash_protocol.v1.identity_pb2 import Member
from kinhash_protocol.v1.study_pb2 import PHASE_ENDED, PHASE_PROPOSED, PHASE_SERVING, Approval


def add(state: State, change: Change, study: Study, by: str) -> None:
    if study.name in state.studies and not state.studies[study.name].closed:
        raise StudyError(f"Study {study.name} exists already. To change it, amend it.")
    check_case(study.name, state.studies, "study")
    change.log(by, "add study", study.name, f"sites {', '.join(study.sites)}")
    _revise(state, change, study)


def amend(state: State, change: Change, study: Study, by: str, seen: str | None = None) -> None:
    _check_revision(state, study.name, seen)
    change.log(by, "amend study", study.name, f"sites {', '.join(study.sites)}")
    if proposed := state.proposed(study.name):
        _end(change, proposed)
    if serving := state.serving(study.name):
        for site in serving.memberships.keys() - set(study.sites):
            remove_member(change, serving, site)
    _revise(state, change, study)


def close(state: State, change: Change, name: str, by: str, seen: str | None = None) -> None:
    _check_revision(state, name, seen)
    change.update(schema.studies, {"name": name}, closed=True, awaits_sites=False)
    for build in state.builds_of(name):
        _end(change, build)
    change.log(by, "close study", name)


def propose_awaiting(state: State, change: Change, newcomer: Member) -> None:
    """Draw up the manifests that waited only for this site's keys."""
    for entry in state.studies.values():
        if entry.awaits_sites:
            study = study_from_json(entry.study_json)
            members = [newcomer if site == newcomer.site else state.member(site) for site in study.sites]
            _propose(change, study, members, entry.revision)


def approve(state: State, change: Change, site: str, approval: Approval) -> None:
    build = state.build_for(site, approval.fingerprint)
    study = build.manifest.study
    kept = Approval(fingerprint=approval.fingerprint, study=study.name, epsilon=study.epsilon)
    signing.verify(build.manifest.members[site], approval.signature, signing.approval_context(kept))
    if not build.memberships[site].approved:
        kept.signature = approval.signature
        change.update(schema.memberships, _key(build, site), approval=kept.SerializeToString())
        change.log(site, "approve", study.name, show_fingerprint(approval.fingerprint))


def leave(state: State, change: Change, site: str, fingerprint: bytes) -> None:
    build = state.builds.get(fingerprint)
    if build and build.includes(site):
        remove_member(change, build, site)
        change.log(site, "withdraw", build.manifest.study.name, show_fingerprint(fingerprint))


def store_upload(
    state: State, change: Change, site: str, fingerprint: bytes, upload: str, parts: list[bytes]
) -> None:
    build = state.build_for(site, fingerprint)
    study = build.manifest.study
    if not build.memberships[site].approved:
        raise RefusedError(f"Site {site} has not approved study {study.name}.")
    content = b"".join(parts)
    records = count_records(read_runs(content), study.hashing.table_count)
    change.remove(schema.upload_parts, **_key(build, site))
    for number, part in enumerate(parts):
        change.add(schema.upload_parts, **_key(build, site), part=number, content=part)
    facts = {"upload": upload, "uploaded_at": timestamp(), "records": records, "upload_bytes": len(content)}
    change.update(schema.memberships, _key(build, site), **facts)
    change.log(site, "upload", study.name, f"{records:,} records, {len(content):,} bytes")
    if build.phase == PHASE_PROPOSED and {site, *build.uploads} == set(build.memberships):
        if serving := state.serving(study.name):
            _end(change, serving)
        change.update(schema.builds, {"fingerprint": fingerprint}, phase=PHASE_SERVING, since=timestamp())
        change.log("coordinator", "serve", study.name, show_fingerprint(fingerprint))


def remove_member(change: Change, build: Build, site: str) -> None:
    """The site's index goes at once. Its approval stays, as its receipt for privacy spent."""
    change.remove(schema.upload_parts, **_key(build, site))
    change.update(
        schema.memberships, _key(build, site), has_left=True, upload=None, records=None, upload_bytes=None
    )


def site_names(state: State) -> list[str]:
    """Without those whose invite was revoked unused, so that a mistyped name can be put right."""
    return [site.name for site in state.sites.values() if site.member or site.standing != "revoked"]


def check_case(name: str, taken: Collection[str], what: str) -> None:
    """People, and some file systems, take such names for one. Pairs that are stored already go on working."""
    if name not in taken and (twin := next((each for each in taken if each.lower() == name.lower()), None)):
        raise RefusedError(
            f"{name} differs only in letter case from the {what} {twin}. Use that name, or another."
        )


def _check_revision(state: State, name: str, seen: str | None) -> None:
    """`seen` is the revision that the operator was shown, when asked to confirm."""
    if seen not in (None, str(revision := state.open_study(name).revision)):
        raise RefusedError(
            f"Study {name} has reached revision {revision} since you opened that page, so nothing was done. "
            "Look at the study, then try again."
        )


def _revise(state: State, change: Change, study: Study) -> None:
    if not study.sites:
        raise StudyError(f'Study {study.name} names no sites. Add a line like sites = ["north", "south"].')
    for site in study.sites:
        check_case(site, site_names(state), "site")
    revision = state.studies[study.name].revision + 1 if study.name in state.studies else 1
    entry = {"name": study.name, "study_json": study_to_json(study), "revision": revision}
    change.put(schema.studies, **entry, awaits_sites=True, closed=False)
    _propose(change, study, [state.member(site) for site in study.sites], revision)


def _propose(change: Change, study: Study, members: list[Member | None], revision: int) -> None:
    if None in members:
        return
    manifest = Manifest.draw_up(study, filter(None, members), revision)
    key = {"fingerprint": manifest.fingerprint}
    change.add(
        schema.builds,
        **key,
        study=study.name,
        manifest=manifest.content,
        phase=PHASE_PROPOSED,
        since=timestamp(),
    )
    for site in manifest.members:
        change.add(schema.memberships, **key, site=site, has_left=False)
    change.update(schema.studies, {"name": study.name}, awaits_sites=False)
    change.log("coordinator", "propose", study.name, show_fingerprint(manifest.fingerprint))


def _end(change: Change, build: Build) -> None:
    for site in build.memberships:
        remove_member(change, build, site)
    change.update(
        schema.builds, {"fingerprint": build.manifest.fingerprint}, phase=PHASE_ENDED, since=timestamp()
    )


def _key(build: Build, site: str) -> dict[str, bytes | str]:
    return {"fingerprint": build.manifest.fingerprint, "site": site}
