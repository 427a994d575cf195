"""A service is an object whose methods are marked with `@call(role)`. Nothing else declares a call."""

import inspect
import logging
import sqlite3
from collections.abc import Callable, Coroutine
from functools import cached_property, wraps
from typing import Any, TypeVar, cast, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from sqlalchemy.exc import DBAPIError

from kinhash_protocol.errors import KinhashError, NotFoundError, StudyError, UnavailableError, describe_fault
from kinhash_server.interface.actors import Actor, Role

log = logging.getLogger(__name__)
_Method = TypeVar("_Method", bound=Callable[..., Coroutine[Any, Any, Any]])


def call(role: Role) -> Callable[[_Method], _Method]:
    """Marks `async def name(self, actor, ...)` as a call that needs this role, whoever invokes it."""

    def declare(method: _Method) -> _Method:
        @wraps(method)
        async def guarded(self: object, actor: Actor, *given: Any, **named: Any) -> Any:
            actor.require(role)
            try:
                return await method(self, actor, *given, **named)
            except KinhashError:
                raise
            except Exception as error:
                raise explained(error) from None

        vars(guarded)["role"] = role
        return cast(_Method, guarded)

    return declare


def explained(error: Exception) -> KinhashError:
    """An unexpected error, without its text, which could quote a patient's value."""
    if isinstance(error, OSError | DBAPIError | sqlite3.OperationalError):
        cause = error.strerror if isinstance(error, OSError) else getattr(error, "orig", error)
        return UnavailableError(f"The change could not be stored, and nothing was changed: {cause}.")
    log.error("%s", describe_fault(error))
    return KinhashError(f"Internal error ({type(error).__name__}); the log has its place.")


class Call:
    """One method of a service, for callers whose arguments nothing has checked yet."""

    def __init__(self, method: Any) -> None:
        self.method = method
        self.name: str = method.__name__
        self.role: Role = method.role

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.method, include_extras=True)

    @cached_property
    def arguments(self) -> type[BaseModel]:
        _actor, *parameters = inspect.signature(self.method).parameters.values()
        fields: dict[str, Any] = {
            each.name: (self.types[each.name], ... if each.default is each.empty else each.default)
            for each in parameters
        }
        config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)
        return create_model(f"{self.name}_arguments", __config__=config, **fields)

    async def perform(self, actor: Actor, arguments: object) -> Any:
        try:
            checked = self.arguments.model_validate(arguments)
        except ValidationError as error:  # its own text would quote the values
            faults = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5]]
            raise StudyError(f"The arguments do not fit {self.name}. {'; '.join(faults)[:500]}.") from None
        return await self.method(actor, **vars(checked))


class Calls(dict[str, Call]):
    """The calls of one or more services, by name."""

    def __init__(self, *services: object) -> None:
        for service in services:
            for name, _ in inspect.getmembers(type(service), lambda member: hasattr(member, "role")):
                self[name] = Call(getattr(service, name))

    def __missing__(self, name: str) -> Call:
        raise NotFoundError(
            f"The running process does not know the call {name[:80]!r}. Restart it after an upgrade."
        )
