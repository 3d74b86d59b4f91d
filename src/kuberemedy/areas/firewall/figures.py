"""For a report: which flows pass between which nodes, and where a blocked packet goes."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from kuberemedy.areas.firewall.model import describe, ranges
from kuberemedy.areas.firewall.model.cluster import (
    detection,
    digests,
    network,
    pasted,
    pasted_hosts,
    required,
)
from kuberemedy.areas.firewall.model.cluster.checks import Blockage, Check, check_flows, walked
from kuberemedy.areas.firewall.model.cluster.equivalence import Equivalence
from kuberemedy.areas.firewall.model.cluster.fleet import Fleet
from kuberemedy.areas.firewall.model.cluster.flows import Flow
from kuberemedy.areas.firewall.model.cluster.network import Network
from kuberemedy.areas.firewall.model.cluster.nodes import Node, read_nodes
from kuberemedy.areas.firewall.model.cluster.segments import Role, host_of
from kuberemedy.areas.firewall.model.packets import where
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.ruleset import Ruleset
from kuberemedy.areas.firewall.model.trace import RuleRef
from kuberemedy.areas.firewall.settings import Settings
from kuberemedy.core import grouping
from kuberemedy.core.figures import Figures, Grid, Passage, Path
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.wording import count, listed

# A larger cluster is drawn in groups of nodes that have the same results.
_MOST_NODES = 12
_MOST_GROUPS = 30
_MOST_PATHS = 12
_ROLES: tuple[Role, Role] = ("sender", "receiver")

Checks = Mapping[Node, Mapping[Flow, Check]]


@dataclass(frozen=True)
class _Gate:
    """What one end of a flow does to its peers."""

    blocked: Ranges = ()
    in_doubt: Ranges = ()
    peers: Ranges = ()
    is_unread: bool = False

    @classmethod
    def of(cls, check: Check | None, role: Role, node: Node) -> "_Gate":
        is_unread = not node.ruleset or bool(node.ruleset.gaps)
        if check is None:
            return cls(is_unread=is_unread)
        stopped = (b for b in check.blockages if b.segment.role == role)
        doubtful = (u.segment for u in check.uncertainties if u.segment.role == role)
        return cls(
            ranges.union(b.outcome.packets.values(b.segment.peer_field) for b in stopped),
            ranges.union(segment.packets.values(segment.peer_field) for segment in doubtful),
            ranges.union(x.packets.values(x.peer_field) for x in check.segments if x.role == role),
            is_unread,
        )

    def passage(self, peer: Ranges) -> Passage:
        if ranges.intersect(self.blocked, peer):
            return "blocked"
        return "unknown" if self.is_unread or ranges.intersect(self.in_doubt, peer) else "passes"

    def shares(self) -> Iterator[Ranges | None]:
        """The blocked peers and those in doubt. None means all, since each node has other peers."""
        for some in (self.blocked, self.in_doubt):
            yield None if some and some == self.peers else some


def illustrate(snapshot: Snapshot) -> Figures:
    settings = Settings.read(snapshot.variables)
    nodes = read_nodes(snapshot.nodes, snapshot.cluster)
    result = _of_fleet(nodes, settings) if nodes else Figures()
    for node in pasted_hosts.read_nodes(snapshot.documents):
        result |= _of_pasted(node, settings)
    return result


def _of_pasted(node: Node, settings: Settings) -> Figures:
    segments = pasted.PastedNode(node, detection.detect([node], settings), settings).segments()
    checks = check_flows(node.ruleset, segments) if node.ruleset else []

    def passage(check: Check, role: Role) -> Passage:
        gate = _Gate.of(check, role, node)
        return gate.passage(gate.peers) if gate.peers else "none"

    grid = Grid(
        title=node.name,
        caption="Only this node's rules were given, so the other nodes are not known.",
        rows=[_title(check.flow) for check in checks],
        columns=["going out", "coming in"],
        cells=[[passage(check, role) for role in _ROLES] for check in checks],
    )
    paths = _paths([[node]], {node: {each.flow: each for each in checks}}, {node: node.ruleset})
    return Figures(grids=[grid], paths=paths)


def _of_fleet(nodes: list[Node], settings: Settings) -> Figures:
    nodes, found = detection.of_fleet(nodes, settings)
    needed = required.of(nodes, found, settings)
    classes = [[node] for node in nodes]
    if len(nodes) > _MOST_NODES:
        classes = Equivalence(nodes, found, needed, settings).classes()
    fleet = Fleet(classes, found, needed)
    checks: dict[Node, dict[Flow, Check]] = {}
    rules: dict[Node, Ruleset | None] = {}

    def paired() -> list[_Pairing]:
        for node in {n for group in classes for n in (group[0], group[-1])} - checks.keys():
            rules[node] = ruleset = node.in_full().ruleset
            own = check_flows(ruleset, fleet.segments(node)) if ruleset else []
            checks[node] = {each.flow: each for each in own}
        return [_Pairing(flow, checks, found) for flow in needed]

    # Another node's rules may still tell apart the nodes of one class.
    pairings = paired()
    classes = [
        part
        for group in classes
        for part in grouping.by(group, lambda n: tuple(each.hits(n) for each in pairings))
    ]
    pairings = paired()
    groups = classes if len(nodes) <= _MOST_NODES else _groups(classes, pairings)
    notes = [
        f"{_name(group)}: {listed((node.name for node in group), 40)}."
        for group in groups[:_MOST_GROUPS]
        if len(group) > 1
    ]
    if left_out := sum(map(len, groups[_MOST_GROUPS:])):
        notes.append(f"The figures leave out {count(left_out, 'more node')}. The findings do not.")
    grids = [each.grid(groups[:_MOST_GROUPS]) for each in pairings]
    paths = _paths(classes, checks, rules)
    return Figures(grids=[grid for grid in grids if grid.cells], paths=paths, notes=notes)


class _Pairing:
    """One flow, between any two of the nodes that have an entry in `checks`."""

    def __init__(self, flow: Flow, checks: Checks, found: Network) -> None:
        self._flow, self._network = flow, found
        self._ends = dict(zip(_ROLES, (set(flow.senders), set(flow.receivers)), strict=True))
        self._gates = {
            role: {n: _Gate.of(checks[n].get(flow), role, n) for n in ends if n in checks}
            for role, ends in self._ends.items()
        }
        every = (gate for gates in self._gates.values() for gate in gates.values())
        self._singled_out = list({some for gate in every for some in gate.shares() if some})

    def results(self, node: Node) -> Hashable:
        """A key that is equal exactly for nodes with the same results."""
        gates = [self._gates[role].get(node) for role in _ROLES]
        return *(gate and (*gate.shares(), gate.is_unread) for gate in gates), self.hits(node)

    def hits(self, node: Node) -> Hashable:
        """For each set of addresses that some node treats specially, whether this node is in it."""
        roles = [role for role in _ROLES if self._singled_out and node in self._ends[role]]
        own = [self._addresses(node, role) for role in roles]
        return tuple(
            bool(ranges.intersect(each, some)) for some in self._singled_out for each in own
        )

    def has_fault(self, node: Node) -> bool:
        gates = (gates[node] for gates in self._gates.values() if node in gates)
        return self._flow.severity == "error" and any(g.blocked or g.is_unread for g in gates)

    def grid(self, groups: Sequence[Sequence[Node]]) -> Grid:
        senders, receivers = ([g for g in groups if g[0] in self._gates[r]] for r in _ROLES)
        rows = [_name(group) for group in senders]
        # From one group's first node to the other's last, so that no node meets itself.
        cells = [[self._passage(a[0], b[-1]) for b in receivers] for a in senders]
        if self._flow.outside or self._flow.kind == "nodeport":
            gates = (self._gates["receiver"][group[0]] for group in receivers)
            rows.append("outside")
            cells.append([self._from_outside(gate) for gate in gates])
        is_empty = all(cell == "none" for row in cells for cell in row)
        return Grid(
            title=_title(self._flow),
            caption="" if self._flow.severity == "error" else "This flow is not required.",
            rows=rows,
            columns=[_name(group) for group in receivers],
            cells=[] if is_empty else cells,
        )

    def _from_outside(self, gate: _Gate) -> Passage:
        is_known = gate.peers or gate.is_unread
        return gate.passage(self._flow.outside or gate.peers) if is_known else "none"

    def _passage(self, sender: Node, receiver: Node) -> Passage:
        flow = self._flow
        if flow.is_with_others if sender is receiver else flow.stays_on_the_node:
            return "none"
        both = (
            self._gates["sender"][sender].passage(self._addresses(receiver, "receiver")),
            self._gates["receiver"][receiver].passage(self._addresses(sender, "sender")),
        )
        return "blocked" if "blocked" in both else "unknown" if "unknown" in both else "passes"

    def _addresses(self, node: Node, role: Role) -> Ranges:
        family = self._flow.family
        if self._flow.is_from_pods if role == "sender" else self._flow.is_to_pods:
            return network.local_pods(node, self._network, family)
        shared = self._flow.shared if role == "receiver" else ()
        return ranges.union([host_of(node, family).local_sources, shared])


def _groups(classes: Sequence[Sequence[Node]], pairings: Sequence[_Pairing]) -> list[list[Node]]:
    """Joins the classes that have the same results. Groups with a fault come first."""
    same = grouping.by(classes, lambda group: tuple(each.results(group[0]) for each in pairings))
    groups = ([node for group in each for node in group] for each in same)
    return sorted(groups, key=lambda g: not any(p.has_fault(g[0]) for p in pairings))


def _name(group: Sequence[Node]) -> str:
    return f"{group[0].name} and {len(group) - 1} more" if len(group) > 1 else group[0].name


def _title(flow: Flow) -> str:
    return flow.name if flow.protocol is None else f"{flow.name} ({flow.service})"


def _paths(
    classes: Sequence[Sequence[Node]], checks: Checks, rules: Mapping[Node, Ruleset | None]
) -> list[Path]:
    """One for each blocked flow. Nodes with the same path share one figure."""
    found: dict[Hashable, Path] = {}
    for group in classes:
        for check in checks[group[0]].values():
            if check.blockages and check.flow.severity == "error":
                path = _path(group[0], rules[group[0]], check.blockages[0])
                same = found.setdefault((check.flow.subject, *path.hops), path)
                is_unique = group[0].is_digested and digests.differs_by_node(path.hops)
                same.hosts.extend(node.name for node in (group[:1] if is_unique else group))
    return list(found.values())[:_MOST_PATHS]


def _path(node: Node, ruleset: Ruleset | None, blockage: Blockage) -> Path:
    assert ruleset is not None
    segment, packets = blockage.segment, blockage.outcome.packets
    peer = ranges.of(packets.values(segment.peer_field)[0][0])
    walk = walked(ruleset, segment, packets & where(segment.peer_field, peer))
    before = takewhile(lambda place: place != blockage.place, dict.fromkeys(walk.path))
    what = {"first": "A packet", "reply": "A reply", "later": "A later packet"}[segment.stage]
    way = "from" if segment.peer_field.name == "source" else "to"
    end = "" if node.is_pasted else f" {way} {describe.addresses(peer, segment.flow.family)}"
    refs = map(RuleRef.of, [*before, blockage.place])
    return Path(
        title=f"{what} of {_title(segment.flow)}{end}",
        hosts=[],
        hops=[(f"{ref.table} {ref.chain} {ref.position or ''}".strip(), ref.rule) for ref in refs],
        verdict=blockage.outcome.verdict,
    )
