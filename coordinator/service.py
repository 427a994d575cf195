"""The gRPC service: enrolment, the login on each stream, and the calls that a node may make."""

import asyncio
import logging
import secrets
from collections.abc import Sequence
from functools import partial
from typing import Any

import grpc

from coordinator import enrolment, studies
from coordinator.presence import Presence, Stream
from coordinator.registry import Registry
from coordinator.routing import Router
from coordinator.throttle import Throttle
from coordinator.traffic import Traffic
from coordinator.uploads import Uploads
from kinhash_protocol import limits, signing
from kinhash_protocol.errors import RefusedError, UnavailableError, describe_fault
from kinhash_protocol.exchange import Exchange
from kinhash_protocol.v1 import study_pb2
from kinhash_protocol.v1.build_pb2 import Fetch
from kinhash_protocol.v1.identity_pb2 import Challenge, Hello, JoinRequest, JoinResponse
from kinhash_protocol.v1.service_pb2 import Call, ConnectRequest, ConnectResponse, Frame, Reply

log = logging.getLogger(__name__)
Context = grpc.aio.ServicerContext[Any, Any]


class Service:
    def __init__(self, registry: Registry, presence: Presence, traffic: Traffic) -> None:
        self._registry = registry
        self._presence = presence
        self._router = Router(presence, traffic)
        self._throttle = Throttle(limits.LOGINS_PER_SECOND, 4 * limits.LOGINS_PER_SECOND)
        self.uploads = Uploads(registry)

    async def Join(self, request: JoinRequest, context: Context) -> JoinResponse:
        await self._admit(context)
        try:
            enrolment.check_join(self._registry.state, request)  # a stranger never waits for the database
            await self._registry.apply(enrolment.join, request)
        except RefusedError as error:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        return JoinResponse()

    async def Connect(self, requests: object, context: Context) -> None:
        await self._admit(context)
        try:
            async with asyncio.timeout(limits.LOGIN_SECONDS):
                hello, version = await self._log_in(context)
        except TimeoutError:
            await context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "The login took too long.")
        except RefusedError as error:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))

        async def read() -> Sequence[Frame] | None:
            message = await context.read()
            return message.frames if isinstance(message, ConnectRequest) else None

        site = hello.site
        exchange = Exchange(partial(self._serve, site), lambda error: log.error("%s", describe_fault(error)))
        stream = Stream(exchange, _plain(hello.software, 40), version)
        self._presence.arrive(site, stream)
        log.debug("%s is online", site)
        try:
            await exchange.run(read, lambda frames: context.write(ConnectResponse(frames=frames)))
        except (grpc.aio.BaseError, grpc.aio.InternalError):
            pass  # the stream broke, and the node will dial again
        finally:
            self._presence.depart(site, stream)
            log.debug("%s is offline", site)

    async def _admit(self, context: Context) -> None:
        if not self._throttle.allows(context.peer().rpartition(":")[0]):
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "Too many attempts from this address.")

    async def _log_in(self, context: Context) -> tuple[Hello, int]:
        hello = (await _next(context)).hello
        # 1. Agree on a version.
        version = max(set(hello.protocol_versions[:20]) & set(limits.PROTOCOL_VERSIONS), default=0)
        if not version:
            raise RefusedError(
                f"This node speaks protocol versions {list(hello.protocol_versions[:20])}; the coordinator "
                f"speaks {list(limits.PROTOCOL_VERSIONS)}. Install a Kinhash that speaks one of the latter."
            )
        # 2. The node signs a nonce that is fresh for this stream, so a recorded login is of no use.
        nonce = secrets.token_bytes(32)
        await context.write(ConnectResponse(challenge=Challenge(protocol_version=version, nonce=nonce)))
        signature = (await _next(context)).login.signature
        # 3. A stranger gets one reply, whichever check fails, and so cannot list the sites.
        refusal = RefusedError(
            "The coordinator does not know this node, or has revoked it. Ask for a new invite."
        )
        if not (member := self._registry.state.member(hello.site)):
            raise refusal
        try:
            signing.verify(member, signature, signing.login_context(hello.site, version, nonce))
        except RefusedError:
            raise refusal from None
        approvals = await asyncio.to_thread(self._registry.store.approvals, hello.site)
        await context.write(ConnectResponse(welcome=study_pb2.Welcome(approvals=approvals)))
        # 4. A revocation while we waited found no stream to cut.
        if self._registry.state.member(hello.site) != member:
            raise refusal
        return hello, version

    async def _serve(self, site: str, call: Call) -> Reply:
        registry = self._registry
        match call.WhichOneof("body"):
            case "ask":
                return Reply(result=await self._router.route(registry.state, site, call.ask))
            case "sync":
                return Reply(standing=await self._sync(site, call.sync))
            case "fetch":
                return await self._relay(site, call.fetch)
            case "get_manifest":
                return Reply(
                    manifest=registry.state.build_for(site, call.get_manifest.fingerprint).manifest.content
                )
            case "approve":
                if not registry.state.build_for(site, call.approve.fingerprint).memberships[site].approved:
                    await registry.apply(studies.approve, site, call.approve)
            case "leave":
                build = registry.state.builds.get(call.leave.fingerprint)
                if build and build.includes(site):
                    await registry.apply(studies.leave, site, call.leave.fingerprint)
            case "upload_part":
                self.uploads.receive(site, call.upload_part)
            case "commit_upload":
                await self.uploads.commit(site, call.commit_upload)
            case _:
                raise RefusedError("The coordinator does not know that call.")
        return Reply()

    async def _relay(self, site: str, fetch: Fetch) -> Reply:
        build = self._registry.state.build_for(site, fetch.fingerprint)
        if not build.includes(fetch.sender) or len(fetch.step) > 40:
            raise RefusedError("The sender is not a member of the build.")
        exchange = await self._presence.reach(fetch.sender)
        if not exchange:
            raise UnavailableError(f"Site {fetch.sender} is offline.")
        passed = Fetch(
            fingerprint=fetch.fingerprint,
            step=fetch.step,
            sender=fetch.sender,
            recipient=site,
            part=fetch.part,
        )
        part = (await exchange.call(Call(fetch=passed))).part
        if part.ByteSize() > limits.PART_BYTES + 64:
            raise RefusedError(f"Site {fetch.sender} sent a part that is too large.")
        return Reply(part=part)

    async def _sync(self, site: str, sync: study_pb2.Sync) -> study_pb2.Standing:
        registry = self._registry
        stages = {entry.fingerprint: _plain(entry.stage, 300) for entry in sync.progress[:1_000]}
        if stream := self._presence.streams.get(site):
            stream.stages = {key: stage for key, stage in stages.items() if key in registry.state.builds}
            self._presence.heard(site, stream)
        await registry.changed.until(lambda: registry.version != sync.version, limits.HEARTBEAT_SECONDS)
        standing = study_pb2.Standing(version=registry.version)
        for fingerprint in stages.keys() & registry.state.ended:
            standing.builds.add(fingerprint=fingerprint, phase=study_pb2.PHASE_ENDED)
        for fingerprint, build in registry.state.builds.items():
            members = build.memberships
            if build.includes(site):
                standing.builds.add(
                    fingerprint=fingerprint,
                    phase=study_pb2.Phase.ValueType(build.phase),
                    unapproved=[name for name, part in members.items() if not part.approved],
                    left=[name for name, part in members.items() if part.has_left],
                    offline=[name for name in members if name not in self._presence.streams],
                    upload=members[site].upload or "",
                )
            elif fingerprint in stages and site in members:
                standing.builds.add(fingerprint=fingerprint, phase=study_pb2.PHASE_ENDED)
        return standing


async def _next(context: Context) -> ConnectRequest:
    message = await context.read()
    if not isinstance(message, ConnectRequest):
        raise RefusedError("The stream ended before the login.")
    return message


def _plain(text: str, most: int) -> str:
    """A node's words are shown to the operator and stored, so they are short and printable."""
    return "".join(filter(str.isprintable, text[:most]))
