"""A node, as the snapshot shows it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster.counters import Counters
from kuberemedy.areas.firewall.model.cluster.facts import Facts, ruleset_of
from kuberemedy.areas.firewall.model.cluster.routes import Routing
from kuberemedy.areas.firewall.model.cluster.sharing import Rulesets
from kuberemedy.areas.firewall.model.ruleset import Chain, Ruleset, Table
from kuberemedy.core import snapshot, storage
from kuberemedy.core.errors import InputError
from kuberemedy.inputs import inventory
from kuberemedy.kube.nodes import internal_addresses
from kuberemedy.kube.objects import Object

# The kubelet never takes an address on one of these devices as the node's address.
_VIRTUAL_DEVICES = re.compile(r"lo$|docker|cni|cali|cilium|flannel|tunl|vxlan|kube-|nodelocal|br-")
_OVERLAY_DEVICES = re.compile(r"flannel|vxlan.*\.calico")
_BRIDGE_TABLE = re.compile(r'^table bridge |\{"table": ?\{"family": ?"bridge"', re.MULTILINE)
# The programs that have a kubelet built in, or start one.
K3S = ("k3s", "k3s-server", "k3s-agent", "rke2")
# A node's journal records only a step's summary. An earlier release wrote this one.
_OLD_FIX = re.compile(r"[Mm]ake ([^;]+) a source of firewalld's zone trusted[.;]")

# By each family and address in a Node object, all of that object's addresses.
_Registered = dict[tuple[int, int], dict[int, int]]


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    groups: frozenset[str] = frozenset()
    # None if it could not be read. Nodes with the same rules share a ruleset, but not counters.
    ruleset: Ruleset | None = None
    counters: Counters = field(default_factory=Counters)
    problems: tuple[str, ...] = ()
    facts: Facts = field(default_factory=Facts)
    routing: Routing = field(default_factory=lambda: Routing((), {4: [], 6: []}, {}))
    # The address that the cluster knows it by, in each family that the cluster uses.
    address: dict[int, int] = field(default_factory=dict)
    is_pasted: bool = False
    changes: tuple[snapshot.NodeChange, ...] = ()
    # By the key of each probe that was sent from it, the result.
    probes: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Whether the ruleset is a digest, as digests.py makes them.
    is_digested: bool = False

    def in_full(self) -> "Node":
        """The node with its real rules in place of a digest. Each call reads them again."""
        if not self.is_digested:
            return self
        return replace(self, ruleset=ruleset_of(self.facts), counters=Counters(), is_digested=False)

    @cached_property
    def roles(self) -> set[str]:
        return inventory.roles(self.groups)

    @property
    def tables(self) -> tuple[Table, ...]:
        return self.ruleset.tables if self.ruleset else ()

    def chains(self) -> Iterator[Chain]:
        return (chain for table in self.tables for chain in table.chains.values())

    def main_device(self, family: int) -> str | None:
        """The device of its cluster address. If it has none in this family, of its first."""
        family = family if family in self.address else next(iter(self.address), family)
        return self.routing.device_of(self.address.get(family, -1), family)

    @property
    def trusted_networks(self) -> dict[str, str]:
        """The networks that an earlier release added to firewalld's zone trusted, with the run."""
        return {
            network: change.run
            for change in self.changes
            if change.state == "confirmed"
            for named in _OLD_FIX.findall(" ".join(change.steps.values()))
            for network in re.findall(r"\S+/\d+", named)
        }

    def flag(self, name: str, *programs: str) -> str | None:
        flags = (self.facts.processes.get(program, {}) for program in programs)
        return next((each[name] for each in flags if name in each), None)

    def own_address(self, written: str | None, family: int) -> int | None:
        """The address in a setting, if it is one of this node's."""
        value = _parsed(written).get(family)
        return value if value and self.routing.holds(value, family) else None

    def program(self, family: int, backend: str | None) -> str | None:
        dumps = (d for d in self.facts.dumps if (d.family, d.backend) == (family, backend))
        return next((dump.program for dump in dumps), None)


def read_nodes(
    observed: dict[str, snapshot.Node], cluster: snapshot.ClusterState | None = None
) -> list[Node]:
    """`cluster` has the Node objects, if another area has read them."""
    rulesets, registered = Rulesets(), _registered(cluster)
    nodes = [_read_node(name, node, rulesets, registered) for name, node in observed.items()]
    known = {family: ranges.merge(subnets(nodes, family)) for family in (4, 6)}
    for index, node in enumerate(nodes):
        if not node.address:
            # For a node that was not read, use its SSH address if that is in another node's subnet.
            ssh = _parsed(observed[node.name].variables.get("ansible_host", node.name))
            if any(ranges.contains(known[family], value) for family, value in ssh.items()):
                nodes[index] = replace(node, address=ssh)
    return nodes


def subnets(nodes: Sequence[Node], family: int) -> set[tuple[int, int]]:
    """The subnets of the nodes' cluster addresses."""
    return {
        each.subnet[0]
        for node in nodes
        for each in node.routing.addresses
        if (each.family, each.value) == (family, node.address.get(family))
    }


def _registered(cluster: snapshot.ClusterState | None) -> _Registered:
    found: _Registered = {}
    for each in (o for o in cluster.objects if o.get("kind") == "Node") if cluster else ():
        own = _parsed(*internal_addresses(Object(each)))
        found.update(dict.fromkeys(own.items(), own))
    return found


def _read_node(
    name: str, observed: snapshot.Node, rulesets: Rulesets, registered: _Registered
) -> Node:
    node = Node(name, frozenset(observed.groups), address=_stated_address(name, observed.variables))
    if "firewall" not in observed.facts:
        missing = () if observed.error else ("the snapshot was taken without the firewall area",)
        return replace(node, problems=missing)
    facts = storage.typed(observed.facts["firewall"], Facts, f"What {name} reported")
    try:
        routing = Routing.read(facts.addresses, facts.routes4, facts.routes6, facts.links)
        if not routing.has_bridge_for_cluster:
            # A table of the family `bridge` sees only what crosses a bridge.
            facts = replace(facts, nftables=[t for t in facts.nftables if not _is_for_bridges(t)])
        changes, probes = tuple(observed.changes), observed.probes
        node = replace(node, facts=facts, routing=routing, changes=changes, probes=probes)
        address = node.address or _address_in_use(node, registered)
        node = replace(node, address=address or _default_address(node, observed.variables))
        ruleset, counts, is_digested = rulesets.of(facts)
    except (InputError, ValueError) as error:
        return replace(node, problems=(str(error),))
    if facts.problems:
        return replace(node, problems=tuple(facts.problems))
    if not node.address:
        return replace(node, problems=("the node has no address, so set kuberemedy_node_address",))
    return replace(node, ruleset=ruleset, counters=counts, is_digested=is_digested)


def _is_for_bridges(listing: str) -> bool:
    return bool(_BRIDGE_TABLE.search(listing, 0, 300))


def _parsed(*texts: object) -> dict[int, int]:
    found: dict[int, int] = {}
    for written in (part for each in texts for part in str(each).split(",")):
        with suppress(ValueError):
            family, ((value, last),) = fields.network(written.strip())
            if value == last and ranges.contains(fields.ORDINARY_ADDRESSES[family], value):
                found.setdefault(family, value)
    return found


def _stated_address(name: str, variables: dict[str, Any]) -> dict[int, int]:
    stated = variables.get("kuberemedy_node_address")
    if not stated:
        return _parsed(variables.get("ip"), variables.get("ip6"))
    if found := _parsed(*stated) if isinstance(stated, list) else _parsed(stated):
        return found
    raise InputError(f"kuberemedy_node_address of {name} is not an address: {stated!r}.")


def _address_in_use(node: Node, registered: _Registered) -> dict[int, int]:
    """From the Node object, the settings, or the overlay. Empty if none of them shows it."""
    routing = node.routing
    for each in routing.addresses if registered else ():
        found = registered.get((each.family, each.value))
        if found and routing.holds(each.value, each.family):
            return found
    if flagged := _parsed(node.flag("node-ip", "kubelet", *K3S)):
        return flagged
    if value := routing.address_on(node.flag("flannel-iface", *K3S), 4):
        return {4: value}
    if "kubelet" in node.facts.processes:
        return {}  # Its flags are not hidden, so it takes the default whatever the overlay does.
    bound = [t.local for name, t in sorted(routing.tunnels.items()) if _OVERLAY_DEVICES.match(name)]
    return dict(sorted((f, a) for f, a in _parsed(*bound).items() if routing.holds(a, f)))


def _default_address(node: Node, variables: dict[str, Any]) -> dict[int, int]:
    """Chooses as a kubelet without --node-ip does: the address of the default route."""
    for family in (4, 6):
        if value := node.routing.default_address(family):
            return {family: value}
    ssh = _parsed(variables.get("ansible_host", node.name))
    for family in (4, 6):
        own = [
            each.value
            for each in node.routing.addresses
            if each.family == family and each.is_global and not _VIRTUAL_DEVICES.match(each.device)
        ]
        if value := next((a for a in own if a == ssh.get(family)), next(iter(own), None)):
            return {family: value}
    return {}
