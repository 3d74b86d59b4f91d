"""Find why a Kubernetes cluster is broken, fix it, verify the fix, and undo it if it did not work.

The names in `__all__` are the whole public API. Every module below is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from kuberemedy.core.errors import (
    CancelledError,
    ExitCode,
    InputError,
    KuberemedyError,
    PlaybookError,
    StalePlanError,
)

if TYPE_CHECKING:
    from kuberemedy.api import Cluster
    from kuberemedy.core.findings import Finding, Report
    from kuberemedy.core.plan import Plan, Step
    from kuberemedy.engine.history import Change, Run, Status
    from kuberemedy.engine.journal import Event
    from kuberemedy.inputs.discovery import Host, Inventory
    from kuberemedy.inputs.login import Login

__version__ = "0.1.0"
__all__ = [
    "CancelledError",
    "Change",
    "Cluster",
    "Event",
    "ExitCode",
    "Finding",
    "Host",
    "InputError",
    "Inventory",
    "KuberemedyError",
    "Login",
    "Plan",
    "PlaybookError",
    "Report",
    "Run",
    "StalePlanError",
    "Status",
    "Step",
]
_HOMES = (
    "core.findings",
    "core.plan",
    "engine.journal",
    "engine.history",
    "inputs.login",
    "inputs.discovery",
    "api",
)


def __getattr__(name: str) -> object:
    """Imports on first use, so that `--help` and `trace` start quickly."""
    for module in _HOMES if name in __all__ else ():
        if found := getattr(import_module(f"kuberemedy.{module}"), name, None):
            return found
    raise AttributeError(f"module 'kuberemedy' has no attribute {name!r}")
