"""Stored accounts and tokens, and the audit log as the pages read it.

Invariants:
- Only a token's digest is stored.
- A token ends, in the same transaction, when its account or its maker's is removed or gets another role.
  Its maker has seen it, and it must never gain rights that nobody gave it.
"""

import hashlib
import secrets
from dataclasses import dataclass

from sqlalchemy import ColumnElement, func, select

from kinhash_protocol.audit_chain import Entry, timestamp
from kinhash_server.web.accounts import Account, new_secret
from platform_node.storage import schema
from platform_node.storage.schema import accounts, tokens
from platform_node.storage.store import Change, Store

_SHOWN = select(*(column for column in tokens.columns if column.name != "digest"))


@dataclass(frozen=True)
class Token:
    """A token, without its secret. Its `id` is also the part of it between the underscores."""

    id: str
    account: str
    label: str
    made_by: str
    made_at: str
    used_on: str | None


class UserStore:
    """An `AccountStore` and an `AuditReader`, with the accounts' tokens."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def load(self) -> list[Account]:
        return [Account(**row) for row in self._store.rows(select(accounts))]

    async def save(self, name: str, account: Account | None, by: str, action: str, detail: str) -> None:
        before = self._store.rows(select(accounts).filter_by(name=name).where(accounts.c.password_hash != ""))
        with self._store.change() as change:
            change.execute(accounts.delete().filter_by(name=name))
            if account:
                change.execute(accounts.insert(), account._asdict())
            change.log(by, action, detail=detail)
            if before and (not account or account.role != before[0]["role"]):
                _revoke(change, (tokens.c.account == name) | (func.lower(tokens.c.made_by) == name), by)

    async def log(self, by: str, action: str, detail: str) -> None:
        with self._store.change() as change:
            change.log(by, action, detail=detail)

    async def after(self, number: int, most: int) -> list[Entry]:
        return self._store.audit(number, most)

    async def newest(self, upto: int | None, most: int) -> list[Entry]:
        number = schema.audit.c.number
        query = select(schema.audit).order_by(number.desc()).limit(most)
        return [Entry(**row) for row in self._store.rows(query.where(number <= upto) if upto else query)]

    def tokens(self) -> list[Token]:
        return [Token(**row) for row in self._store.rows(_SHOWN.order_by("account", "made_at", "id"))]

    def add_token(self, account: str, label: str, by: str) -> tuple[Token, str]:
        """The token's entry, and the token itself."""
        token = Token(secrets.token_hex(4), account, label, by, timestamp(), None)
        secret = f"kinhash_{token.id}_{new_secret()}"
        with self._store.change() as change:
            change.execute(tokens.insert(), vars(token) | {"digest": _digest(secret)})
            change.log(by, "add token", detail=f"{token.id}, for {account}")
        return token, secret

    def use_token(self, secret: str) -> Token | None:
        if not (rows := self._store.rows(_SHOWN.where(tokens.c.digest == _digest(secret)))):
            return None
        token, today = Token(**rows[0]), timestamp()[:10]
        if token.used_on != today:
            with self._store.change(durable=False) as change:
                change.execute(tokens.update().filter_by(id=token.id).values(used_on=today))
        return token

    def revoke_token(self, token: Token, by: str) -> None:
        with self._store.change() as change:
            _revoke(change, tokens.c.id == token.id, by)


def _revoke(change: Change, which: ColumnElement[bool], by: str) -> None:
    for row in change.execute(select(tokens).where(which)).all():
        change.log(by, "revoke token", detail=f"{row.id}, for {row.account}")
    change.execute(tokens.delete().where(which))


def _digest(secret: str) -> str:
    """A token is too random to guess, so it needs no slow hash."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
