"""The page that follows long work to its result, for analysts and stewards alike."""

import time
from datetime import datetime
from typing import Any

from platform_node.service.workshop import Job

TITLES = {
    "check": "Check of an export",
    "approve": "Approval",
    "refresh": "Refresh",
    "fill": "Filled table",
    "draw": "Draws",
    "cluster": "Clusters",
}


def path_of(job: Job) -> str:
    return (
        f"/analysis/{job.id}"
        if job.kind in ("fill", "draw", "cluster")
        else f"/studies/{job.study}/jobs/{job.id}"
    )


def about(job: Job) -> dict[str, Any]:
    seconds = int(time.time() - datetime.fromisoformat(job.started_at).timestamp())
    return {"job": job, "heading": TITLES[job.kind], "here": path_of(job), "seconds": max(seconds, 0)}
