"""Where a build stands, in words for the site's own staff."""

from platform_node.storage.builds import Standing
from platform_node.studies.build import Build


def describe(build: Build, *, to_steward: bool = False) -> str:
    """Why a build is stuck can name a path, so only a steward is told."""
    state = build.state
    if build.problem:
        return (
            f"stuck: {build.problem.rstrip('.')}" if to_steward else "stuck: this site's steward can see why"
        )
    if build.row.standing == Standing.SERVING:
        flaws = [
            routing_problem(build),
            "the last scheduled refresh failed" if build.row.refresh_failed else None,
            outgrown(build),
        ]
        return f"ready, but {'; and '.join(filter(None, flaws))}" if any(flaws) else "ready"
    if build.left:
        return f"stopped, since {', '.join(sorted(build.left))} left; the operator must amend the study"
    if problem := routing_problem(build):
        return f"stopped, since {problem}"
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


def routing_problem(build: Build) -> str | None:
    """Why no other site can be asked until the study is amended, with that remedy."""
    return amendment_needed(outdated=build.manifest.outdated, forgotten=build.forgotten)


def amendment_needed(*, outdated: bool, forgotten: bool) -> str | None:
    if outdated:
        cause = "an earlier release of Kinhash set this build up"
    elif forgotten:
        cause = "the coordinator does not know this build, as after a restore from an older backup"
    else:
        return None
    return f"{cause}: to ask other sites, the operator must amend the study, even with no change"


def outgrown(build: Build) -> str | None:
    if not build.row.outgrown:
        return None
    return f"this site has outgrown the build ({build.row.outgrown}): an amendment would make a new one"
