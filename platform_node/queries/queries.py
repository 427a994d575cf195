"""The four things that an analyst can ask of their node: similar, predict, fill and cluster."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from functools import wraps
from typing import Any

import numpy as np

from kinhash_protocol import limits
from kinhash_protocol.decoding import printable
from kinhash_protocol.errors import DataError, NotFoundError, StudyError, UnavailableError
from kinhash_protocol.packing import RUN, unpack
from kinhash_protocol.v1 import query_pb2 as pb
from platform_node.maths.cells import Cells, SparseCells, dense
from platform_node.queries import local
from platform_node.queries.asking import Asker, BuildEndedError, Replies
from platform_node.queries.predictions import prediction_rows
from platform_node.records.values import column_position, parse_record
from platform_node.studies.approvals import NEWS_SECONDS, Studies
from platform_node.studies.build import Build, Ready, Site
from platform_node.studies.status import describe

Subject = str | Mapping[str, Any]  # an id of this site's, or a newcomer's values
_BUILD_SECONDS = 120  # a query that comes during a build waits for it this long


_Query = Callable[..., Coroutine[Any, Any, dict[str, Any]]]


def _across_amendments(query: _Query) -> _Query:
    """A query that an amendment overtakes starts again, on the new build."""

    @wraps(query)
    async def run(self: "Queries", study: str, **arguments: Any) -> dict[str, Any]:
        try:
            return await query(self, study, **arguments)
        except BuildEndedError:
            return await query(self, study, **arguments)

    return run


class Queries:
    def __init__(self, site: Site, studies: Studies, asker: Asker) -> None:
        self._site, self._studies, self._asker = site, studies, asker

    @_across_amendments
    async def similar(self, study: str, subject: Subject, k: int | None, by: str) -> dict[str, Any]:
        """With no k, the whole Sim set."""
        ready = await self._ready(study)
        if k is None and ready.shared.model:
            raise StudyError(
                f'Only a study with scheme = "paper" has Sim sets. Ask for up to {limits.MATCHES} with k.'
            )
        if k is not None:
            _check_k(k, limits.MATCHES)
        replies = await self._asker.ask(ready, pb.KIND_SIMILAR, k or 0, *_record(ready, subject), by)
        matches, notes = replies.matches(), []
        if len(matches) >= limits.SIM_SET:
            notes.append(f"A site returns at most {limits.SIM_SET:,} matches, so the Sim set may be larger.")
        return {"matches": matches, **_facts(ready, replies, notes)}

    @_across_amendments
    async def predict(
        self, study: str, subject: Subject, columns: list[str] | None, method: str | None, by: str
    ) -> dict[str, Any]:
        ready = await self._ready(study)
        features, model = ready.shared.features, ready.shared.model
        if method not in (None, "model", "neighbours"):
            raise StudyError(f'The method must be "model" or "neighbours", not {method!r}.')
        if method == "model" and not model:
            raise StudyError('A study with scheme = "paper" has no model. Use the method "neighbours".')
        record, own = _record(ready, subject)
        cells = dense(record)
        if np.isnan(cells).all():
            raise DataError("This record has no values, so there is nothing to predict from.")
        wanted = _positions(ready, columns) if columns else np.flatnonzero(np.isnan(cells[0])).tolist()
        applies = features.applicable(cells)[0]
        names = list(ready.manifest.study.variables)
        notes = [
            f"{names[at]} is not known to apply to this record."
            for at in wanted
            if columns and not applies[at]
        ]
        wanted = [at for at in wanted if applies[at]]
        if not wanted:
            notes = notes or ["This record has no gaps. Name a column to predict it anyway."]
            return {"predictions": [], **_facts(ready, None, notes)}

        replies = None
        if method != "model":
            masked = cells.copy()
            masked[0, wanted] = np.nan
            rest = SparseCells.from_dense(masked) if isinstance(record, SparseCells) else masked
            try:
                replies = await self._asker.ask(ready, pb.KIND_NEIGHBOURS, 0, rest, own, by)
            except (UnavailableError, StudyError) as error:
                if method or not model or isinstance(error, BuildEndedError):
                    raise
                notes.append(f"No neighbours were asked, so this is the model's estimate alone. {error}")
                if isinstance(error, UnavailableError):
                    away = dict.fromkeys(ready.manifest.members, "the coordinator cannot be reached")
                    replies = Replies(pb.Result(), {}, away)
        estimate = None
        if model and method != "neighbours":
            asked = np.isin(np.arange(cells.shape[1]), wanted)[None]
            estimate = model.predict(record, asked, ready.index.calibration)
        if not (replies and replies.result.outcomes):
            self._log(by, "predict", study)
        rows = prediction_rows(features, wanted, estimate, replies.means(features.width) if replies else None)
        if (
            replies
            and replies.result.outcomes
            and (alone := [row["column"] for row in rows if not row["neighbours"]])
        ):
            listed = ", ".join(alone[:10]) + (f" and {len(alone) - 10:,} more" if len(alone) > 10 else "")
            notes.append(f"No neighbour has a value of {listed}, so there is no neighbour estimate for that.")
        return {"predictions": rows, **_facts(ready, replies, notes)}

    async def fill(self, study: str, columns: list[str] | None, rounded: bool, by: str) -> dict[str, Any]:
        ready = await self._ready(study, routed=False)
        model = ready.shared.model
        positions = _positions(ready, columns) if columns else list(range(len(ready.shared.features.columns)))
        arrays = await asyncio.to_thread(local.fill, ready, positions, rounded=rounded)
        self._log(by, "fill", study)
        notes = (
            [] if model else ["Each gap has the mean of its Sim set at this site, if that has the column."]
        )
        definition = ready.manifest.study.as_mapping()
        return {
            "arrays": arrays,
            "columns": positions,
            "definition": definition,
            **_facts(ready, None, notes),
        }

    @_across_amendments
    async def cluster(self, study: str, k: int, fit_by_k: bool, by: str) -> dict[str, Any]:
        _check_k(k, limits.CLUSTERS)
        ready = await self._ready(study, routed=False)
        replies, smallest = None, ready.manifest.study.privacy.min_group
        if model := ready.shared.model:
            arrays = await asyncio.to_thread(local.cluster, ready, model, k, fit_by_k=fit_by_k)
            notes = []
        else:
            ready = await self._ready(study)
            _check_k(
                k, min(limits.CLUSTERS, limits.FINDINGS_BYTES // (12 * ready.shared.features.width + 512))
            )
            replies = await self._asker.ask(ready, pb.KIND_CLUSTERS, k, None, None, by)
            buckets, width = unpack(RUN, replies.result.buckets, most=k), ready.shared.features.width
            arrays = local.bucket_clusters(
                ready, buckets, replies.means(len(buckets) * width)[0].reshape(-1, width)
            )
            notes = ["Clusters are the first table's largest buckets. A record outside them has no cluster."]
        if len(arrays["sizes"]) < k:
            notes.append(
                f"Only {len(arrays['sizes'])} of {k} clusters can be shown: each needs {smallest} people."
            )
        self._log(by, "cluster", study)
        return {
            "arrays": arrays,
            "definition": ready.manifest.study.as_mapping(),
            **_facts(ready, replies, notes),
        }

    async def _ready(self, study: str, *, routed: bool = True) -> Ready:
        site = self._site

        def usable() -> Ready | None:
            builds = self._studies.of(study)
            serving = next((build.ready for build in builds if build.row["standing"] == "serving"), None)
            return serving or next((build.ready for build in builds if not routed), None)

        def stalled(build: Build) -> bool:
            state = build.state
            return bool(build.problem or not state or state.unapproved or build.left or state.offline)

        if not usable() and self._studies.of(study):
            await site.changed.until(usable, NEWS_SECONDS)
            await site.changed.until(
                lambda: usable() or all(map(stalled, self._studies.of(study))), _BUILD_SECONDS
            )
        if ready := usable():
            return ready
        if builds := self._studies.of(study):
            raise UnavailableError(f"Study {study} is not ready: {describe(builds[-1])}.")
        if any(offer.study.name == study for offer in self._studies.offers.values()):
            raise NotFoundError(
                f"This site has not approved study {study}. Start with `kinhash node review {study}`."
            )
        raise NotFoundError(
            f"This site takes no part in a study {study!r}. `kinhash node status` lists its studies."
        )

    def _log(self, by: str, action: str, study: str) -> None:
        with self._site.store.change(durable=False) as change:
            change.log(by, action, study, "at this site")


def _record(ready: Ready, subject: Subject) -> tuple[Cells, str | None]:
    if not isinstance(subject, str):
        return parse_record(ready.manifest.study, subject), None
    row = ready.index.row_of(subject)
    return ready.index.records.cells[row : row + 1], ready.index.records.ids[row].decode()


def _positions(ready: Ready, columns: list[str]) -> list[int]:
    return list(dict.fromkeys(column_position(ready.manifest.study, name) for name in columns))


def _check_k(k: object, most: int) -> None:
    if type(k) is not int or not 1 <= k <= most:
        raise StudyError(f"k must be a whole number from 1 to {most}, not {k!r}.")


def _facts(ready: Ready, replies: Replies | None, notes: list[str]) -> dict[str, Any]:
    """What goes with every result. `cautions` is how many of the first notes weaken the result itself."""
    missing = replies.missing if replies else {}
    days = (
        {site: printable(found.data_day, 10) for site, found in replies.findings.items()} if replies else {}
    )
    cautions = [f"No answer from {site}: {why}." for site, why in missing.items()]
    cautions += ready.shared.model.notes if ready.shared.model else []
    return {
        "study": ready.manifest.study.name,
        "missing_sites": list(missing),
        "notes": cautions + notes,
        "cautions": len(cautions),
        "built_at": ready.built_at,
        "data_as_of": ready.data_at,
        "site_data_as_of": days,
    }
