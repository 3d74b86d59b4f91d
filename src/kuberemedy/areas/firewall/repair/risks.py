"""Compares all traffic before and after a repair, and decides whether the repair needs --allow."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from kuberemedy.areas.firewall.model import blocking, describe, ranges
from kuberemedy.areas.firewall.model.cluster.checks import Check
from kuberemedy.areas.firewall.model.fields import DST, SPORT, SRC
from kuberemedy.areas.firewall.model.firewalld import layout
from kuberemedy.areas.firewall.model.packets import NONE, PacketSet, union
from kuberemedy.areas.firewall.model.ruleset import Chain, Ruleset
from kuberemedy.areas.firewall.model.state import Host, Mark, State
from kuberemedy.areas.firewall.model.syntax import iptables_syntax
from kuberemedy.areas.firewall.model.traffic import first_packets
from kuberemedy.areas.firewall.model.walk import Outcome, Walk
from kuberemedy.areas.firewall.repair import need, placement
from kuberemedy.areas.firewall.repair.need import Addresses
from kuberemedy.areas.firewall.repair.patches import Effect, Repair
from kuberemedy.areas.firewall.repair.placement import BypassError, CannotRepairError

_WAY_IN, _WAY_OUT = ("PREROUTING", "ROUTED"), ("OUTPUT", "POSTROUTING")


class _Scope(NamedTuple):
    host: Host
    packets: PacketSet
    hooks: tuple[str, ...]


def assess(repair: Repair, checks: Sequence[Check], known: Addresses) -> None:
    """Sets the repair's effects and risks. `checks` are all of the node's."""
    family, exposures = repair.flow.family, list[str]()
    risks = [risk for request in repair.requests for risk in request.risks]
    for scope in _scopes(repair):
        (old, was), (_, now) = _verdicts(repair.before, scope), _verdicts(repair.after, scope)
        if was - now:
            raise CannotRepairError("The change would block traffic that is allowed now.")
        if gained := now - was:
            before, after = (
                _verdicts(_unmanaged(r), scope)[1] for r in (repair.before, repair.after)
            )
            effect = Effect(scope.hooks[-1], gained, after - before)
            repair.effects.append(effect)
            repair.is_wide |= _exceeds_the_need(repair, effect, checks, known)
            risks += _overrides([o for o in old if o.packets & gained], family, effect.hook)
            if effect.hook not in _WAY_OUT and not repair.stated_gains:
                exposures += _exposure(gained, family, known)
    if not known.is_plugin_known and _may_override_policy(repair):
        risks.append("The network plugin is not known, so this may override NetworkPolicy.")
    is_ipvs = repair.flow.is_to_services and repair.flow.kind == "pod-to-node"
    if is_ipvs and not _refuses_other_ports(repair.before):
        risks.append("Pods can then reach the node's own ports too, at any Service's address.")
    if repair.is_wide and not exposures:
        risks.append(f"It allows more than {repair.flow.name} needs.")
    repair.risks = list(dict.fromkeys([*risks, *exposures]))


def _scopes(repair: Repair) -> Iterator[_Scope]:
    """Together they hold every packet whose verdict the repair can change."""
    flow = repair.flow
    by_hook: dict[str, PacketSet] = {}
    by_way: dict[tuple[str, ...], PacketSet] = {}
    for patch in repair.patches:
        matched, own = patch.matched(flow.family), patch.table.chains[patch.chain].hook
        # A chain that is not built in may be called from several hooks.
        for hook in [own] if own else filter(None, (c.hook for c in patch.table.base_chains)):
            if any(opening.port_kind == "original" for opening in patch.openings):
                # The rule names the port as it was sent, so the whole way to it must be walked.
                way = _WAY_OUT if hook in _WAY_OUT else _WAY_IN
                sent = first_packets(flow.protocol or 0, flow.ports, ((0, SPORT.top),))
                by_way[way] = by_way.get(way, NONE) | sent & matched.ignoring([DST[flow.family]])
            else:
                by_hook[hook] = by_hook.get(hook, NONE) | matched
    any_host = Host(flow.family, any_packet=True)
    yield from (_Scope(any_host, p, (hook,)) for hook, p in by_hook.items())
    yield from (_Scope(repair.checks[0].segments[0].host, p, way) for way, p in by_way.items())


def _verdicts(ruleset: Ruleset, scope: _Scope) -> tuple[list[Outcome], PacketSet]:
    """All outcomes, and the packets that are accepted."""
    host, packets, hooks = scope
    state = State(Mark.anything("mark"), Mark.anything("connmark")) if host.any_packet else State()
    outcomes = Walk(ruleset, host).follow(packets, hooks, state).outcomes
    return outcomes, union(each.packets for each in outcomes if each.verdict == "accept")


def _unmanaged(ruleset: Ruleset) -> Ruleset:
    def own(chain: Chain) -> Chain:
        return replace(chain, rules=()) if iptables_syntax.chain_manager(chain.name) else chain

    tables = (replace(t, chains={n: own(c) for n, c in t.chains.items()}) for t in ruleset.tables)
    return replace(ruleset, tables=tuple(tables))


def _exceeds_the_need(
    repair: Repair, effect: Effect, checks: Sequence[Check], known: Addresses
) -> bool:
    if _forwards_for_pods(repair) and repair.requests:
        return False  # firewalld forwards by a zone, a policy or a mark. Each states its reach.
    required = ("error", repair.flow.family)
    blocked = (c for c in checks if c.blockages and (c.flow.severity, c.flow.family) == required)
    segments = (segment for each in blocked for segment in each.segments)
    needed = need.at_hook(segments, effect.hook, known, has_placeholder=bool(repair.placeholders))
    return bool(effect.gained - needed)


def _overrides(overridden: list[Outcome], family: int, hook: str) -> Iterator[str]:
    for outcome in overridden:
        if outcome.place and (manager := blocking.manager_of(outcome.place)):
            raise BypassError(f"The change would bypass {manager}'s {outcome.place}.")
        if outcome.place and outcome.place.rule and layout.is_deliberate(outcome, family, hook):
            path = blocking.blocking_rules(outcome)
            place = next((p for p in path if p.rule and p.rule.meaning.conditions), path[-1])
            text = place.rule.text if place.rule else ""
            yield f"It overrides a rule in {place.chain} that looks deliberate: {text}"


def _exposure(gained: PacketSet, family: int, known: Addresses) -> Iterator[str]:
    private = ranges.union(each.get(family, ()) for each in (known.nodes, known.pods, need.PRIVATE))
    sources = gained.values(SRC[family])
    if ranges.subtract(sources, private):
        yield f"It lets in traffic from {describe.addresses(sources, family, most=4)}."


def _refuses_other_ports(ruleset: Ruleset) -> bool:
    """From Kubernetes 1.26, kube-proxy rejects what is sent to a port that the Service lacks."""
    return any("KUBE-IPVS-FILTER" in table.chains for table in ruleset.tables)


def _may_override_policy(repair: Repair) -> bool:
    own = (p for p in repair.patches if not (p.request or blocking.is_ufw_chain(p.chain)))
    may_hold = (placement.may_hold_policy(patch.table, patch.chain) for patch in own)
    return _forwards_for_pods(repair) and any(may_hold)


def _forwards_for_pods(repair: Repair) -> bool:
    is_forwarded = any("FORWARD" in each.segment.hooks for each in repair.checks[0].blockages)
    return is_forwarded and repair.flow.has_pods
