"""The calls that say who may use the node's pages and its HTTP interface."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from pydantic import Field

from kinhash_protocol import limits
from kinhash_protocol.decoding import printable
from kinhash_protocol.errors import NotFoundError, RefusedError
from kinhash_server.interface.actors import Actor, Role, UnidentifiedError
from kinhash_server.interface.calls import call
from kinhash_server.web.accounts import Accounts
from platform_node.node import Node
from platform_node.storage.users import Token, UserStore

ROLES = {
    Role.CLINICIAN.value: "Asks about one patient at a time, and sends referrals.",
    Role.ANALYST.value: "Also asks about many at once, and gets clusters and the site's whole filled table.",
    Role.STEWARD.value: "Also approves studies, answers referrals, and manages accounts and tokens.",
}


@dataclass(frozen=True)
class User:
    """An account, with its tokens."""

    name: str
    role: Role
    tokens: list[Token]


@dataclass(frozen=True)
class NewToken:
    """`token` is given only now: the node keeps a digest."""

    token: str
    id: str
    account: str
    role: Role


@dataclass
class UserCalls:
    """Only a steward manages accounts and tokens."""

    node: Node

    @cached_property
    def user_store(self) -> UserStore:
        return UserStore(self.node.context.store)

    @cached_property
    def accounts(self) -> Accounts:
        return Accounts(self.user_store, roles=ROLES)

    def holder_of(self, secret: str) -> Actor:
        """A token acts under its account's name, with its role."""
        token = self.user_store.use_token(secret)
        if not token or not (account := self.accounts.get(token.account)):
            raise UnidentifiedError("That token is not known here, or was revoked. Ask a steward for one.")
        return Actor(account.name, Role(account.role))

    @call(Role.CLINICIAN)
    async def whoami(self, actor: Actor) -> Actor:
        """The name under which the audit log records the caller, and their role."""
        return actor

    @call(Role.STEWARD)
    async def users(self, actor: Actor) -> list[User]:
        """Who can log in, and their tokens."""
        tokens = self.user_store.tokens()
        return [
            User(name, Role(self.accounts.known(name).role), [one for one in tokens if one.account == name])
            for name in self.accounts.names()
        ]

    @call(Role.STEWARD)
    async def add_user(self, actor: Actor, name: str, role: Role, password: str) -> str:
        """Make an account. Returns its name, which is in lower case."""
        return await self.accounts.add(name, password, actor.name, role.value)

    @call(Role.STEWARD)
    async def set_password(self, actor: Actor, name: str, password: str) -> str:
        """Give an account a new password, and end its sessions. Its tokens keep working."""
        return await self.accounts.set_password(name, password, actor.name)

    @call(Role.STEWARD)
    async def remove_user(self, actor: Actor, name: str) -> str:
        """End an account with its sessions and tokens, and the links and tokens that it made for others."""
        return await self.accounts.remove(name, actor.name)

    @call(Role.STEWARD)
    async def add_token(
        self, actor: Actor, name: str, label: Annotated[str, Field(max_length=limits.NAME_CHARS)] = ""
    ) -> NewToken:
        """A token that acts as this account. `label` says what it is for."""
        account = self.accounts.known(name)
        if sum(token.account == account.name for token in self.user_store.tokens()) >= limits.ACCOUNT_TOKENS:
            raise RefusedError(f"An account may have {limits.ACCOUNT_TOKENS} tokens. Revoke one first.")
        label = printable(label.strip(), limits.NAME_CHARS)
        token, secret = self.user_store.add_token(account.name, label, actor.name)
        return NewToken(secret, token.id, account.name, Role(account.role))

    @call(Role.STEWARD)
    async def revoke_token(self, actor: Actor, name: str, id: str) -> None:
        """End one of an account's tokens, and its sessions, since a token can open one."""
        account = self.accounts.known(name)
        own = {token.id: token for token in self.user_store.tokens() if token.account == account.name}
        if id not in own:  # it is not quoted, since it could be a whole token
            raise NotFoundError(
                f"{account.name} has no token with that id. Theirs: {', '.join(own) or 'none'}."
            )
        self.user_store.revoke_token(own[id], actor.name)
        if own[id].used_on:
            self.accounts.end_sessions(account.name, "one of your tokens was revoked")
