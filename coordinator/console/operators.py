"""The console's accounts and audit log, in the coordinator's database."""

import asyncio

from sqlalchemy import select

from coordinator.members import enrolment
from coordinator.storage import schema
from coordinator.storage.registry import Registry
from coordinator.storage.state import State
from coordinator.storage.store import Change
from kinhash_protocol.audit_chain import Entry
from kinhash_server.web.accounts import Account, Accounts


def operators(registry: Registry) -> Accounts:
    return Accounts(ConsoleStore(registry), "operator")


class ConsoleStore:
    """An `AccountStore` and an `AuditReader`. Operators have no roles."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._store = registry, registry.store

    def load(self) -> list[Account]:
        return [Account(**row) for row in self._store.rows(schema.operators)]

    async def save(self, name: str, account: Account | None, by: str, action: str, detail: str) -> None:
        def rule(state: State, change: Change) -> None:
            change.remove(schema.operators, name=name)
            if account:
                row = {column.name: getattr(account, column.name) for column in schema.operators.columns}
                change.add(schema.operators, **row)
            elif action == "remove operator":
                enrolment.end_invites_of(state, change, name, by)
            change.log(by, action, detail=detail)

        await self._registry.apply(rule)

    async def log(self, by: str, action: str, detail: str) -> None:
        await self._registry.apply(lambda _, change: change.log(by, action, detail=detail))

    async def after(self, number: int, most: int) -> list[Entry]:
        return await asyncio.to_thread(self._store.audit, number, most)

    async def newest(self, upto: int | None, most: int) -> list[Entry]:
        def read() -> list[Entry]:
            number = schema.audit.c.number
            query = select(schema.audit).order_by(number.desc()).limit(most)
            with self._store.engine.connect() as connection:
                rows = connection.execute(query.where(number <= upto) if upto else query)
                return [Entry(*row) for row in rows]

        return await asyncio.to_thread(read)
