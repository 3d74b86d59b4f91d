"""The rules to add to a firewall that is not on yet. Each is given only if the flow then passes."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from kuberemedy.areas.firewall.model import blocking, fields
from kuberemedy.areas.firewall.model.cluster.checks import Blockage, Check, check
from kuberemedy.areas.firewall.model.cluster.flows import Flow
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.firewalld.config import Policy, Zone
from kuberemedy.areas.firewall.model.persistence import firewalld_boot
from kuberemedy.areas.firewall.repair import commands, openings, ufw
from kuberemedy.areas.firewall.repair.need import Addresses
from kuberemedy.areas.firewall.repair.patches import Patch
from kuberemedy.areas.firewall.repair.placement import CannotRepairError
from kuberemedy.areas.firewall.repair.planner import Planner

_Owner = TypeVar("_Owner", Zone, Policy)
_PODS, _FROM_PODS, _TO_PODS = "k8s-pods", "k8s-from-pods", "k8s-to-pods"
_DENIED = "A rule or a policy in firewalld's configuration denies this flow. Remove that first."
_MOST_ROUNDS = 10


def for_files(
    node: Node, blocked: Sequence[Check], every: Sequence[Check], known: Addresses
) -> dict[Flow, list[str]]:
    """For ufw, or a ruleset. `node` has it loaded."""
    assert node.ruleset is not None
    planner = Planner(
        node.ruleset, every, set(), known, None, {c.flow: "" for c in every if c not in blocked}
    )
    planner.run()
    found = {flow: _no_rule(flow, why) for flow, why in planner.refusals.items() if why}
    for repair in planner.repairs:
        lines = [
            line for patch in repair.patches for line in _lines(node, patch, repair.flow.family)
        ]
        found[repair.flow] = [*lines, *(f"# Caution: {risk}" for risk in repair.risks)]
        for each in repair.checks[1:]:
            found[each.flow] = _covered(each.flow)
    return found


def _covered(flow: Flow) -> list[str]:
    return [f"# The rules for other flows allow {flow.name} too."]


def _no_rule(flow: Flow, why: str) -> list[str]:
    return [f"# {flow.name} will STILL be blocked. {why}"]


def _lines(node: Node, patch: Patch, family: int) -> Iterator[str]:
    if ufw.is_user_chain(patch.chain):
        yield from commands.of(node, patch, family)
        return
    verb = "" if patch.table.takes_native_rules else f"-A {patch.chain} "
    if blocking.is_ufw_chain(patch.chain):
        file = f"/etc/ufw/before{'6' if family == 6 else ''}.rules"
        yield f"# In {file}, as the first rule of {patch.chain}:"
    else:
        below = next((rule for rule in patch.rules_below), None)
        place = f"above `{below.text}`" if below else "at the end"
        yield f"# In {patch.table.source}, {patch.table.label} {patch.chain}, {place}:"
    yield from (verb + rule.text for rule in patch.rules)


def for_firewalld(
    node: Node, blocked: Sequence[Check], working: Sequence[Check], known: Addresses
) -> dict[Flow, list[str]]:
    """`working` are the flows that pass now. A new zone for pods may block some of those."""
    found: dict[Flow, list[str]] = {}
    config = _Firewalld(node, known)
    needed = [each for each in blocked if each.flow.severity == "error"]
    # The pods' zone comes first, since their other rules must be in it.
    for each in sorted(needed, key=lambda one: not any(map(_is_forwarded, one.blockages))):
        before = config.stored
        try:
            lines = config.open(each)
            if config.stored.zones.keys() != before.zones.keys():
                others = (c for c in working if c.flow.severity == "error" and c not in blocked)
                lines += [line for other in others for line in config.open(other)]
        except CannotRepairError as refusal:
            config.stored, found[each.flow] = before, _no_rule(each.flow, str(refusal))
        else:
            found[each.flow] = lines or _covered(each.flow)
    optional = (each for each in blocked if each not in needed and not config.blockages(each))
    found |= {each.flow: _covered(each.flow) for each in optional}
    return found


class _Firewalld:
    """Its permanent configuration, with the commands so far."""

    def __init__(self, node: Node, known: Addresses) -> None:
        self._node, self._known = node, known
        self.stored = firewalld_boot.stored_on(node)
        is_running = node.facts.firewalld.state == "running"
        self._command = "firewall-cmd --permanent" if is_running else "firewall-offline-cmd"

    def blockages(self, first: Check) -> list[Blockage]:
        assert self._node.ruleset is not None
        rules = firewalld_boot.loaded(self.stored, self._node.ruleset, [first.flow.family])
        return check(rules, first.segments).blockages

    def open(self, first: Check) -> list[str]:
        options: list[str] = []
        for _ in range(_MOST_ROUNDS):
            if not (blockages := self.blockages(first)):
                return [f"{self._command} {each}" for each in options]
            if _is_forwarded(blockages[0]) and _PODS not in self.stored.zones:
                options += self._zone_for_pods()
                continue
            same = [each for each in blockages if _cause(each) == _cause(blockages[0])]
            for opening in openings.needed(same, self._known):
                options += self._add(opening.rich_match().rule("accept"), same[0])
        raise CannotRepairError(_DENIED)

    def _zone_for_pods(self) -> Iterator[str]:
        """Unlike the zone `trusted`, it opens none of the node's own ports to them."""
        pods = [n for family, own in self._known.pods.items() for n in fields.cidrs(own, family)]
        if not pods or re.match(r"0\.[0-8]\.", self.stored.version):
            raise CannotRepairError("Turn firewalld on for one node, and let `fix` open this flow.")
        yield f"--new-zone={_PODS}"
        yield from (f"--zone={_PODS} --add-source={each}" for each in pods)
        zones = {**self.stored.zones, _PODS: Zone(sources=pods)}
        self.stored = replace(self.stored, zones=zones)
        yield from self._policy(_FROM_PODS, _PODS, "ANY", "ACCEPT")

    def _policy(self, name: str, ingress: str, egress: str, target: str) -> Iterator[str]:
        yield f"--new-policy={name}"
        yield f"--policy={name} --add-ingress-zone={ingress}"
        yield f"--policy={name} --add-egress-zone={egress}"
        yield f"--policy={name} --set-target={target}"
        policy = Policy(target=target, ingress_zones=[ingress], egress_zones=[egress])
        self.stored = replace(self.stored, policies={**self.stored.policies, name: policy})

    def _add(self, rule: str, block: Blockage) -> Iterator[str]:
        add = f"--add-rich-rule={shlex.quote(rule)}"
        chains = [place.chain for place in (*block.outcome.via, block.place)]
        if _is_forwarded(block):
            if _TO_PODS not in self.stored.policies:
                yield from self._policy(_TO_PODS, "ANY", _PODS, "CONTINUE")
            yield f"--policy={_TO_PODS} {add}"
            policies = _with_rule(self.stored.policies, _TO_PODS, rule)
            self.stored = replace(self.stored, policies=policies)
        elif name := next((zone for zone in self.stored.zones if f"IN_{zone}" in chains), None):
            yield f"--zone={shlex.quote(name)} {add}"
            self.stored = replace(self.stored, zones=_with_rule(self.stored.zones, name, rule))
        else:
            raise CannotRepairError(_DENIED)


def _with_rule(owners: dict[str, _Owner], name: str, rule: str) -> dict[str, _Owner]:
    return {**owners, name: replace(owners[name], rich_rules=[*owners[name].rich_rules, rule])}


def _is_forwarded(blockage: Blockage) -> bool:
    return blocking.base_chain(blockage.outcome).hook == "FORWARD"


def _cause(blockage: Blockage) -> object:
    segment = blockage.segment
    return blockage.place.chain, segment.stage, segment.role, segment.hooks
