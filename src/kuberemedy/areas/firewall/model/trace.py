"""Answers "what happens to this packet?" for one host's rules."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kuberemedy.areas.firewall.model import describe, fields, marks, ranges
from kuberemedy.areas.firewall.model.conditions import LOOSE_REVERSE_PATH, ReversePath
from kuberemedy.areas.firewall.model.fields import DPORT, DST, IN, OUT, SPORT, SRC
from kuberemedy.areas.firewall.model.packets import Field, PacketSet, overlap, where
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.ruleset import Place, Ruleset, UnlistedChains
from kuberemedy.areas.firewall.model.state import Host, State
from kuberemedy.areas.firewall.model.traffic import first_packets
from kuberemedy.areas.firewall.model.verdict import judge
from kuberemedy.areas.firewall.model.walk import Outcome, Walk
from kuberemedy.core.errors import ExitCode, InputError
from kuberemedy.core.wording import listed

_HOOKS = {
    "INPUT": ("PREROUTING", "INPUT"),
    "FORWARD": ("PREROUTING", "FORWARD"),
    "OUTPUT": ("OUTPUT",),
}
_ROUTE_DOUBTS = (ReversePath().doubt, LOOSE_REVERSE_PATH.doubt)
_VERDICTS: tuple[Literal["accept", "drop", "reject"], ...] = ("accept", "drop", "reject")


@dataclass(frozen=True)
class RuleRef:
    """A rule's place. Positions count from 1, and None is the chain's policy."""

    table: str
    chain: str
    position: int | None
    rule: str
    backend: str | None = None
    source: str = ""
    # `ip`, `ip6`, `inet` or `netdev`, for a native table.
    nft_family: str | None = None

    @classmethod
    def of(cls, place: Place) -> "RuleRef":
        policy = (place.table.chains[place.chain].policy or "not shown").upper()
        text = place.rule.text if place.rule else f"policy {policy}"
        table = place.table
        layer = (table.backend, table.source, table.nft_family if table.is_native else None)
        return cls(table.name, place.chain, place.position, text, *layer)


@dataclass(frozen=True)
class Part:
    """Some of the traced packets, and their verdict."""

    verdict: str
    traffic: list[str]
    decided_by: RuleRef
    # Why the verdict is unknown.
    reason: str = ""
    # Other rules that may decide first. They give the same verdict.
    or_by: tuple[RuleRef, ...] = ()


@dataclass(frozen=True)
class Trace:
    verdict: Literal["accept", "drop", "reject", "mixed", "unknown"]
    # For `unknown`, the rule that cannot be decided. For `mixed`, the first that blocks.
    decided_by: RuleRef
    path: list[RuleRef]
    parts: list[Part]
    assumptions: list[str]

    @property
    def exit_code(self) -> ExitCode:
        codes = {"accept": ExitCode.OK, "unknown": ExitCode.UNCHECKED}
        return codes.get(self.verdict, ExitCode.ERRORS)


@dataclass(frozen=True, kw_only=True)
class Question:
    """The first packet of a new connection. Addresses may be networks, and ports ranges."""

    chain: str
    proto: str
    src: str
    dst: str
    dport: str | None = None
    sport: str | None = None
    in_interface: str | None = None
    out_interface: str | None = None
    local: Sequence[str] = ()


def trace(ruleset: Ruleset, question: Question) -> Trace:
    try:
        packets, host, unstated = _packets(question)
    except ValueError as error:
        raise InputError(f"The packet cannot be traced: {error}.") from None
    if ruleset.tables and not ruleset.tables_of(host.family):
        raise InputError(
            f"The packet is IPv{host.family}, but no IPv{host.family} rules were given."
        )
    hooks = _HOOKS[question.chain]
    state = State(marks.on_arrival(ruleset, hooks))
    # Assume that the reverse-path check passes, but only if the verdict depends on it.
    for assumed in (host, replace(host, reverse_path_holds=True)):
        walk = Walk(ruleset, assumed, unstated).follow(packets, hooks, state)
        parts = _parts(walk, question.chain)
        if not any(part.reason in _ROUTE_DOUBTS for part in parts):
            break
    verdicts = {part.verdict for part in parts}
    deciding = next((part for part in parts if part.verdict != "accept"), parts[0])
    verdict = next((each for each in _VERDICTS if verdicts == {each}), None)
    return Trace(
        verdict=verdict or ("unknown" if "unknown" in verdicts else "mixed"),
        decided_by=deciding.decided_by,
        path=[RuleRef.of(place) for place in dict.fromkeys(walk.path)],
        parts=parts,
        assumptions=list(_assumptions(walk, question, deciding)),
    )


def _parts(walk: Walk, hook: str) -> list[Part]:
    judgement = judge(walk, [{verdict} for verdict in _VERDICTS])
    family = walk.host.family
    no_filter = RuleRef("filter", hook, None, "policy ACCEPT")
    undecided = describe.traffic(judgement.undecided, family)
    parts = [Part("unknown", undecided, RuleRef.of(d.place), d.reason) for d in judgement.doubts]
    if gap := next((g for g in walk.ruleset.gaps if not isinstance(g, UnlistedChains)), None):
        # The missing rules may drop what these rules accept. They cannot undo a drop.
        passed = describe.traffic(judgement.certain[0], family)
        parts += [Part("unknown", passed, no_filter, gap)] if passed else []
    order = {place: index for index, place in enumerate(walk.path)}
    outcomes = sorted(walk.outcomes, key=lambda o: order[o.place] if o.place else -1)
    for verdict, certain in zip(_VERDICTS, judgement.certain, strict=True):
        if gap and verdict == "accept":
            continue
        mine: list[Part] = []
        deciders = [
            (RuleRef.of(o.place) if o.place else no_filter, o.packets.ignoring(walk.unstated))
            for o in outcomes
            if o.verdict == verdict
        ]
        contested = overlap(packets for _, packets in deciders)
        # If an undecidable rule and a later rule agree, name the later: it is the certain one.
        for rule, packets in reversed(deciders):
            if share := certain & packets:
                certain -= share
                others = deciders if contested.meets(share) else ()
                or_by = dict.fromkeys(r for r, its in others if its.meets(share) and r != rule)
                traffic = describe.traffic(share, family)
                mine.insert(0, Part(verdict, traffic, rule, or_by=tuple(or_by)))
        parts += mine
    return parts


def _packets(question: Question) -> tuple[PacketSet, Host, list[Field]]:
    if question.chain not in _HOOKS:
        raise ValueError("the chain must be INPUT, FORWARD or OUTPUT")
    protocol = fields.protocol(question.proto)
    family, sources = fields.network(question.src)
    destination_family, destinations = fields.network(question.dst)
    if family != destination_family:
        raise ValueError("its source and its destination have different IP versions")
    if protocol == 0:
        raise ValueError("name one protocol, such as tcp")
    if protocol == fields.ICMP and family == 6:
        protocol = fields.ICMPV6
    if (question.dport or question.sport) and protocol not in fields.PORT_PROTOCOLS:
        raise ValueError(f"{describe.service(protocol)} has no ports")
    dports, sports = (_ports(text) for text in (question.dport, question.sport))
    packets = first_packets(protocol, dports, sports)
    packets &= where(SRC[family], sources) & where(DST[family], destinations)

    own = (_own_address(text) for text in question.local)
    local = fields.networks(own, family) if question.local else None
    if local is None and question.chain == "INPUT":
        host = Host(family, (), destinations)
    else:
        host = Host(family, local or (), local)
    unstated = [] if question.sport else [SPORT]
    here = ranges.union([fields.LOOPBACK[family], local or ()])
    for field, name, is_to_self in (
        (IN, question.in_interface, not ranges.subtract(sources, here)),
        (OUT, question.out_interface, not ranges.subtract(destinations, here)),
    ):
        packets &= where(field, _interfaces(name, is_to_self and question.chain != "FORWARD"))
        unstated += [] if name and not name.endswith("+") else [field]
    return packets, host, unstated


def _own_address(text: str) -> str:
    """`ip address` prints 10.0.0.1/24 for one address, not for the network."""
    address = text.partition("/")[0]
    return text if fields.address(text) == fields.address(address) else address


def _ports(text: str | None) -> Ranges:
    values = fields.ports(text) if text else ()
    if text and not values:
        raise ValueError(f"{text} is an empty range of ports")
    return values


def _interfaces(name: str | None, is_to_self: bool) -> Ranges:
    if name:
        return fields.interfaces(name)
    return fields.LO if is_to_self else fields.interfaces_except("lo")


def _assumptions(walk: Walk, question: Question, deciding: Part) -> Iterable[str]:
    yield from walk.ruleset.assumed_empty(walk.host.family)
    yield from map(str, walk.ruleset.gaps)
    for table in walk.ruleset.misprinted():
        yield f"iptables-save prints the {table.name} table wrongly, so nft's listing is used."
    if any(p.table.is_shared_with_iptables and not p.table.misprints for p in walk.path):
        yield "nft lists iptables' rules correctly. It does not always, so give iptables-save too."
    if walk.host.reverse_path_holds:
        yield f"The packet arrives on the interface that the node uses to reach {question.src}."
    if mark := marks.on_arrival(walk.ruleset, _HOOKS[question.chain]).value:
        yield f"The network plugin's eBPF program has already set the mark {mark:#x}."
    if not question.sport and fields.protocol(question.proto) in fields.PORT_PROTOCOLS:
        yield f"The source port is one of {fields.ports_text(fields.EPHEMERAL_PORTS)}."
    if question.chain == "INPUT" and not question.local:
        yield f"{question.dst} is the node's own address."
    if note := next(filter(None, (_rerouting(walk, question, o) for o in walk.outcomes)), None):
        yield note
    if places := [f"{r.table} {r.chain} {r.position or 'policy'}" for r in deciding.or_by]:
        yield f"The same verdict may come from {listed(places, 5, last='or')} instead."


def _rerouting(walk: Walk, question: Question, outcome: Outcome) -> str | None:
    rewritten = dict(outcome.state.rewritten)
    family = walk.host.family
    new = rewritten.get(DST[family])
    if not new or outcome.state.redirected:
        return None
    port = f" port {fields.ports_text(rewritten[DPORT])}" if DPORT in rewritten else ""
    note = f"DNAT sends the packet to {describe.addresses(new, family)}{port}."
    real = "FORWARD" if ranges.subtract(new, walk.host.local_sources) else "INPUT"
    if question.local and question.chain not in (real, "OUTPUT"):
        note += f" The kernel will then send it through {real}, not {question.chain}."
    return note
