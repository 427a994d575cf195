"""Find similar patients, predict missing values and cluster across hospitals, without pooling records.

`connect` talks to a site's running node. `simulate` runs a whole federation on this machine.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kinhash_protocol.errors import (
    DataError,
    KinhashError,
    KinhashWarning,
    NotFoundError,
    RefusedError,
    SetupError,
    StudyError,
    UnavailableError,
)

if TYPE_CHECKING:
    from kinhash.api.simulation import Federation, simulate
    from kinhash.api.site import Clusters, Cohort, Referral, Site, connect
    from kinhash.evaluation import Evaluation, evaluate

__all__ = [
    "Clusters",
    "Cohort",
    "DataError",
    "Evaluation",
    "Federation",
    "KinhashError",
    "KinhashWarning",
    "NotFoundError",
    "Referral",
    "RefusedError",
    "SetupError",
    "Site",
    "StudyError",
    "UnavailableError",
    "connect",
    "evaluate",
    "simulate",
]

# Loaded on first use, so that the command line starts without pandas and gRPC.
_MODULES = {
    "Clusters": "api.site",
    "Cohort": "api.site",
    "Referral": "api.site",
    "Site": "api.site",
    "connect": "api.site",
    "Evaluation": "evaluation",
    "evaluate": "evaluation",
    "Federation": "api.simulation",
    "simulate": "api.simulation",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'kinhash' has no attribute {name!r}")
    return getattr(import_module(f"kinhash.{_MODULES[name]}"), name)
