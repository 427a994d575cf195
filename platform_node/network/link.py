"""The node's one stream to the coordinator. It dials again for as long as the node runs."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

import grpc

from kinhash_protocol import limits, signing
from kinhash_protocol.errors import KinhashError, RefusedError, UnavailableError, describe_fault
from kinhash_protocol.exchange import Exchange, Serve, Signal
from kinhash_protocol.signing import Identity
from kinhash_protocol.v1.identity_pb2 import Hello, Login
from kinhash_protocol.v1.service_pb2 import Call, ConnectRequest, ConnectResponse, Frame, Reply
from kinhash_protocol.v1.service_pb2_grpc import CoordinatorServiceStub
from kinhash_protocol.v1.study_pb2 import Welcome
from kinhash_server.retrying import Backoff
from platform_node.network.dialling import Route

log = logging.getLogger(__name__)
SOFTWARE = version("kinhash")
Stream = grpc.aio.StreamStreamCall[ConnectRequest, ConnectResponse]


class Link:
    def __init__(
        self, route: Route, identity: Identity, serve: Serve, on_welcome: Callable[[Welcome], None]
    ) -> None:
        self.route = route
        self.exchange: Exchange | None = None
        self.problem: KinhashError = UnavailableError("The node is still dialling the coordinator.")
        self._identity, self._serve, self._on_welcome = identity, serve, on_welcome
        self._changed = Signal()
        self._welcomed_at = math.inf
        self._cut_at = time.monotonic() + limits.LOGIN_SECONDS  # the first dial gets longer than a redial

    async def call(self, call: Call) -> Reply:
        return await (await self.reach()).call(call)

    async def reach(self) -> Exchange:
        """Proxies cut streams often, so a link that has only just gone is waited for."""
        if not self.exchange:
            await self._changed.until(lambda: self.exchange or self._patience <= 0, max(0.0, self._patience))
        if not self.exchange:
            raise UnavailableError(str(self.problem))
        return self.exchange

    @property
    def _patience(self) -> float:
        return self._cut_at + limits.REDIAL_SECONDS - time.monotonic()

    async def online(self, seconds: float | None) -> bool:
        return await self._changed.until(lambda: self.exchange, seconds)

    async def run(self) -> None:
        backoff, told = Backoff(1.0), ""
        while True:
            self._welcomed_at = math.inf
            try:
                async with self.route.dial() as channel:
                    await self._converse(CoordinatorServiceStub(channel).Connect())
            except grpc.aio.AioRpcError as error:
                self.problem = self.route.explain(error)
            except (TimeoutError, asyncio.InvalidStateError, grpc.aio.InternalError):
                self.problem = UnavailableError(f"The coordinator at {self.route.address} does not reply.")
            except KinhashError as error:
                self.problem = error
            except Exception as error:  # such as a full disk; a node must never stay offline
                log.error("%s", describe_fault(error))
                self.problem = UnavailableError("The node met an internal error; its log has the cause.")
            if time.monotonic() - self._welcomed_at > 0.5:
                told = ""  # a stream that worked was cut: dial again at once
                backoff = Backoff(1.0)
            else:
                if self._cut_at > time.monotonic():
                    self._cut_at = -math.inf
                    self._changed.fire()
                if told != str(self.problem):
                    log.warning("%s", told := str(self.problem))
                await backoff.wait(3 if isinstance(self.problem, RefusedError) else 0)

    async def _converse(self, stream: Stream) -> None:
        async with asyncio.timeout(limits.LOGIN_SECONDS):
            self._on_welcome(await log_in(stream, self._identity))

        async def read() -> Sequence[Frame] | None:
            message = await stream.read()
            return message.frames if isinstance(message, ConnectResponse) else None

        self.exchange = Exchange(self._serve, lambda error: log.error("%s", describe_fault(error)))
        self.problem = UnavailableError("The link to the coordinator was cut.")
        self._welcomed_at = time.monotonic()
        self._changed.fire()
        log.debug("Connected to the coordinator at %s", self.route.address)
        try:
            await self.exchange.run(read, lambda frames: stream.write(ConnectRequest(frames=frames)))
        finally:
            self.exchange, self._cut_at = None, time.monotonic()


async def log_in(stream: Stream, identity: Identity) -> Welcome:
    async def exchange(**fields: Any) -> ConnectResponse:
        await stream.write(ConnectRequest(**fields))
        response = await stream.read()
        if not isinstance(response, ConnectResponse):
            raise UnavailableError("The coordinator ended the stream before the login.")
        return response

    hello = Hello(site=identity.site, protocol_versions=[limits.PROTOCOL_VERSION], software=SOFTWARE)
    challenge = (await exchange(hello=hello)).challenge
    if challenge.protocol_version != limits.PROTOCOL_VERSION:
        raise RefusedError(f"The coordinator chose a protocol version other than {limits.PROTOCOL_VERSION}.")
    signature = identity.sign(
        signing.login_context(identity.site, challenge.protocol_version, challenge.nonce)
    )
    return (await exchange(login=Login(signature=signature))).welcome
