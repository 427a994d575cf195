"""What the operator's commands can ask of a coordinator. Whoever holds its home acts as its steward."""

import asyncio
from dataclasses import dataclass
from typing import Any

from coordinator.coordinator import Coordinator
from coordinator.members.enrolment import INVITE_HOURS
from coordinator.metrics import Readiness
from kinhash_protocol.audit_chain import Entry
from kinhash_protocol.study import Study
from kinhash_server.interface.actors import Actor, Role
from kinhash_server.interface.calls import call
from kinhash_server.web.accounts import Accounts
from kinhash_server.web.host import Host

_command = call(Role.STEWARD)


@dataclass
class Commands:
    """The calls that work whether or not the coordinator is serving."""

    coordinator: Coordinator
    accounts: Accounts

    @_command
    async def status(self, actor: Actor) -> dict[str, Any]:
        return self.coordinator.status()

    @_command
    async def invite(self, actor: Actor, site: str, hours: float = INVITE_HOURS) -> str:
        return await self.coordinator.invite(site, actor.name, hours)

    @_command
    async def revoke(self, actor: Actor, site: str) -> None:
        await self.coordinator.revoke(site, actor.name)

    @_command
    async def add_study(self, actor: Actor, definition: dict[str, Any]) -> dict[str, Any]:
        return await self.coordinator.add_study(Study.from_mapping(definition, "the study"), actor.name)

    @_command
    async def amend_study(self, actor: Actor, definition: dict[str, Any]) -> dict[str, Any]:
        return await self.coordinator.amend_study(Study.from_mapping(definition, "the study"), actor.name)

    @_command
    async def close_study(self, actor: Actor, name: str) -> None:
        await self.coordinator.close_study(name, actor.name)

    @_command
    async def definition(self, actor: Actor, name: str) -> str:
        return self.coordinator.registry.state.open_study(name).study_json

    @_command
    async def audit(self, actor: Actor, after: int = 0, most: int | None = None) -> list[Entry]:
        return await asyncio.to_thread(self.coordinator.store.audit, after, most)  # it may wait for a writer

    @_command
    async def operators(self, actor: Actor) -> list[str]:
        return self.accounts.names()

    @_command
    async def add_operator(self, actor: Actor, name: str, password: str) -> str:
        return await self.accounts.add(name, password, actor.name)

    @_command
    async def set_password(self, actor: Actor, name: str, password: str) -> str:
        return await self.accounts.set_password(name, password, actor.name)

    @_command
    async def remove_operator(self, actor: Actor, name: str) -> str:
        return await self.accounts.remove(name, actor.name)


@dataclass
class ServingCommands:
    """The calls that need a coordinator that is serving."""

    console: Host
    readiness: Readiness

    @_command
    async def console_link(self, actor: Actor, enrol_first: bool = False) -> str:
        return await self.console.link(actor.name, enrol_first)

    @_command
    async def problems(self, actor: Actor) -> list[str]:
        return await self.readiness.problems()

    @_command
    async def ping(self, actor: Actor) -> None:
        """Replies as long as the coordinator is alive."""
