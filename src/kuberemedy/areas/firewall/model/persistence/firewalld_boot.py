"""A node's rules once firewalld has loaded a permanent configuration."""

import re
from collections.abc import Iterable
from dataclasses import replace

from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.firewalld import layout, stored_rules
from kuberemedy.areas.firewall.model.firewalld.config import Configuration
from kuberemedy.areas.firewall.model.persistence import managed_rules
from kuberemedy.areas.firewall.model.ruleset import Ruleset

SOURCE = "firewalld's permanent configuration"


def stored_on(node: Node) -> Configuration:
    """NetworkManager stores an interface's zone itself, and gives it to firewalld again."""
    firewalld = node.facts.firewalld
    running, stored = firewalld.runtime, replace(firewalld.permanent, version=firewalld.version)
    if running is None or "NetworkManager" not in node.facts.processes:
        return stored
    zones = {
        name: replace(zone, interfaces=running.zones.get(name, zone).interfaces)
        for name, zone in stored.zones.items()
    }
    return replace(stored, zones=zones)


def with_doubtful_policies_off(stored: Configuration) -> Configuration | None:
    """An older snapshot does not show `<disable/>`, which firewalld knows from 2.4."""
    version = tuple(map(int, re.findall(r"\d+", stored.version)[:2]))
    doubtful = {n: p for n, p in stored.policies.items() if p.disable is None and p.may_accept}
    if version < (2, 4) or not doubtful:
        return None
    off = {name: replace(policy, disable=True) for name, policy in doubtful.items()}
    return replace(stored, policies={**stored.policies, **off})


def loaded(stored: Configuration, running: Ruleset, families: Iterable[int]) -> Ruleset:
    is_shared = stored.backend == "iptables"
    # On the iptables backend, other programs' chains are taken from firewalld's running table.
    kept = (
        t for t in running.tables if not layout.is_firewallds(t) or (is_shared and not t.is_native)
    )
    others = replace(running, tables=tuple(kept))
    pairs: list[managed_rules.Replacement] = []
    for family in families:
        for table in stored_rules.filter_tables(stored, family, SOURCE):
            pairs.append(managed_rules.replacement(others, table) if is_shared else (None, table))
    return managed_rules.replaced(others, pairs)
