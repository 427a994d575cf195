"""A whole federation on this machine: a real coordinator and real nodes, over gRPC and TLS on loopback."""

import json
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from kinhash.api.exports import Data, Export
from kinhash.api.files import load_study
from kinhash.api.site import Site
from kinhash.hosting import coordinator, node
from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home, user_name
from kinhash.hosting.processes import spawned, wait_until_running
from kinhash_protocol.errors import DataError, KinhashError, NotFoundError, StudyError
from kinhash_protocol.study import Study, fold

_ANY_PORT = "127.0.0.1:0"


def simulate(
    study: str | Path | Mapping[str, Any] | Study,
    sites: Mapping[str, Data],
    home: str | Path | None = None,
    *,
    processes: bool = False,
) -> "Federation":
    """Start a federation in which each site holds one DataFrame or file, and build the study.

    `study` is a study file, or the same as a dict. With `home`, state stays in `home/coordinator` and
    `home/<site>`, and a second run resumes it. With `processes`, each party is a process of its own.
    """
    if not isinstance(sites, Mapping) or not sites:
        raise StudyError('Give the sites as a dict, like {"north": north_df, "south": "south.csv"}.')
    if "coordinator" in map(fold, sites):
        raise StudyError("A site cannot be named 'coordinator'.")
    if isinstance(study, str | Path):
        study = load_study(study)
    elif not isinstance(study, Study):
        study = Study.from_mapping(study, "the study")
    study = study.changed(sites=list(sites))
    exports = {name: _read(study, name, data) for name, data in sites.items()}  # before anything starts
    federation = Federation(list(sites), home, processes=processes)
    try:
        federation.build(study, exports)
    except BaseException:
        federation.close()
        raise
    return federation


class Federation(Mapping[str, Site]):
    """The sites by name. Use it in a `with` block, or call `close`."""

    def __init__(self, names: list[str], home: str | Path | None = None, *, processes: bool = False) -> None:
        self._sites: dict[str, Site] = {}
        self.parties: dict[
            str, Any
        ] = {}  # for benchmarks: each live object or, with `processes`, its process
        self._by = user_name()
        with ExitStack() as stack:
            if home is None:
                home = stack.enter_context(
                    tempfile.TemporaryDirectory(prefix="kinhash-", ignore_cleanup_errors=True)
                )
            self.home = Path(home).expanduser().absolute()
            self.coordinator = Client(Home(self.home / "coordinator", "coordinator"))
            self.nodes = {name: Client(Home(self.home / name, "node")) for name in names}
            self._start(stack, processes)
            self._finalizer = weakref.finalize(self, stack.pop_all().close)

    def __getitem__(self, name: str) -> Site:
        if name not in self._sites:
            raise _NoSuchSiteError(f"There is no site {name!r}. The sites are {', '.join(self._sites)}.")
        return self._sites[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._sites)

    def __len__(self) -> int:
        return len(self._sites)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._finalizer()

    @property
    def console_url(self) -> str:
        """A link that logs the operator in to the console, once. Each reading gives a new one."""
        return str(self.coordinator.call("console_link"))

    def build(self, study: Study, exports: Mapping[str, Export]) -> None:
        """Add or amend the study, approve it at every site, and wait until it serves."""
        fingerprint = self._offer(study)["fingerprint"]
        subject = {"study": study.name, "fingerprint": fingerprint}

        def approve(name: str) -> None:
            self.nodes[name].call("approve", **subject, **exports[name].arguments(), answers_queries=True)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(approve, exports))
        waiting = list(exports)
        while waiting:  # in turns, since one site that is stuck leaves the others waiting
            name = waiting.pop(0)
            status = self.nodes[name].call("wait_until_built", **subject, seconds=1)
            if status["state"].startswith(("stuck", "stopped")):
                raise KinhashError(f"The build at site {name} is {status['state']}.")
            if not status["state"].startswith("ready") or not status["uploaded"]:
                waiting.append(name)
        self._sites = {name: Site(study.name, self.nodes[name].home) for name in exports}

    def _offer(self, study: Study) -> Any:
        studies = {entry["study"]: entry for entry in self.coordinator.call("status")["studies"]}
        entry, command = studies.get(study.name), "add_study"
        if entry and entry["state"] != "closed":
            members = (entry["proposed"] or entry["serving"] or {}).get("members", [])
            # Compared as text, since the order of columns counts.
            same = json.dumps(json.loads(self.coordinator.call("definition", name=study.name))) == json.dumps(
                study.as_mapping()
            )
            if same and not any(member["left"] for member in members):
                return entry
            command = "amend_study"
        return self.coordinator.call(command, definition=study.as_mapping())

    def _start(self, stack: ExitStack, processes: bool) -> None:
        hub = self.coordinator.home
        if not hub.database.exists():
            coordinator.init(hub, _ANY_PORT, None, self._by)
        if processes:
            self.parties["coordinator"] = stack.enter_context(spawned(hub, "--console", _ANY_PORT))
            wait_until_running(hub, self.parties["coordinator"])
        else:
            self.parties["coordinator"] = stack.enter_context(coordinator.serving(hub, coordinator.Options()))
        status = self.coordinator.call("status")
        joined = {site["site"] for site in status["sites"] if site["state"] in ("online", "offline")}
        for name, client in self.nodes.items():
            if name not in joined:
                node.join(client.home, self.coordinator.call("invite", site=name), self._by)
            self.parties[name] = stack.enter_context(
                spawned(client.home, "--coordinator", status["address"])
                if processes
                else node.serving(client.home, {"address": status["address"]})
            )
        for name, client in self.nodes.items() if processes else ():
            wait_until_running(client.home, self.parties[name])


class _NoSuchSiteError(NotFoundError, KeyError):
    __str__ = NotFoundError.__str__


def _read(study: Study, name: str, data: Data) -> Export:
    try:
        export = Export.read(study, data)
        export.report.checked()
    except DataError as error:
        raise DataError(f"Site {name}: {error}") from None
    return export
