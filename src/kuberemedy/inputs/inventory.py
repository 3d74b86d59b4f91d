"""What an inventory's groups and variables say about a cluster."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from kuberemedy.core.errors import InputError
from kuberemedy.core.snapshot import Node

# Those of Kubespray, k3s-ansible and rke2-ansible, and what people write by hand. Without a prefix,
# `servers` and `controllers` could be any machines.
_PREFIX = "(?:kube|k8s|kubernetes|k3s|rke2)_"
_ROLE_GROUPS = {
    "control-plane": re.compile(
        f"(?:{_PREFIX})?(?:(?:master|control_?plane)(?:_node)?s?|server)"
        f"|{_PREFIX}(?:servers|controllers?)"
    ),
    "worker": re.compile(f"(?:{_PREFIX})?(?:worker(?:_node)?|node|agent)s?"),
    "etcd": re.compile(f"(?:{_PREFIX})?etcd(?:_node)?s?"),
}
# Beside a clearer group of workers, these may be any machines too.
_VAGUE = {"nodes", "agents"}


def roles(groups: Iterable[str]) -> set[str]:
    return {role for group in groups if (role := _role(group))}


def hosts_with(nodes: Mapping[str, Node], *wanted: str) -> list[str]:
    """Those that have one of these roles."""
    return [host for host, node in nodes.items() if roles(node.groups).intersection(wanted)]


@cache
def _role(group: str) -> str | None:
    name = group.lower().replace("-", "_")
    return next((role for role, names in _ROLE_GROUPS.items() if names.fullmatch(name)), None)


def cluster_hosts(groups: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Each node of the cluster, with its groups. Others, such as a bastion, are left out."""
    memberships: dict[str, list[str]] = {host: [] for host in groups.get("all", ())}
    for group, members in groups.items():
        for host in members if group not in ("all", "ungrouped") else ():
            memberships.setdefault(host, []).append(str(group))
    if not memberships:
        raise InputError("The inventory is empty, or could not be read: it names no host.")
    clear = {name for name, members in groups.items() if members} - _VAGUE
    counted = clear if "worker" in roles(clear) else set(groups)
    hosts = {
        str(host): sorted(names)
        for host, names in memberships.items()
        if roles(counted.intersection(names))
    }
    if not hosts:
        raise InputError(
            "No host of the inventory is in a cluster group. Put the nodes in"
            " control_plane, workers and etcd, or in the groups of Kubespray, k3s or RKE2."
            " Or import the playbook kuberemedy.k8s.inventory first, which asks each host."
        )
    return hosts


def matching(pattern: str, hosts: Mapping[str, Sequence[str]]) -> set[str]:
    """A snapshot's hosts that a limit names: hosts, groups and wildcards, with `!` and `&`."""
    terms = [term.strip() for term in re.split("[,:]", pattern) if term.strip()]

    def named(term: str) -> set[str]:
        return {
            host
            for host, groups in hosts.items()
            if any(fnmatchcase(name, term) for name in (host, "all", *groups))
        }

    chosen = {
        host for term in [t for t in terms if t[0] not in "!&"] or ["all"] for host in named(term)
    }
    for term in terms:
        if term[0] in "!&":
            chosen = chosen - named(term[1:]) if term[0] == "!" else chosen & named(term[1:])
    if not chosen:
        raise InputError("The limit matches no node of the cluster.")
    return chosen


def cluster_wide(by_host: Mapping[str, Mapping[str, Any]], names: Iterable[str]) -> dict[str, Any]:
    """One value for each variable. Lists set on different hosts are joined."""
    merged: dict[str, Any] = {}
    for name in names:
        setters = [(host, values[name]) for host, values in by_host.items() if name in values]
        if not setters:
            continue
        first_host, first = setters[0]
        merged[name] = list(first) if isinstance(first, list) else first
        for host, value in setters[1:]:
            if isinstance(first, list) and isinstance(value, list):
                merged[name] += [item for item in value if item not in merged[name]]
            elif value != first:
                raise InputError(
                    f"{name} is {first!r} on {first_host} and {value!r} on {host}."
                    " It takes one value for the whole cluster."
                )
    return merged
