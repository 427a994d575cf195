"""Who makes a call, and what they may do."""

from dataclasses import dataclass
from enum import StrEnum

from kinhash_protocol.errors import RefusedError


class Role(StrEnum):
    """Each role can do all that the ones before it can."""

    CLINICIAN = "clinician"
    ANALYST = "analyst"
    STEWARD = "steward"


_RANKS = {role: rank for rank, role in enumerate(Role)}


@dataclass(frozen=True)
class Actor:
    """A person or a program whose identity has been checked. The audit log records the name."""

    name: str
    role: Role

    def may(self, role: Role) -> bool:
        return _RANKS[self.role] >= _RANKS[role]

    def require(self, role: Role) -> None:
        if not self.may(role):
            raise RefusedError(f"That needs the {role} role, and {self.name} has the {self.role} role.")


class UnidentifiedError(RefusedError):
    """A request has no valid credentials."""
