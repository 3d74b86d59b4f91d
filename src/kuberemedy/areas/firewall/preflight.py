"""Which of the cluster's flows a new firewall would block, and what to add to it first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kuberemedy.areas.firewall.checks.evidence import cite, on_node
from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.cluster import detection, pod_addresses, required, segments
from kuberemedy.areas.firewall.model.cluster.checks import Check, check
from kuberemedy.areas.firewall.model.cluster.equivalence import Equivalence
from kuberemedy.areas.firewall.model.cluster.facts import SavedFiles
from kuberemedy.areas.firewall.model.cluster.fleet import Fleet
from kuberemedy.areas.firewall.model.cluster.flows import NEIGHBOURS, Flow, with_kubelet
from kuberemedy.areas.firewall.model.cluster.network import Network
from kuberemedy.areas.firewall.model.cluster.nodes import Node, read_nodes
from kuberemedy.areas.firewall.model.cluster.segments import Segment
from kuberemedy.areas.firewall.model.persistence import firewalld_boot, managed_rules, saved_files
from kuberemedy.areas.firewall.model.persistence.managed_rules import Replacement
from kuberemedy.areas.firewall.model.readers import combine, looks_like_dump, read_dumps
from kuberemedy.areas.firewall.model.ruleset import Ruleset
from kuberemedy.areas.firewall.repair import preflight_rules
from kuberemedy.areas.firewall.repair.need import Addresses
from kuberemedy.areas.firewall.settings import Settings
from kuberemedy.core import grouping, storage
from kuberemedy.core.area import Examination
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Finding, Outcome
from kuberemedy.core.snapshot import Document, Snapshot
from kuberemedy.core.wording import listed

_NOT_JUDGED = "preflight.not-judged"
_OUTWARD = "pods-to-outside"
# Each stands for any public address. No packet is sent to it.
_PUBLIC = pod_addresses.by_family(["1.2.3.4", "2a00::1"])
_ON_REQUEST = {
    "nodeports": "kuberemedy_open_nodeports_to=NETWORK",
    "pods-to-kubelet": "kuberemedy_open_kubelet_to_pods=true",
}
_MAY_FLUSH = (
    "The rules of kube-proxy and the network plugin come back if the new firewall flushes them."
    " Until then, Services may fail and NetworkPolicy is not enforced. So take one node at a time."
)
_TO_UFW = re.compile(r"-j ufw6?-")


@dataclass(frozen=True)
class _Change:
    """Either a service is turned on with the node's own settings, or these files are loaded."""

    service: str | None
    files: Sequence[Document]
    snapshot: Snapshot

    def __str__(self) -> str:
        return self.service or ", ".join(each.name for each in self.files)

    def applied(self, node: Node, running: Ruleset) -> Ruleset:
        """Raises InputError if the node's settings do not say."""
        if self.service == "firewalld":
            firewalld = node.facts.firewalld
            if firewalld.state == "absent":
                raise InputError("it is not installed there. Install it, and do not start it")
            if firewalld.problems:
                raise InputError(firewalld.problems[0])
            return firewalld_boot.loaded(firewalld_boot.stored_on(node), running, (4, 6))
        if self.service == "ufw":
            return managed_rules.replaced(running, list(self._of_ufw(node, running)))
        return self._of_files(running)

    def _of_ufw(self, node: Node, running: Ruleset) -> Iterator[Replacement]:
        seen = self.snapshot.nodes[node.name].facts.get("preflight")
        if seen is None:
            raise InputError("a snapshot does not hold its files. Run with -i INVENTORY")
        if not seen["ufw"]:
            raise InputError("it is not installed there. Install it, and do not enable it")
        for files in storage.typed(seen["ufw"], list[SavedFiles], "ufw's files"):
            for old, new in saved_files.loaded(files, running)[1]:
                # ufw flushes nothing: its jumps go below the rules that are there.
                for chain in old.base_chains if old else ():
                    kept = [rule for rule in chain.rules if not _TO_UFW.search(rule.text)]
                    own = managed_rules.unmanaged(new.chains[chain.name].rules)
                    new = new.with_rules(chain.name, (*kept, *own))
                yield old, new

    @cached_property
    def ruleset(self) -> Ruleset:
        advice = "Give the file that iptables-restore or nft -f will load."
        for each in self.files:
            if not looks_like_dump(each.text):
                raise InputError(f"{each.name} is not a ruleset. {advice}")
        new = combine(read_dumps((each.name, each.text) for each in self.files))
        if self.files and (new.gaps or not new.tables):
            raise InputError(f"{self} is not a whole ruleset. {advice} {' '.join(new.gaps[:1])}")
        return new

    def _of_files(self, running: Ruleset) -> Ruleset:
        native = {table.nft_name: table for table in running.tables if table.is_native}
        pairs = [
            (native.get(table.nft_name), table)
            if table.nft_family
            else managed_rules.replacement(running, replace(table, family=table.families[0]))
            for table in self.ruleset.tables
        ]
        ipsets = {**running.ipsets, **self.ruleset.ipsets}
        return replace(managed_rules.replaced(running, pairs), ipsets=ipsets)


def examine(snapshot: Snapshot, service: str | None, files: Sequence[Document]) -> Examination:
    result, change = Examination(), _Change(service, files, snapshot)
    _ = change.ruleset  # A bad file is refused, and not reported once for each node.
    settings = Settings.read(snapshot.variables)
    nodes, network = detection.of_fleet(read_nodes(snapshot.nodes, snapshot.cluster), settings)
    needed = [*required.of(nodes, network, settings), *_outward(nodes, network)]
    addresses = Addresses.of(nodes, network, settings)
    classes = Equivalence(nodes, network, needed, settings).classes()
    fleet = Fleet(classes, network, needed)
    checked: list[str] = []
    with_login: list[str] = []
    for shared in (each for each in nodes if each.ruleset and snapshot.nodes[each.name].selected):
        node = shared.in_full()
        assert node.ruleset is not None
        try:
            later = replace(node, ruleset=change.applied(node, node.ruleset))
        except (InputError, ValueError) as why:
            summary = f"What {change} would block is not known: {str(why).rstrip('.')}."
            result.findings.append(
                Finding.not_checked(_NOT_JUDGED, node.name, str(change), summary)
            )
            continue
        login = _login(node)
        found = _of_node(node, later, [*fleet.segments(shared), *login], change, addresses)
        result.findings += (on_node(later, each) for each in found)
        checked.append(node.name)
        with_login += [node.name] if login else []
    if checked and service != "ufw":
        result.assumptions.append(_MAY_FLUSH)
    for what, names in (("The cluster's flows", checked), ("Your SSH login", with_login)):
        result.checked += [f"{what} through {change}, on {grouping.hosts(names)}."] if names else []
    if unseen := [name for name in checked if name not in with_login]:
        reason = "no login from another machine was seen"
        name = f"your SSH login to {grouping.hosts(unseen)}"
        result.account.append(Outcome("part", name, "not-checked", reason))
    return result


def _outward(nodes: Sequence[Node], network: Network) -> Iterator[Flow]:
    """A diagnosis takes this block as deliberate. Before a change, it is a loss to warn of."""
    problem = "Pods cannot reach anything outside the cluster, such as the DNS servers of CoreDNS"
    for family in network.pods:
        senders = [node for node in with_kubelet(nodes) if family in node.address]
        flow = Flow(_OUTWARD, fields.TCP, ranges.of(443), senders, (), "pod-to-node", family)
        yield replace(flow, severity="warning", problem=problem, shared=_PUBLIC[family])


def _login(node: Node) -> list[Segment]:
    """A new firewall may also lock out whoever turns it on."""
    if not (node.facts.ssh_client and node.facts.ssh_server):
        return []
    address, port = node.facts.ssh_server
    # A link-local address ends with its device.
    client, server = (each.partition("%")[0] for each in (node.facts.ssh_client, address))
    family, sources = fields.network(client)
    own = fields.address(server)
    problem = f"You cannot log in from {client}. Allow your other addresses too"
    flow = Flow("ssh-login", fields.TCP, fields.ports(port), (), [node], family=family)
    flow = replace(flow, problem=problem, named_groups=("named", "named"))
    found = segments.from_outside(flow, node, sources, own)
    if found and family == 6:
        flow = Flow(NEIGHBOURS, fields.ICMPV6, (), (), [node], family=6)
        peer = next(segments.routed(node, found[0].host, sources))
        found += segments.neighbours(flow, found[0].host, ranges.of(own), peer)
    return found


def _of_node(
    node: Node, later: Node, every: Sequence[Segment], change: _Change, known: Addresses
) -> Iterator[Finding]:
    assert node.ruleset is not None
    assert later.ruleset is not None
    pairs = [
        (check(node.ruleset, same), check(later.ruleset, same))
        for same in grouping.by(every, lambda each: each.flow)
    ]
    # The diagnosis names what is blocked already.
    working = [after for now, after in pairs if not now.blockages]
    news = [each for each in working if each.blockages]
    if change.service == "firewalld":
        rules = preflight_rules.for_firewalld(node, news, working, known)
    else:
        rules = preflight_rules.for_files(later, news, [after for _, after in pairs], known)
    # A rule may need the zone that an earlier one makes.
    for each in sorted(news, key=lambda one: [*rules, one.flow].index(one.flow)):
        remedy = "\n".join(rules.get(each.flow, [])) or _if_needed(each.flow, change, known)
        yield _blocked(later, each, change, remedy)
    for now, after in pairs:
        is_open = after.uncertainties and not (after.blockages or now.uncertainties)
        if is_open and after.flow.severity == "error":
            flow, doubts = after.flow, after.uncertainties[0].doubts
            summary = f"{change} may block {flow.name} ({flow.service})."
            finding = Finding.not_checked(_NOT_JUDGED, node.name, flow.subject, summary)
            yield replace(
                finding, evidence=[cite(later, d.place, str(d.reason)) for d in doubts[:3]]
            )


def _if_needed(flow: Flow, change: _Change, known: Addresses) -> str:
    """For an optional flow, which gets no rules unasked."""
    if flow.name in _ON_REQUEST:
        return f"If you need it, run again with -e {_ON_REQUEST[flow.name]} to get the rules."
    if flow.name != _OUTWARD:
        return "If you need this flow, allow it first."
    pods = fields.cidrs(known.pods[flow.family], flow.family)
    if change.service == "ufw":
        return "\n".join(["If they need it, run:", *(f"ufw route allow from {n}" for n in pods)])
    return f"If they need it, accept forwarded packets from {listed(pods, 8)}, and their replies."


def _blocked(node: Node, checked: Check, change: _Change, remedy: str) -> Finding:
    flow = checked.flow
    # The rules that stand for firewalld's configuration are our own, and would only confuse.
    places = (
        () if change.service == "firewalld" else dict.fromkeys(b.place for b in checked.blockages)
    )
    return Finding(
        id="preflight.flow-blocked",
        severity="error" if flow.severity == "error" else "warning",
        host=node.name,
        subject=flow.subject,
        summary=f"{change} will block {flow.name} ({flow.service}).",
        evidence=[f"Then: {flow.summary}", *(cite(node, place) for place in places)],
        remedy=remedy,
    )
