"""Recognises firewalld's zones and policies by its chains, on both backends and from 0.6 on."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from kuberemedy.areas.firewall.model import blocking, fields, ranges
from kuberemedy.areas.firewall.model.actions import Decide
from kuberemedy.areas.firewall.model.cluster.checks import Blockage
from kuberemedy.areas.firewall.model.conditions import MarkIs
from kuberemedy.areas.firewall.model.fields import CT_STATE, SRC
from kuberemedy.areas.firewall.model.firewalld.config import Configuration, IpSet, Zone
from kuberemedy.areas.firewall.model.packets import PacketSet
from kuberemedy.areas.firewall.model.ruleset import Chain, Place, Ruleset, Table
from kuberemedy.areas.firewall.model.shadow import everything_matched, verdict_of
from kuberemedy.areas.firewall.model.walk import Outcome, Walk

TRUSTED = "trusted"
LOWEST_PRIORITY = -32768
# What a zone answers by default. It also marks our closing rule as not deliberate.
CLOSING_REJECTS = {4: "icmp-admin-prohibited", 6: "icmp6-adm-prohibited"}

_OWNED = re.compile(
    r"((?:filter_)?(?:IN|FWD[IO]?|OUT)_(policy_)?(.+?))(?:_(pre|log|deny|allow|post))?"
)
_DISPATCH = re.compile(r"(filter_)?(INPUT|FORWARD|OUTPUT)_((IN_|OUT_)?ZONES|POLICIES)\w*")
_SOURCE_TO_CLOSED_ZONE = re.compile(r"(saddr|-s|--match-set) .*_(drop|block)\b")


class Owner(NamedTuple):
    """A zone or a policy, and the part of it that a chain is."""

    kind: Literal["zone", "policy"]
    name: str
    main_chain: str
    part: str | None

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"


def is_firewallds(table: Table) -> bool:
    if table.is_native:
        return table.manager == "firewalld"
    return "INPUT_direct" in table.chains and any(map(_DISPATCH.fullmatch, table.chains))


def owner_of(chain: str, running: Configuration | None = None) -> Owner | None:
    """The iptables backend names a policy's chains like a zone's. `running` tells them apart."""
    found = _OWNED.fullmatch(chain)
    if found is None:
        return None
    is_policy = found[2] or found[3] in ("allow-host-ipv6", *(running.policies if running else ()))
    return Owner("policy" if is_policy else "zone", found[3], found[1], found[4])


def owners_met(
    ruleset: Ruleset,
    blockage: Blockage,
    packets: PacketSet,
    prefix: str,
    running: Configuration | None,
) -> Iterator[Owner]:
    """The zones and policies that packets enter on their way to a block, in that order."""
    segment = blockage.segment
    for place in Walk(ruleset, segment.host).follow(packets, segment.hooks).path:
        chain = blocking.called_chain(place.rule) if place.table is blockage.place.table else ""
        owner = owner_of(chain, running)
        if owner and owner.part is None and chain.removeprefix("filter_").startswith(prefix):
            yield owner


def dispatch_index(base: Chain) -> int | None:
    """Where a base chain begins to sort packets into zones and policies."""
    calls = (blocking.called_chain(rule) for rule in base.rules)
    return next((index for index, name in enumerate(calls) if _DISPATCH.fullmatch(name)), None)


def is_direct(outcome: Outcome) -> bool:
    return any(place.chain.endswith("_direct") for place in blocking.path_to(outcome))


def blocks(outcome: Outcome) -> bool:
    """Whether the rule is firewalld's. On its iptables backend, others' rules share the table."""
    assert outcome.place is not None
    path = blocking.path_to(outcome)
    if not is_firewallds(outcome.place.table) or any(map(blocking.manager_of, path)):
        return False
    dispatch = dispatch_index(blocking.base_chain(outcome))
    is_below = dispatch is not None and (path[0].position or 0) > dispatch
    return outcome.place.table.is_native or is_below or is_direct(outcome)


def is_deliberate(outcome: Outcome, family: int, hook: str) -> bool:
    """A zone's last rule only catches what is left, unless the zone shuts a source out."""
    assert outcome.place is not None
    table, chain, position = outcome.place
    owner = owner_of(chain)
    if not blocks(outcome) or is_direct(outcome):
        return blocking.is_deliberate(outcome, family, hook)
    if _closes_trusted(outcome.place, family):
        return False
    if owner and owner.part:
        return blocking.is_deliberate(outcome._replace(via=()), family, hook)
    # From firewalld 2, the rule that blocks follows the jump to its zone.
    neighbour = Place(table, chain, position - 1 if position and position > 1 else position)
    rules = (place.rule for place in (*outcome.via, *([] if owner else [neighbour])))
    return any(rule and _SOURCE_TO_CLOSED_ZONE.search(rule.text) for rule in rules)


def _closes_trusted(place: Place, family: int) -> bool:
    """Whether it catches what is left of a network's packets, which the zone would accept."""
    owner, rule = owner_of(place.chain), place.rule
    if not (rule and owner and (owner.kind, owner.name) == ("zone", TRUSTED)):
        return False
    matched = everything_matched(rule, family).ignoring([CT_STATE])
    is_ours = "-prohibited" in rule.text
    # A rule for a single address is a ban, unless it is the one that closes a control plane's.
    if ranges.size(matched.values(SRC[family])) == 1:
        is_last = owner.part == "post" and is_ours
    else:
        is_last = owner.part == "post" or (owner.part == "pre" and is_ours)
    return matched.fields() == {SRC[family]} and is_last


def has_priorities(table: Table) -> bool:
    """Rich rules have priorities from firewalld 0.7."""
    return any(owner and owner.part == "post" for owner in map(owner_of, table.chains))


def first_priority(rich_rules: Iterable[str]) -> int:
    """A priority that comes before all these rules."""
    return min([0, *map(int, re.findall(r'priority="(-?\d+)"', " ".join(rich_rules)))]) - 1


def sources_in(table: Table, family: int) -> Configuration:
    """The zones' sources, as far as pasted rules show them."""
    found = Configuration()
    for chain in (each for name, each in table.chains.items() if _DISPATCH.fullmatch(name)):
        for rule in chain.rules:
            owner = owner_of(blocking.called_chain(rule))
            matched = everything_matched(rule, family)
            is_zone = owner and owner.kind == "zone" and owner.main_chain.startswith("filter_IN_")
            if owner and is_zone and matched.fields() == {SRC[family]}:
                sources = fields.cidrs(matched.values(SRC[family]), family)
                if named := re.search(r"@(\S+)", rule.text):
                    found.ipsets[named[1]], sources = IpSet(entries=sources), [f"ipset:{named[1]}"]
                found.zones.setdefault(owner.name, Zone()).sources.extend(sources)
    return found


def is_own_chain(chain: str) -> bool:
    return bool(owner_of(chain) or _DISPATCH.fullmatch(chain))


def is_generated(place: Place) -> bool:
    """Whether firewalld generated the rule. If it is unreachable, the operator cannot help that."""
    if not is_firewallds(place.table) or place.chain.endswith("_direct"):
        return False
    is_last_resort = place.table.chains[place.chain].hook and verdict_of(place) != "accept"
    return is_own_chain(place.chain) or bool(is_last_resort)


def calicos_accept(table: Table) -> Place | None:
    """From 3.16, Calico's chains only mark what policy allows, and this rule accepts the mark."""
    if "cali-FORWARD" not in table.chains or "FORWARD" not in table.chains:
        return None
    for position, rule in reversed(list(enumerate(table.chains["FORWARD"].rules, 1))):
        tests, action, _ = rule.meaning
        if action == Decide("accept") and [type(test) for test in tests] == [MarkIs]:
            return Place(table, "FORWARD", position)
    return None
