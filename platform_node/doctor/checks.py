"""Checks all that a node needs, in order, and names the step that fails.

The findings are meant to be passed on to network staff, so they hold no password and no patient's value.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import grpc

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError, KinhashError, RefusedError, UnavailableError
from kinhash_protocol.manifest import Manifest
from kinhash_protocol.signing import Identity
from kinhash_protocol.v1.identity_pb2 import Hello
from kinhash_protocol.v1.service_pb2 import Call, ConnectRequest, ConnectResponse, Frame
from kinhash_protocol.v1.service_pb2_grpc import CoordinatorServiceStub
from kinhash_protocol.v1.study_pb2 import Progress, Sync
from platform_node.network.dialling import Route
from platform_node.network.link import SOFTWARE, Stream, log_in
from platform_node.studies.status import amendment_needed

Step = Callable[[], str] | str  # a check, or why there is nothing to check


@dataclass(frozen=True)
class Finding:
    step: str
    result: Literal["ok", "failed", "skipped"]
    detail: str


def in_order(steps: Mapping[str, Step]) -> Iterator[Finding]:
    """Each step needs those before it."""
    failed = ""
    for name, step in steps.items():
        if failed or isinstance(step, str):
            yield Finding(name, "skipped", f"needs the {failed} step" if failed else str(step))
            continue
        try:
            yield Finding(name, "ok", step())
        except KinhashError as error:
            failed = name
            yield Finding(name, "failed", str(error))


async def check_stream(route: Route, site: str, *, speaks_http2: bool) -> str:
    """Goes as far as the challenge. Only a login would replace a running node's stream."""
    if not speaks_http2:
        raise UnavailableError(
            f"{route.address} does not offer HTTP/2. The operator must turn it on in the load balancer."
        )
    hello = Hello(site=site, protocol_versions=[limits.PROTOCOL_VERSION], software=SOFTWARE)
    async with _stream(route) as stream:
        await stream.write(ConnectRequest(hello=hello))
        response = await stream.read()
        if not isinstance(response, ConnectResponse):
            raise TimeoutError
    return f"gRPC streams both ways, with protocol version {response.challenge.protocol_version}"


async def forgotten_builds(route: Route, identity: Identity, builds: Collection[bytes]) -> set[bytes]:
    """Log in, and find which of these the coordinator does not know. Only while the node is not running."""
    sync = Sync(progress=[Progress(fingerprint=fingerprint) for fingerprint in builds])
    async with _stream(route) as stream:
        await log_in(stream, identity)
        await stream.write(ConnectRequest(frames=[Frame(id=1, call=Call(sync=sync))]))
        while isinstance(response := await stream.read(), ConnectResponse):
            # Other sites may already be calling this one. They are cut off, and try again.
            for reply in (frame.reply for frame in response.frames if frame.reply.HasField("standing")):
                return set(builds) - {state.fingerprint for state in reply.standing.builds}
        raise TimeoutError


def check_studies(builds: list[dict[str, Any]], forgotten: Collection[bytes], known: list[str]) -> str:
    """Name each study that needs an amendment, after the problems that are `known` already."""
    problems = list(known)
    for build in builds:
        outdated = Manifest.read(build["manifest"], build["fingerprint"]).outdated
        if problem := amendment_needed(outdated=outdated, forgotten=build["fingerprint"] in forgotten):
            problems.append(f"In study {build['study']}, {problem}.")
    if problems:
        raise UnavailableError(" ".join(dict.fromkeys(problems)))
    return f"the coordinator knows each build of {', '.join(sorted({build['study'] for build in builds}))}"


def check_data(builds: list[dict[str, Any]]) -> str:
    """Read every approved source again, as a refresh would."""
    from platform_node.records.reading import check_records

    found, problems = [], []
    for build in builds:
        study = Manifest.read(build["manifest"], build["fingerprint"]).study
        source, mapping = build["source"], build["mapping"] and Path(build["mapping"])
        try:
            found.append(f"{study.name}: {len(check_records(study, source, mapping).checked()):,} records")
        except (KinhashError, OSError):  # its text can quote values
            gone = "://" not in source and not Path(source).exists()
            problems.append(
                f"{source}, the source of study {study.name}, is gone. Put it back, or refresh with --data."
                if gone
                else f"The source of study {study.name} no longer reads. `kinhash node refresh {study.name}` "
                "shows why."
            )
    if problems:
        raise DataError(" ".join(dict.fromkeys(problems)))
    return "; ".join(dict.fromkeys(found))


@asynccontextmanager
async def _stream(route: Route) -> AsyncIterator[Stream]:
    try:
        async with route.dial() as channel, asyncio.timeout(limits.LOGIN_SECONDS):
            yield CoordinatorServiceStub(channel).Connect()
        return
    except grpc.aio.AioRpcError as error:
        if isinstance(refusal := route.explain(error), RefusedError):
            raise refusal from None
        reason = error.code().name.lower()
    except (TimeoutError, asyncio.InvalidStateError, grpc.aio.InternalError):
        reason = "no reply"
    raise UnavailableError(
        f"TLS works, but no gRPC stream gets through ({reason}). The coordinator behind the load balancer "
        "is down, or something on the way buffers or blocks streams."
    )
