"""The code that the planner shares with the nodes, so that both read and edit rules alike."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ansible_collections.kuberemedy.k8s.plugins.module_utils import (
        chain_edits,
        firewalld_checks,
        firewalld_rich,
        iptables_syntax,
        nft_syntax,
    )

__all__ = ["chain_edits", "firewalld_checks", "firewalld_rich", "iptables_syntax", "nft_syntax"]


def __getattr__(name: str) -> ModuleType:
    """Imports on first use: `trace` needs only one of them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"ansible_collections.kuberemedy.k8s.plugins.module_utils.{name}")
