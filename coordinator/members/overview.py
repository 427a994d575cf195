"""The federation as the operator sees it, in plain data for the command line and the console."""

from functools import lru_cache
from typing import Any

from coordinator.members.presence import Presence
from coordinator.storage.state import Build, Site, State, StudyEntry
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.manifest import show_fingerprint, study_from_json
from kinhash_protocol.study import Study

_parsed = lru_cache(maxsize=256)(study_from_json)  # the console asks every few seconds


def definition(entry: StudyEntry) -> Study:
    """The study as last added or amended."""
    return _parsed(entry.study_json)


def has_noisy_counts(build: Build) -> bool:
    """Whether its sites added noise to the numbers of records that they uploaded."""
    study = build.manifest.study
    return build.manifest.protocol > 1 and study.hashing.scheme != "paper" and study.privacy.epsilon != "none"


def site_overview(state: State, presence: Presence, site: Site) -> dict[str, Any]:
    last_seen, software = presence.seen.get(site.name, (site.last_seen, site.software))
    standing: str = site.standing
    if standing == "joined":
        away = "needs upgrade" if site.name in presence.needs_upgrade else "offline"
        standing = "online" if site.name in presence.streams else away
    elif standing == "invited" and site.invite_expires <= timestamp():
        standing = "invite expired"
    serving = [build.memberships.get(site.name) for build in state.builds.values() if build.merged]
    return {
        "site": site.name,
        "state": standing,
        "version": software,
        "last_seen": last_seen,
        "records": sum(part.records or 0 for part in serving if part),
    }


def study_overview(state: State, presence: Presence, entry: StudyEntry) -> dict[str, Any]:
    serving, proposed = state.serving(entry.name), state.proposed(entry.name)
    newest = proposed or serving
    study = definition(entry)
    progress = ""
    if entry.awaits_sites:
        progress = "waiting to join: " + ", ".join(site for site in study.sites if not state.member(site))
    elif proposed:
        progress = _progress(proposed, presence)
    if serving and serving.uploads:
        summary = "ready"
        if serving.manifest.outdated:
            summary = "takes no routed queries, since an earlier Kinhash built it"
        elif left := _left(serving):
            summary = f"ready without {', '.join(left)}"
        if progress:
            summary += f"; amendment {progress}"
        elif summary != "ready":
            summary += ": amend the study"
    else:
        summary = "closed" if entry.closed else progress or "stopped, since every site left: amend the study"
    return {
        "study": entry.name,
        "state": summary,
        "revision": entry.revision,
        "purpose": study.purpose,
        "sites": list(study.sites),
        "fingerprint": newest and show_fingerprint(newest.manifest.fingerprint),
        "serving": serving and _build_overview(serving, presence),
        "proposed": proposed and _build_overview(proposed, presence),
    }


def _left(build: Build) -> list[str]:
    return [site for site, part in build.memberships.items() if part.has_left]


def _progress(build: Build, presence: Presence) -> str:
    members = build.memberships
    if build.manifest.outdated:
        return "stopped, since an earlier Kinhash offered it: amend the study"
    if left := _left(build):
        return f"stopped, since {', '.join(left)} left: amend the study"
    if unapproved := [site for site, part in members.items() if not part.approved]:
        return f"waiting for approval: {', '.join(unapproved)}"
    if offline := [site for site in members if site not in presence.streams]:
        return f"building; offline: {', '.join(offline)}"
    return "building"


def _build_overview(build: Build, presence: Presence) -> dict[str, Any]:
    fingerprint = build.manifest.fingerprint
    members = [
        {
            "site": site,
            "approved": part.approved,
            "left": part.has_left,
            "stage": stream.stages.get(fingerprint, "")
            if (stream := presence.streams.get(site))
            else "offline",
            "records": part.records,
            "index_bytes": part.upload_bytes,
            "uploaded_at": part.uploaded_at,
        }
        for site, part in build.memberships.items()
    ]
    return {
        "fingerprint": show_fingerprint(fingerprint),
        "revision": build.manifest.revision,
        "since": build.since,
        "outdated": build.manifest.outdated,
        "noisy_counts": has_noisy_counts(build),
        "members": members,
    }
