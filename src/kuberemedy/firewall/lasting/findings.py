"""Flows that pass now, and will not after the next boot or reload."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kuberemedy.errors import InputError
from kuberemedy.findings import Finding
from kuberemedy.firewall import findings
from kuberemedy.firewall.cluster.checks import Check, check
from kuberemedy.firewall.cluster.nodes import Node
from kuberemedy.firewall.firewalld import layout, stored_rules
from kuberemedy.firewall.firewalld.config import Configuration
from kuberemedy.firewall.lasting import graft, saving, stores
from kuberemedy.firewall.model.ruleset import Ruleset, Table

NOT_LASTING = "firewall.not-lasting"
_FIREWALLDS = "firewalld's permanent configuration"


def at_next_boot(node: Node, checks: Sequence[Check]) -> Iterator[Finding]:
    assert node.ruleset is not None
    passing = [each for each in checks if each.flow.severity == "error" and not each.blockages]
    found: list[Finding] = []
    for store in saving.stores_in_use(node):
        path = store.files.path
        try:
            boot = stores.loaded(store, node.ruleset)[0]
            remedy = f"Save the rule that lets it pass in {path}, above the one that blocks it."
            found += _blocked(
                node, boot, passing, NOT_LASTING, f"a reboot or a reload: {path} blocks it", remedy
            )
        except InputError as error:
            found.append(_unreadable(node, path, str(error)))
    try:
        found += _by_firewalld(node, node.ruleset, passing)
    except (InputError, ValueError) as error:
        found.append(_unreadable(node, _FIREWALLDS, str(error)))
    yield from found
    for change in () if found or _is_saved_somewhere(node) else node.changes:
        if change.ends_at_reboot:
            yield Finding(
                id=NOT_LASTING,
                severity="warning",
                host=node.name,
                subject=change.run,
                summary=f"Run {change.run} mended only the running rules: a reboot ends its fix.",
                evidence=list(change.steps.values()),
                remedy="Make the same change wherever the rules are loaded from at boot.",
            )


def _is_saved_somewhere(node: Node) -> bool:
    return any(store.files.enabled for store in saving.stores_in_use(node))


def _by_firewalld(node: Node, running: Ruleset, passing: Sequence[Check]) -> Iterator[Finding]:
    firewalld = node.facts.firewalld
    if firewalld.state == "running":
        name, when = NOT_LASTING, f"a reload or a reboot: {_FIREWALLDS} blocks it"
        remedy = "Make the change that lets it pass again, with --permanent."
    elif firewalld.state == "stopped" and firewalld.enabled:
        name, when = "firewall.firewalld-will-block", "firewalld starts: it is stopped, but enabled"
        remedy = "Disable firewalld. Or start it at a quiet time, and run `kuberemedy fix` at once."
    else:
        return
    stored = _with_bindings_that_return(node)
    others = replace(running, tables=tuple(t for t in running.tables if t.manager != "firewalld"))
    pairs: list[tuple[Table | None, Table]] = []
    for family in {each.flow.family for each in passing}:
        table = stored_rules.filter_table(stored, family, _FIREWALLDS)
        is_shared = stored.backend == "iptables"
        pairs.append(graft.onto(others, table) if is_shared else (None, table))
    if stored.backend != "iptables":
        # A reload to the other backend takes the old one's rules away.
        others = replace(
            others, tables=tuple(t for t in others.tables if not layout.is_firewallds(t))
        )
    yield from _blocked(node, graft.exchanged(others, pairs), passing, name, when, remedy)


def _with_bindings_that_return(node: Node) -> Configuration:
    """NetworkManager keeps an interface's zone itself, and tells firewalld again."""
    running, stored = node.facts.firewalld.runtime, node.facts.firewalld.permanent
    if running is None or "NetworkManager" not in node.facts.processes:
        return stored
    zones = {
        name: replace(zone, interfaces=running.zones.get(name, zone).interfaces)
        for name, zone in stored.zones.items()
    }
    return replace(stored, zones=zones)


def _blocked(
    node: Node, boot: Ruleset, passing: Sequence[Check], name: str, when: str, remedy: str
) -> Iterator[Finding]:
    for flow, legs in ((each.flow, each.legs) for each in passing):
        if places := dict.fromkeys(each.place for each in check(boot, legs).blockages):
            yield Finding(
                id=name,
                severity="warning",
                host=node.name,
                subject=flow.subject,
                summary=f"{flow.name} ({flow.service}) passes now, and will not after {when}.",
                evidence=[
                    findings.cite(node, place, f"from {place.table.source}") for place in places
                ],
                remedy=remedy,
            )


def _unreadable(node: Node, source: str, problem: str) -> Finding:
    return Finding(
        id="firewall.saved-rules-unreadable",
        severity="warning",
        host=node.name,
        subject=source,
        summary=f"It is not known whether {source} loads at boot, or what it lets through.",
        evidence=[problem],
        remedy="Try it with its own tool, in test mode.",
        unchecked=True,
    )
