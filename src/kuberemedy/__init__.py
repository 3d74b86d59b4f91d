"""Find why a Kubernetes cluster is broken, mend it, prove it, and undo it if not.

The names in `__all__` are the whole public API. Every module below is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from kuberemedy.errors import (
    CancelledError,
    ExitCode,
    InputError,
    KuberemedyError,
    PlaybookError,
    StalePlanError,
)

if TYPE_CHECKING:
    from kuberemedy.api import Cluster
    from kuberemedy.findings import Finding, Report
    from kuberemedy.login import Login
    from kuberemedy.plan import Plan, Step
    from kuberemedy.run.history import Change, Run, Status
    from kuberemedy.run.journal import Event

__version__ = "0.1.0"
__all__ = [
    "CancelledError",
    "Change",
    "Cluster",
    "Event",
    "ExitCode",
    "Finding",
    "InputError",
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


def __getattr__(name: str) -> object:
    """Imports on first use, so that `--help` and `trace` start quickly."""
    for module in ("findings", "plan", "run.journal", "run.history", "login", "api") * (
        name in __all__
    ):
        if found := getattr(import_module(f"kuberemedy.{module}"), name, None):
            return found
    raise AttributeError(f"module 'kuberemedy' has no attribute {name!r}")
