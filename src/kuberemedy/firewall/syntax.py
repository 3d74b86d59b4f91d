"""The code that the planner shares with the nodes, so that both edit a chain alike."""

from ansible_collections.kuberemedy.k8s.plugins.module_utils import chain_edits, iptables_syntax

__all__ = ["chain_edits", "iptables_syntax"]
