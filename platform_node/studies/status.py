"""Where a build stands, in words for the site's own staff."""

from typing import Any

from kinhash_protocol.manifest import Manifest, show_fingerprint
from platform_node.studies.build import Build


def describe(build: Build) -> str:
    state = build.state
    if build.problem:
        return f"stuck: {build.problem.rstrip('.')}"
    if build.row["standing"] == "serving":
        return "ready, but the last scheduled refresh failed" if build.refresh_failed else "ready"
    if build.left:
        return f"stopped, since {', '.join(sorted(build.left))} left; the operator must amend the study"
    if not state:
        return "approved, and waiting to hear from the coordinator"
    if state.unapproved:
        return f"waiting for approval from {', '.join(state.unapproved)}"
    if state.offline:
        return f"waiting for {', '.join(state.offline)} to come online"
    return (
        "waiting for the other sites' uploads"
        if build.uploaded
        else f"building ({build.stage or 'starting'})"
    )


def study_status(manifest: Manifest, build: Build | None) -> dict[str, Any]:
    row = build.row if build else {}
    return {
        "study": manifest.study.name,
        "revision": manifest.revision,
        "state": describe(build) if build else "awaiting your approval",
        "fingerprint": show_fingerprint(manifest.fingerprint),
        "sites": list(manifest.members),
        "records": len(build.ready.index.records) if build and build.ready else None,
        "uploaded": bool(build and build.uploaded),
        **{name: row.get(name) for name in ("answers_queries", "approved_by", "approved_at", "built_at")},
        "data_as_of": row.get("data_at"),
    }
