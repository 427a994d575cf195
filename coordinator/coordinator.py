"""The coordinator as a whole: what an operator can ask of it, and its gRPC server."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import grpc
from sqlalchemy import Engine

from coordinator.members import enrolment, studies
from coordinator.members.overview import site_overview, study_overview
from coordinator.members.presence import Presence
from coordinator.network.service import Service
from coordinator.network.tls import ServerCertificate
from coordinator.routing.traffic import Traffic
from coordinator.storage import schema
from coordinator.storage.registry import Registry
from coordinator.storage.state import State
from coordinator.storage.store import Change, Store
from kinhash_protocol import limits
from kinhash_protocol.addresses import is_loopback, split_address
from kinhash_protocol.errors import NotFoundError, RefusedError, UnavailableError, describe_fault
from kinhash_protocol.invite import write_invite
from kinhash_protocol.study import Study
from kinhash_protocol.v1.identity_pb2 import Invite
from kinhash_server import certificates

log = logging.getLogger(__name__)

_SERVER_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second coordinator would silently share the port
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    ("grpc.max_allowed_incoming_connections", limits.CONNECTIONS),
    ("grpc.max_concurrent_streams", 256),  # a load balancer may put every node on one connection
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.max_connection_idle_ms", 30_000),
    # Heartbeats notice a frozen node; these pings then free its connection.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
]


def initialise(engine: Engine, address: str, trusted_ca: str | None, by: str) -> None:
    """Make the CA. Nodes trust `trusted_ca` (PEM) in its place if given; "" means the public CAs."""
    split_address(address)
    store = Store(engine)
    if store.settings():
        raise RefusedError("This coordinator is set up already. Start it with `kinhash coordinator serve`.")
    certificate, key = certificates.new_authority()
    settings = {"address": address, "ca_certificate": certificate, "ca_key": key}
    with store.change() as change:
        for name, value in (
            settings | {"trusted_ca": certificate if trusted_ca is None else trusted_ca}
        ).items():
            change.add(schema.settings, name=name, value=value)
        change.log(by, "init", detail=address)


class Coordinator:
    def __init__(self, engine: Engine) -> None:
        self.store = Store(engine)
        self.settings = self.store.settings()
        if not self.settings:
            raise NotFoundError("This coordinator is not set up. Run `kinhash coordinator init` first.")
        self.address = self.settings["address"]
        self.registry = Registry(self.store)
        self.presence = Presence()
        self.traffic = Traffic()
        self.certificate: ServerCertificate | None = None  # while serving
        self._service = Service(self.registry, self.presence, self.traffic)

    async def invite(self, site: str, by: str, hours: float = enrolment.INVITE_HOURS) -> str:
        secret = await self.registry.apply(enrolment.invite, site, hours, by)
        trusted = self.settings["trusted_ca"].encode()
        return write_invite(Invite(address=self.address, trusted_ca=trusted, site=site, secret=secret))

    async def revoke(self, site: str, by: str, seen: str | None = None) -> None:
        await self.registry.apply(enrolment.revoke, site, by, seen)
        self.presence.cut(site)
        self._service.uploads.forget_stale()

    async def add_study(self, study: Study, by: str) -> dict[str, Any]:
        await self.registry.apply(studies.add, study, by)
        return self.study(study.name)

    async def amend_study(self, study: Study, by: str, seen: str | None = None) -> dict[str, Any]:
        await self.registry.apply(studies.amend, study, by, seen)
        self._service.uploads.forget_stale()
        return self.study(study.name)

    async def close_study(self, name: str, by: str, seen: str | None = None) -> None:
        await self.registry.apply(studies.close, name, by, seen)
        self._service.uploads.forget_stale()

    def study(self, name: str) -> dict[str, Any]:
        return study_overview(self.registry.state, self.presence, self.registry.state.studies[name])

    def status(self) -> dict[str, Any]:
        state = self.registry.state
        return {
            "address": self.address,
            "serving": self.certificate is not None,
            "sites": [site_overview(state, self.presence, site) for site in state.sites.values()],
            "studies": [self.study(name) for name in state.studies],
        }

    @asynccontextmanager
    async def serving(
        self, listen: str | None = None, tls_files: tuple[Path, Path] | None = None
    ) -> AsyncIterator[int]:
        """Serve nodes, and give the port. The default is the address's port, on loopback if its host is."""
        host, port = split_address(self.address)
        listen = listen or (self.address if is_loopback(host) else f"[::]:{port}")
        split_address(listen)
        certificate = ServerCertificate(self.settings, tls_files)
        server = grpc.aio.server(handlers=[self._service.handler()], options=_SERVER_OPTIONS)
        try:
            port = server.add_secure_port(listen, certificate.credentials())
        except RuntimeError:
            raise UnavailableError(
                f"Cannot listen on {listen}. Is another program using that port?"
            ) from None
        await server.start()
        if self.settings["address"].endswith(":0"):  # a simulation takes any free port
            self.address = self.settings["address"].removesuffix("0") + str(port)
        self.certificate = certificate
        upkeep = asyncio.create_task(self._keep_up(certificate))
        try:
            yield port
        finally:
            upkeep.cancel()
            for site in list(self.presence.streams):
                self.presence.cut(site)
            await server.stop(grace=1)
            self.certificate = None
            with _logged():
                await self.registry.apply(_note_seen, dict(self.presence.seen))

    async def _keep_up(self, certificate: ServerCertificate) -> None:
        while True:
            await asyncio.sleep(60)
            with _logged():
                certificate.renew()
            with _logged():
                self._service.uploads.forget_stale()
                await self.registry.apply(_note_seen, dict(self.presence.seen))


@contextmanager
def _logged() -> Iterator[None]:
    """For upkeep that can wait, as when the disk is full."""
    try:
        yield
    except Exception as error:
        log.error("%s", describe_fault(error))


def _note_seen(state: State, change: Change, seen: dict[str, tuple[str, str]]) -> None:
    for site, (at, software) in seen.items():
        change.update(schema.sites, {"name": site}, last_seen=at, software=software)
