"""The code that the planner shares with the nodes, so that both read and edit rules alike."""

from ansible_collections.kuberemedy.k8s.plugins.module_utils import (
    chain_edits,
    firewalld_checks,
    firewalld_rich,
    iptables_syntax,
    nft_syntax,
)

__all__ = ["chain_edits", "firewalld_checks", "firewalld_rich", "iptables_syntax", "nft_syntax"]
