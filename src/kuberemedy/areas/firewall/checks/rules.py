"""Findings on a node's rules themselves: unreadable or unreachable."""

from collections.abc import Iterator, Sequence

from kuberemedy.areas.firewall.checks.evidence import cite, finding, rule_text
from kuberemedy.areas.firewall.model.cluster.checks import Check
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.ruleset import Place, UnlistedChains
from kuberemedy.areas.firewall.model.shadow import Shadow, verdict_of
from kuberemedy.core.findings import Finding, Outcome, Severity
from kuberemedy.core.wording import listed, plural

_MOST_CITED = 6
_GIVE_ALL = "Give all the rules, and run again. Rules that were not read may block any flow."


def unreadable(node: Node) -> Iterator[Finding]:
    """What could not be read, and what iptables misreads."""
    gaps = node.ruleset.gaps if node.ruleset else ()
    remedy = "Fix this, and run again. Rules that were not read may block any flow."
    for summary in (*(f"The firewall was not checked: {p}." for p in node.problems), *gaps):
        advice = _GIVE_ALL if isinstance(summary, UnlistedChains) else remedy
        yield finding("firewall.unreadable", node.name, str(summary), advice, severity="unchecked")
    for table in (each for each in node.tables if each.misprints):
        program = "ip6tables" if table.family == 6 else "iptables"
        yield finding(
            "firewall.save-incomplete",
            table.nft_name,
            f"{program}-save shows the {table.name} table wrongly, because it holds native"
            " nftables rules: saving and restoring it will change what it allows.",
            f"Move the native rules to a table of their own, or write them with {program}."
            f" Until then, do not save or restore this table with {program}.",
            table.misprints[:_MOST_CITED],
        )


def no_filter_table(node: Node) -> Finding:
    summary = "The input has no filter table, so the rules that block flows were not checked."
    remedy = "Give the whole output of `iptables-save`, and of `nft list ruleset`."
    return finding("firewall.unreadable", node.name, summary, remedy, severity="unchecked")


def open_role(node: Node, as_worker: Sequence[Check], more: Sequence[Check]) -> Iterator[Finding]:
    """`more` are the checks of the flows that a pasted node needs only in a role that is open."""
    blocked = [each for each in more if each.blockages]
    if not blocked:
        return
    errors = [each for each in as_worker if each.blockages and each.flow.severity == "error"]
    is_etcd = all(each.flow.name.startswith("etcd") for each in blocked)
    role, otherwise = (
        ("runs etcd", "If not") if is_etcd else ("is a control plane", "If it is a worker")
    )
    only = (
        f"only {_flows(errors)} {plural(len(errors), 'is', 'are')}"
        if errors
        else "no needed flow is"
    )
    places = dict.fromkeys(blockage.place for each in blocked for blockage in each.blockages)
    stated = (
        "To leave etcd out, set kuberemedy_skip_flows=etcd-client,etcd-peer"
        if is_etcd
        else "For a worker, set it to worker"
    )
    yield finding(
        "firewall.role-unknown",
        "kuberemedy_node_roles",
        f"If this node {role}, its firewall blocks {_flows(blocked)}. {otherwise}, {only} found"
        " blocked.",
        f"To get the fix, run again with -e kuberemedy_node_roles=control-plane,etcd. {stated}.",
        [cite(node, place) for place in list(places)[:_MOST_CITED]],
    )


def _flows(checks: Sequence[Check]) -> str:
    return listed(f"{each.flow.name} ({each.flow.service})" for each in checks)


def unanalysed(hosts: str, places: Sequence[Place]) -> Iterator[Outcome]:
    """The rules that were too costly to test for whether any packet reaches them."""
    if places := list(dict.fromkeys(places)):
        name = f"whether any packet reaches {listed(places, _MOST_CITED)} on {hosts}"
        yield Outcome("part", name, "not-checked", "the rules above are too many to combine")


def shadowed(node: Node, shadow: Shadow) -> Finding:
    place, verdict = shadow.place, verdict_of(shadow.place)
    rule, earlier = f"{place} ({rule_text(place)})", listed(shadow.by, _MOST_CITED)
    takes = plural(len(shadow.by), "takes", "take")
    evidence = [cite(node, each) for each in (*shadow.by[:_MOST_CITED], place)]
    if not shadow.is_dead:
        summary = f"{rule} is only partly reached: {earlier} {takes} some of its packets first."
        remedy = "If the earlier rule is meant as an exception, do nothing."
        return finding("firewall.rule-shadowed", str(place), summary, remedy, evidence, "info")
    summary = f"{rule} is never reached: {earlier} {takes} every packet first."
    remedy = "If the rule should apply, move it up. If not, delete it. `fix` does not change it."
    severity: Severity = "warning"
    accepting = [by for by in shadow.by if verdict_of(by) == "accept"]
    if verdict == "block" and accepting:
        accepts = plural(len(accepting), "accepts", "accept")
        summary = (
            f"{rule} is never reached: {listed(accepting, _MOST_CITED)} {accepts} packets that it"
            " should block."
        )
    elif verdict and all(verdict_of(by) == verdict for by in shadow.by):
        remedy, severity = "An earlier rule does the same, so you can delete this one.", "info"
    return finding("firewall.rule-dead", str(place), summary, remedy, evidence, severity)
