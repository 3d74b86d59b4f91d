"""Which of the cluster's flows a new firewall would block, and what to add to it first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kuberemedy.areas.firewall.checks.evidence import cite, on_node
from kuberemedy.areas.firewall.model.cluster import detection, required
from kuberemedy.areas.firewall.model.cluster.checks import Check, check
from kuberemedy.areas.firewall.model.cluster.equivalence import Equivalence
from kuberemedy.areas.firewall.model.cluster.facts import SavedFiles
from kuberemedy.areas.firewall.model.cluster.fleet import Fleet
from kuberemedy.areas.firewall.model.cluster.nodes import Node, read_nodes
from kuberemedy.areas.firewall.model.cluster.segments import Segment
from kuberemedy.areas.firewall.model.persistence import firewalld_boot, managed_rules, saved_files
from kuberemedy.areas.firewall.model.persistence.managed_rules import Replacement
from kuberemedy.areas.firewall.model.readers import combine, read_dumps
from kuberemedy.areas.firewall.model.ruleset import Ruleset
from kuberemedy.areas.firewall.repair import preflight_rules
from kuberemedy.areas.firewall.repair.need import Addresses
from kuberemedy.areas.firewall.settings import ExtraFlow, Settings
from kuberemedy.core import grouping, storage
from kuberemedy.core.area import Examination
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Finding
from kuberemedy.core.snapshot import Document, Snapshot

_NOT_JUDGED = "preflight.not-judged"
_SSH, _SSH_PORT = "ssh-login", 22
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
            return firewalld_boot.loaded(firewalld_boot.stored_on(node), running, node.address)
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
        new = combine(read_dumps((each.name, each.text) for each in self.files))
        if self.files and (new.gaps or not new.tables):
            raise InputError(
                f"{self} is not a whole ruleset. Give the file that iptables-restore or nft -f will"
                f" load. {' '.join(new.gaps[:1])}"
            )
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
    nodes = read_nodes(snapshot.nodes, snapshot.cluster)
    settings = _with_ssh(Settings.read(snapshot.variables), nodes)
    nodes = detection.with_second_family(nodes, detection.detect(nodes, settings))
    network = detection.detect(nodes, settings)
    needed, addresses = (
        required.of(nodes, network, settings),
        Addresses.of(nodes, network, settings),
    )
    classes = Equivalence(nodes, network, needed, settings).classes()
    fleet = Fleet(classes, network, needed)
    checked = []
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
        found = _of_node(node, later, fleet.segments(shared), change, addresses)
        result.findings += (on_node(later, each) for each in found)
        checked.append(node.name)
    if checked and service != "ufw":
        result.assumptions.append(_MAY_FLUSH)
    if checked:
        result.checked.append(
            f"The flows and your SSH login through {change}, on {grouping.hosts(checked)}."
        )
    return result


def _with_ssh(settings: Settings, nodes: Sequence[Node]) -> Settings:
    """A new firewall may also lock out whoever turns it on."""
    by_client = grouping.index(
        (node.facts.ssh_client, node.name)
        for node in nodes
        if node.facts.ssh_client and _SSH_PORT in node.facts.listening
    )
    flows = [
        ExtraFlow(
            name=f"{_SSH}-{number}" if number else _SSH,
            ports=_SSH_PORT,
            sources=client,
            destinations=hosts,
        )
        for number, (client, hosts) in enumerate(by_client.items())
    ]
    own = {each.name for each in settings.extra_flows}
    return replace(
        settings, extra_flows=[*settings.extra_flows, *(f for f in flows if f.name not in own)]
    )


def _of_node(
    node: Node, later: Node, segments: Sequence[Segment], change: _Change, known: Addresses
) -> Iterator[Finding]:
    assert node.ruleset is not None
    assert later.ruleset is not None
    pairs = [
        (check(node.ruleset, same), check(later.ruleset, same))
        for same in grouping.by(segments, lambda each: each.flow)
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
        yield _blocked(later, each, change, rules.get(each.flow, []))
    for now, after in pairs:
        is_open = after.uncertainties and not (after.blockages or now.uncertainties)
        if is_open and after.flow.severity == "error":
            flow, doubts = after.flow, after.uncertainties[0].doubts
            summary = f"{change} may block {flow.name} ({flow.service})."
            finding = Finding.not_checked(_NOT_JUDGED, node.name, flow.subject, summary)
            yield replace(
                finding, evidence=[cite(later, d.place, str(d.reason)) for d in doubts[:3]]
            )


def _blocked(node: Node, checked: Check, change: _Change, rules: list[str]) -> Finding:
    flow = checked.flow
    effect = f"Then: {flow.summary}"
    if flow.name.startswith(_SSH):
        effect = (
            f"Then you cannot log in from {node.facts.ssh_client}. Allow your other addresses too."
        )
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
        evidence=[effect, *(cite(node, place) for place in places)],
        remedy="\n".join(rules) or "If you need this flow, allow it first.",
    )
