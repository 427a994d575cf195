"""The gRPC service: enrolment, the login on each stream, and the calls that a node may make."""

import asyncio
import logging
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from coordinator.members import enrolment, studies
from coordinator.members.presence import Presence, Stream
from coordinator.network.uploads import Uploads
from coordinator.routing.router import Router
from coordinator.routing.traffic import Traffic
from coordinator.storage.registry import Registry
from kinhash_protocol import limits, signing
from kinhash_protocol.decoding import decode, printable
from kinhash_protocol.errors import RefusedError, UnavailableError, describe_fault
from kinhash_protocol.exchange import Exchange
from kinhash_protocol.v1 import service_pb2, study_pb2
from kinhash_protocol.v1.build_pb2 import Fetch, Signed
from kinhash_protocol.v1.identity_pb2 import Challenge, Hello, JoinRequest, JoinResponse
from kinhash_protocol.v1.service_pb2 import Call, ConnectRequest, ConnectResponse, Frame, Reply
from kinhash_server.throttle import Throttle, network_of

log = logging.getLogger(__name__)
Context = grpc.aio.ServicerContext[Any, Any]
_Message = TypeVar("_Message", bound=Message)
_SERVICE = service_pb2.DESCRIPTOR.services_by_name["CoordinatorService"].full_name
_CONTACT_BYTES = 1_024
_BROKEN = (grpc.aio.BaseError, grpc.aio.InternalError)
# gRPC logs a traceback when a node goes before it has been told that its stream ended. That is no fault.
logging.getLogger(grpc.aio.BaseError.__module__).addFilter(
    lambda entry: "ExecuteBatchError" not in str(entry.msg)
)


class Service:
    def __init__(self, registry: Registry, presence: Presence, traffic: Traffic) -> None:
        self._registry = registry
        self._presence = presence
        self._router = Router(presence, traffic)
        self._throttle = Throttle(limits.LOGINS_PER_SECOND, 4 * limits.LOGINS_PER_SECOND)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._fetching: defaultdict[tuple[str, str], asyncio.Semaphore] = defaultdict(
            partial(asyncio.Semaphore, limits.PARTS_IN_FLIGHT)
        )
        self._contacts: dict[str, Signed] = {}
        self.uploads = Uploads(registry)

    def handler(self) -> grpc.GenericRpcHandler:
        """Both calls get their bytes as a stream, and decode them here.

        Given a unary call or a decoder, gRPC would wait for a stranger's message for ever, and parse it,
        before any of our limits applied. On the wire there is no difference.
        """
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Join": grpc.stream_unary_rpc_method_handler(self._join, None, JoinResponse.SerializeToString),
            "Connect": grpc.stream_stream_rpc_method_handler(
                self._connect, None, ConnectResponse.SerializeToString
            ),
        }
        return grpc.method_handlers_generic_handler(_SERVICE, methods)

    async def _join(self, requests: object, context: Context) -> JoinResponse:
        async with self._admitted(context):
            request = await _from_stranger(JoinRequest, context)
            enrolment.check_join(self._registry.state, request)  # a stranger never waits for the database
            await self._registry.apply(enrolment.join, request)
        return JoinResponse()

    async def _connect(self, requests: object, context: Context) -> None:
        async with self._admitted(context):
            hello, version = await self._log_in(context)

        async def read() -> Sequence[Frame] | None:
            content = await context.read()
            return decode(ConnectRequest, content).frames if isinstance(content, bytes) else None

        site = hello.site
        exchange = Exchange(partial(self._serve, site), _log_fault)
        stream = Stream(exchange, printable(hello.software, 40), version)
        self._presence.arrive(site, stream)
        log.debug("%s is online", site)
        try:
            await exchange.run(read, lambda frames: context.write(ConnectResponse(frames=frames)))
        except _BROKEN:
            pass  # the node will dial again
        except RefusedError as error:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        finally:
            self._presence.depart(site, stream)
            log.debug("%s is offline", site)

    @asynccontextmanager
    async def _admitted(self, context: Context) -> AsyncIterator[None]:
        """What comes before a login is limited in rate and in time."""
        if not self._throttle.allows(network_of(context.peer())):
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "Too many attempts from this address.")
        try:
            async with asyncio.timeout(limits.LOGIN_SECONDS):
                yield
        except TimeoutError:
            await context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "The login took too long.")
        except RefusedError as error:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
        except _BROKEN:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "The stream broke.")
        except Exception as error:  # such as a full disk; gRPC would send the error's text to the stranger
            _log_fault(error)
            await context.abort(grpc.StatusCode.UNAVAILABLE, "The coordinator met an internal error.")

    async def _log_in(self, context: Context) -> tuple[Hello, int]:
        hello = (await _from_stranger(ConnectRequest, context)).hello
        # 1. Take the node's version. Every version logs in alike, so an older node can prove who it is.
        offered = hello.protocol_versions[:20]
        version = min(max(offered, default=0), limits.PROTOCOL_VERSION)
        if version not in offered:
            raise RefusedError(
                f"The coordinator speaks protocol version {limits.PROTOCOL_VERSION}. Ask its operator to "
                "upgrade it."
            )
        # 2. The node signs a nonce that is fresh for this stream, so a recorded login is of no use.
        nonce = secrets.token_bytes(32)
        await context.write(ConnectResponse(challenge=Challenge(protocol_version=version, nonce=nonce)))
        signature = (await _from_stranger(ConnectRequest, context)).login.signature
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
        if version != limits.PROTOCOL_VERSION:
            self._presence.outdated(hello.site, printable(hello.software, 40))
            raise RefusedError(
                f"This node speaks protocol version {version}, and the coordinator speaks "
                f"{limits.PROTOCOL_VERSION}. "
                "Upgrade Kinhash on this node. Its home opens as it is."
            )
        approvals = self._registry.state.approvals.get(hello.site)  # so no login waits for the database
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
            case "upload_part":
                self.uploads.receive(site, call.upload_part)
            case "approve" | "leave" | "commit_upload":
                async with self._turns[site]:  # so that one site's changes cannot crowd out the others'
                    await self._change(site, call)
            case _:
                raise RefusedError("The coordinator does not know that call.")
        return Reply()

    async def _change(self, site: str, call: Call) -> None:
        registry = self._registry
        if call.HasField("commit_upload"):
            await self.uploads.commit(site, call.commit_upload)
        elif call.HasField("leave"):
            build = registry.state.builds.get(call.leave.fingerprint)
            if build and build.includes(site):
                await registry.apply(studies.leave, site, call.leave.fingerprint)
        elif not registry.state.build_for(site, call.approve.fingerprint).memberships[site].approved:
            await registry.apply(studies.approve, site, call.approve)

    async def _relay(self, site: str, fetch: Fetch) -> Reply:
        build = self._registry.state.build_for(site, fetch.fingerprint)
        if not build.includes(fetch.sender) or len(fetch.step) > 40:
            raise RefusedError("The sender is not a member of the build.")
        passed = Fetch(
            fingerprint=fetch.fingerprint,
            step=fetch.step,
            sender=fetch.sender,
            recipient=site,
            part=fetch.part,
        )
        # A fetch waits at its sender, so without this one site could use up all of another's calls.
        async with self._fetching[site, fetch.sender]:
            exchange = await self._presence.reach(fetch.sender)
            if not exchange:
                raise UnavailableError(f"Site {fetch.sender} is offline.")
            part = (await exchange.call(Call(fetch=passed))).part
        if part.ByteSize() > limits.PART_BYTES + 64:
            raise RefusedError(f"Site {fetch.sender} sent a part that is too large.")
        return Reply(part=part)

    async def _sync(self, site: str, sync: study_pb2.Sync) -> study_pb2.Standing:
        registry = self._registry
        stages = {entry.fingerprint: entry.stage for entry in sync.progress[:1_000]}
        if stream := self._presence.streams.get(site):
            stream.stages = {
                key: printable(stages[key], 300) for key in stages.keys() & registry.state.builds
            }
            self._presence.heard(site, stream)
        if sync.HasField("contact") and sync.contact.ByteSize() <= _CONTACT_BYTES:
            self._contacts[site] = Signed(content=sync.contact.content, signature=sync.contact.signature)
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
                    declining=build.declining,
                )
                for name in members.keys() & self._contacts.keys() - {site}:
                    standing.contacts[name].CopyFrom(self._contacts[name])
            elif fingerprint in stages and site in members:
                standing.builds.add(fingerprint=fingerprint, phase=study_pb2.PHASE_ENDED)
        return standing


async def _from_stranger(kind: type[_Message], context: Context) -> _Message:
    content = await context.read()
    if not isinstance(content, bytes):
        raise RefusedError("The stream ended before the login.")
    if len(content) > limits.LOGIN_BYTES:
        raise RefusedError(f"Before the login, a message may have {limits.LOGIN_BYTES:,} bytes at most.")
    return decode(kind, content)


def _log_fault(error: Exception) -> None:
    log.error("%s", describe_fault(error))
