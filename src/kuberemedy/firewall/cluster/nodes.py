"""A node, as the snapshot shows it."""

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any

from kuberemedy import inventory, snapshot, storage
from kuberemedy.errors import InputError
from kuberemedy.firewall.cluster import counters, pod_chains
from kuberemedy.firewall.cluster.counters import Counters, Listing
from kuberemedy.firewall.cluster.routes import Routing
from kuberemedy.firewall.firewalld.config import Firewalld
from kuberemedy.firewall.model import fields, ranges
from kuberemedy.firewall.model.ruleset import Rule, Ruleset
from kuberemedy.firewall.readers import combine, read_dump
from kuberemedy.firewall.readers.rules import doubting_the_unreadable
from kuberemedy.firewall.readers.tables import Heading

# These hold addresses that are not the node's own, in the sense that the kubelet means.
_VIRTUAL_DEVICES = re.compile(r"lo$|docker|cni|cali|cilium|flannel|tunl|vxlan|kube-|nodelocal|br-")
# More packets than any rule has counted.
_FIRST_SLOT = 10**19


@dataclass(frozen=True)
class RawDump:
    family: int
    backend: str
    program: str
    text: str


@dataclass(frozen=True)
class SavedFiles:
    """What one service loads at boot."""

    service: str
    # 0 for both.
    family: int
    enabled: bool
    # The main one of the files.
    path: str
    texts: dict[str, str]
    # What its own tool says against it.
    failure: str = ""


@dataclass(frozen=True)
class Facts:
    """What module_utils/firewall_facts.py reports. Old snapshots may lack any of it."""

    dumps: list[RawDump] = field(default_factory=list)
    ipsets: str = ""
    # Each is nft's listing of one table, as JSON or as text.
    nftables: list[str] = field(default_factory=list)
    # What is loaded and could not be listed. Unlike with a problem, the rest is still judged.
    gaps: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    addresses: str = ""
    links: str = ""
    routes4: str = ""
    routes6: str = ""
    flannel_networks: list[str] = field(default_factory=list)
    listening: list[int] = field(default_factory=list)
    processes: dict[str, dict[str, str]] = field(default_factory=dict)
    pods: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    saved: list[SavedFiles] = field(default_factory=list)
    firewalld: Firewalld = field(default_factory=Firewalld)


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    groups: frozenset[str] = frozenset()
    # None if it could not be read. Nodes with the same rules share one, and keep their own counts.
    ruleset: Ruleset | None = None
    counters: Counters = field(default_factory=Counters)
    problems: tuple[str, ...] = ()
    facts: Facts = field(default_factory=Facts)
    routing: Routing = field(default_factory=lambda: Routing((), {4: [], 6: []}, {}))
    # The address that the cluster knows it by, in each family that the cluster uses.
    address: dict[int, int] = field(default_factory=dict)
    is_pasted: bool = False
    changes: tuple[snapshot.NodeChange, ...] = ()
    # Whether the ruleset has a digest in place of Calico's chains for its pods.
    is_digested: bool = False

    def in_full(self) -> "Node":
        """With every rule as the node listed it. It is read anew each time."""
        if not self.is_digested:
            return self
        return replace(self, ruleset=ruleset_of(self.facts), counters=Counters(), is_digested=False)

    @cached_property
    def roles(self) -> set[str]:
        return inventory.roles(self.groups)

    def flag(self, name: str, *programs: str) -> str | None:
        flags = (self.facts.processes.get(program, {}) for program in programs)
        return next((each[name] for each in flags if name in each), None)

    def program(self, family: int, backend: str | None) -> str | None:
        dumps = (d for d in self.facts.dumps if (d.family, d.backend) == (family, backend))
        return next((dump.program for dump in dumps), None)


class _Rulesets:
    """Reads the same rules once, however many nodes list them."""

    def __init__(self) -> None:
        self._read: dict[Hashable, Ruleset] = {}
        self._editable: dict[Hashable, set[str]] = {}
        self._slots: dict[Ruleset, dict[Rule, int] | None] = {}

    def of(self, facts: Facts) -> tuple[Ruleset, Counters, bool]:
        """The last tells whether the ruleset is digested."""
        if digested := _digested(facts):
            # An error is told of the node's own text.
            with suppress(InputError, ValueError):
                return *self._shared(digested), True
        return *self._shared(facts), False

    def _shared(self, facts: Facts) -> tuple[Ruleset, Counters]:
        listings = [Listing.of_iptables(dump.text) for dump in facts.dumps]
        listings += map(Listing.of_nft, facts.nftables)
        texts = [dump.text for dump in facts.dumps]
        texts += (text for each in facts.saved for text in each.texts.values())
        key: Hashable = (
            *listings,
            *((dump.family, dump.backend, dump.program) for dump in facts.dumps),
            counters.members(facts.ipsets, with_own_addresses=any("this-host" in t for t in texts)),
            *facts.gaps,
            *_firewallds_gaps(facts.firewalld),
        )
        ruleset = self._read.get((key, self._handles(key, facts, listings)))
        if ruleset is None:
            ruleset = ruleset_of(facts)
            own = (t.name for t in ruleset.tables if t.takes_native_rules and not t.manager)
            self._editable[key] = set(own)
            self._read[key, self._handles(key, facts, listings)] = ruleset
            return ruleset, Counters()
        if ruleset not in self._slots:
            self._slots[ruleset] = _slots(ruleset, facts, listings)
        if (slots := self._slots[ruleset]) is None:
            return ruleset_of(facts), Counters()
        return ruleset, Counters(slots, " ".join(n for each in listings for n in each.counts))

    def _handles(self, key: Hashable, facts: Facts, listings: list[Listing]) -> Hashable:
        """A native rule is edited by its handle, which another node's kernel may not share."""
        names = self._editable.get(key, ())
        pairs = zip(facts.nftables, listings[len(facts.dumps) :], strict=True)
        return tuple(tuple(each.handles) for text, each in pairs if any(n in text for n in names))


def _digested(facts: Facts) -> Facts | None:
    """None if it has no pods' chains, or if another rule, running or saved, may name a pod."""
    dumps = [replace(dump, text=pod_chains.digested(dump.text)) for dump in facts.dumps]
    if dumps == facts.dumps:
        return None
    families = [dump.family for dump in dumps if dump.backend == "nft" and dump not in facts.dumps]
    listings = [pod_chains.left_out_of(text, families) for text in facts.nftables]
    others = [dump.text for dump in dumps if dump in facts.dumps]
    others += (*listings, facts.ipsets, repr(facts.firewalld))
    others += (text for each in facts.saved for text in each.texts.values())
    if pod_chains.names_a_pod(others):
        return None
    return replace(facts, dumps=dumps, nftables=listings)


def _slots(ruleset: Ruleset, facts: Facts, listings: list[Listing]) -> dict[Rule, int] | None:
    """Which count is each rule's. None if what looked like a counter is part of a comment."""
    numbers = count(_FIRST_SLOT)
    texts = [each.counting(numbers) for each in listings]
    dumps = [replace(dump, text=text) for dump, text in zip(facts.dumps, texts, strict=False)]
    try:
        numbered = ruleset_of(replace(facts, dumps=dumps, nftables=texts[len(dumps) :]))
    except (InputError, ValueError):
        return None
    real, twins = ([r for c in each.chains() for r in c.rules] for each in (ruleset, numbered))
    if [rule.text for rule in real] != [rule.text for rule in twins]:
        return None
    return {
        rule: int(twin.packets) - _FIRST_SLOT
        for rule, twin in zip(real, twins, strict=True)
        if twin.packets and twin.packets != rule.packets
    }


def read_nodes(observed: dict[str, snapshot.Node]) -> list[Node]:
    rulesets = _Rulesets()
    nodes = [_read_node(name, node, rulesets) for name, node in observed.items()]
    known = {family: ranges.merge(subnets(nodes, family)) for family in (4, 6)}
    for index, node in enumerate(nodes):
        if not node.address:
            # An unread node's SSH address is its cluster address only if it lies among the others'.
            ssh = _literal(observed[node.name].variables.get("ansible_host", node.name))
            if any(ranges.contains(known[family], value) for family, value in ssh.items()):
                nodes[index] = replace(node, address=ssh)
    return nodes


def subnets(nodes: Sequence[Node], family: int) -> set[tuple[int, int]]:
    """Those that the nodes' cluster addresses are on."""
    return {
        each.subnet[0]
        for node in nodes
        for each in node.routing.addresses
        if (each.family, each.value) == (family, node.address.get(family))
    }


def _read_node(name: str, observed: snapshot.Node, rulesets: _Rulesets) -> Node:
    node = Node(name, frozenset(observed.groups), address=_stated_address(name, observed.variables))
    if "firewall" not in observed.facts:
        missing = () if observed.error else ("the snapshot was taken without the firewall area",)
        return replace(node, problems=missing)
    facts = storage.typed(observed.facts["firewall"], Facts, f"What {name} reported")
    try:
        routing = Routing.read(facts.addresses, facts.routes4, facts.routes6, facts.links)
        node = replace(node, facts=facts, routing=routing, changes=tuple(observed.changes))
        node = replace(node, address=node.address or _real_address(node, observed.variables))
        ruleset, counts, is_digested = rulesets.of(facts)
    except (InputError, ValueError) as error:
        return replace(node, problems=(str(error),))
    if facts.problems:
        return replace(node, problems=tuple(facts.problems))
    if not node.address:
        return replace(node, problems=("it has no address; set kuberemedy_node_address",))
    return replace(node, ruleset=ruleset, counters=counts, is_digested=is_digested)


def ruleset_of(facts: Facts) -> Ruleset:
    dumps = [
        read_dump(dump.text, f"{dump.program}-save", Heading(None, dump.family, dump.backend))
        for dump in facts.dumps
    ]
    for dump in dumps:
        dump.legacy_families.clear()  # The node was asked for those itself.
    dumps += [read_dump(text, "nft list ruleset") for text in facts.nftables]
    for dump in dumps:
        dump.tables = [doubting_the_unreadable(table) for table in dump.tables]
    ruleset = combine([*dumps, read_dump(facts.ipsets, "ipset save")])
    return replace(ruleset, gaps=(*ruleset.gaps, *facts.gaps, *_firewallds_gaps(facts.firewalld)))


def _firewallds_gaps(firewalld: Firewalld) -> list[str]:
    """In these states, what it enforces is not what it is told, and no change to it is safe."""
    if firewalld.state in ("failed", "silent"):
        return [f"{firewalld.detail.rstrip('.')}. Its log tells why: journalctl -u firewalld."]
    return ["firewalld is in panic mode. `firewall-cmd --panic-off` ends it."] * firewalld.panic


def _literal(*texts: object) -> dict[int, int]:
    found: dict[int, int] = {}
    for text in (part for each in texts for part in str(each).split(",")):
        with suppress(ValueError):
            family, ((value, last),) = fields.network(text.strip())
            if value == last and ranges.contains(fields.ORDINARY_ADDRESSES[family], value):
                found.setdefault(family, value)
    return found


def _stated_address(name: str, variables: dict[str, Any]) -> dict[int, int]:
    stated = variables.get("kuberemedy_node_address")
    if not stated:
        return _literal(variables.get("ip"), variables.get("ip6"))
    if found := _literal(*stated) if isinstance(stated, list) else _literal(stated):
        return found
    raise InputError(f"kuberemedy_node_address of {name} is not an address: {stated!r}.")


def _real_address(node: Node, variables: dict[str, Any]) -> dict[int, int]:
    """As the kubelet chooses: its flag, or else the address on the default route."""
    if flagged := _literal(node.flag("node-ip", "kubelet", "k3s", "k3s-server", "k3s-agent")):
        return flagged
    for family in (4, 6):
        if value := node.routing.default_address(family):
            return {family: value}
    ssh = _literal(variables.get("ansible_host", node.name))
    for family in (4, 6):
        own = [
            each.value
            for each in node.routing.addresses
            if each.family == family and each.is_global and not _VIRTUAL_DEVICES.match(each.device)
        ]
        if value := next((a for a in own if a == ssh.get(family)), next(iter(own), None)):
            return {family: value}
    return {}
