"""Picks the change to firewalld so that blocked packets pass. None of it needs a reload."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kuberemedy.areas.firewall.model import blocking, describe, fields, ranges
from kuberemedy.areas.firewall.model.cluster.checks import Blockage, Check, check
from kuberemedy.areas.firewall.model.cluster.flows import Flow
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.cluster.segments import Segment
from kuberemedy.areas.firewall.model.conditions import MarkIs
from kuberemedy.areas.firewall.model.fields import IN, SRC
from kuberemedy.areas.firewall.model.firewalld import layout, pod_access
from kuberemedy.areas.firewall.model.firewalld.config import Configuration, DirectItem
from kuberemedy.areas.firewall.model.firewalld.layout import LOWEST_PRIORITY, TRUSTED, Owner
from kuberemedy.areas.firewall.model.packets import PacketSet, union, where
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.readers.rules import make_rule
from kuberemedy.areas.firewall.model.ruleset import Ruleset, Table
from kuberemedy.areas.firewall.model.shadow import everything_matched
from kuberemedy.areas.firewall.model.syntax import iptables_syntax
from kuberemedy.areas.firewall.model.walk import Outcome
from kuberemedy.areas.firewall.repair import placement
from kuberemedy.areas.firewall.repair.firewalld import pod_zone
from kuberemedy.areas.firewall.repair.firewalld.pod_zone import CONTROL_PLANE, POLICY_HOLDS, PodZone
from kuberemedy.areas.firewall.repair.openings import Opening
from kuberemedy.areas.firewall.repair.patches import Edit, Patch, Request
from kuberemedy.areas.firewall.repair.placement import CannotRepairError
from kuberemedy.core.wording import listed

_OTHER_PROGRAMS_POLICIES = ("docker", "libvirt", "netavark", "gateway-", "nm-")
# The parts of a zone that come before its accepts.
_REFUSING = ("pre", "deny")


@dataclass(frozen=True)
class Block:
    """Some packets of one flow that one rule blocks."""

    ruleset: Ruleset
    blockages: Sequence[Blockage]
    openings: list[Opening]
    # All of the flow's segments, to try a patch on.
    segments: list[Segment]
    pods: Ranges

    @property
    def table(self) -> Table:
        return self.blockages[0].place.table

    @property
    def outcome(self) -> Outcome:
        return self.blockages[0].outcome

    @property
    def packets(self) -> PacketSet:
        return union(each.outcome.packets for each in self.blockages)

    @property
    def flow(self) -> Flow:
        return self.segments[0].flow

    @property
    def family(self) -> int:
        return self.flow.family

    @property
    def is_of_pods(self) -> bool:
        return self.flow.has_pods and bool(self.pods)

    def is_fixed_by(self, patch: Patch) -> bool:
        after = patch.applied()
        left = check(self.ruleset.replacing(patch.table, after), self.segments).blockages
        return not any(each.place.table is after for each in left)


@dataclass(frozen=True)
class FirewalldPlanner:
    node: Node
    checks: Sequence[Check]
    accepts_pod_network: bool

    @property
    def running(self) -> Configuration | None:
        """None for pasted rules, which show the chains alone."""
        return self.node.facts.firewalld.runtime

    def patches(self, block: Block) -> list[Patch]:
        """There are none if the rule that blocks is not firewalld's."""
        outcome, place = block.outcome, block.blockages[0].place
        base = blocking.base_chain(outcome)
        if not layout.blocks(outcome):
            return [self._above_direct_rules(block)] if self._is_direct_rule(block) else []
        if layout.is_direct(outcome):
            return [self._above_direct_rules(block)]
        owner = layout.owner_of(place.chain, self.running)
        if owner and (owner.kind == "policy" or (owner.part and base.hook == "INPUT")):
            return [self._rich_rules(block, owner, block.openings)]
        if base.hook == "INPUT":
            return [self._in_the_sources_zone(block)]
        if base.hook == "FORWARD" and not block.table.is_native:
            return [self._direct_forwarding(block)]
        if base.hook == "FORWARD" and block.is_of_pods:
            return self._in_a_policy(block) or self._zone_of_senders(block).patches()
        raise CannotRepairError(
            f"firewalld cannot be changed to get past {place} without a reload."
        )

    def _owners_met(self, block: Block, packets: PacketSet, prefix: str) -> Iterator[Owner]:
        return layout.owners_met(block.ruleset, block.blockages[0], packets, prefix, self.running)

    def _in_the_sources_zone(self, block: Block) -> Patch:
        """A patch is for one zone. Sources in other zones stay blocked, and get a later patch."""
        blocked = block.packets
        by_zone: dict[Owner, list[Opening]] = {}
        for opening in block.openings:
            packets = blocked & everything_matched(opening.rule(block.table), block.family)
            zones = (o for o in self._owners_met(block, packets, "IN_") if o.kind == "zone")
            if zone := next(zones, None):
                by_zone.setdefault(zone, []).append(opening)
        if not by_zone:
            raise CannotRepairError(f"{block.blockages[0].place} blocks the flow outside any zone.")
        return self._rich_rules(block, *next(iter(by_zone.items())))

    def _rich_rules(self, block: Block, owner: Owner, openings: list[Opening]) -> Patch:
        if self.running and owner.name not in (*self.running.zones, *self.running.policies):
            raise CannotRepairError(
                f"The chain {owner.main_chain} belongs to no known zone or policy."
            )
        goes_first = owner.part in _REFUSING
        chain = f"{owner.main_chain}_{'pre' if goes_first else 'allow'}"
        priority = self._first_priority(owner) if goes_first else 0
        if chain not in block.table.chains or priority < LOWEST_PRIORITY:
            raise CannotRepairError(
                f"No rich rule can come before the rule that blocks the flow in {owner}."
            )
        own = [
            pod_zone.edit(
                "rich_rule", o.rich_match().rule("accept", priority), owner.name, owner.kind
            )
            for o in openings
        ]
        edits, moved = self._split(block, owner, openings, own)
        places = [f"{owner.kind} {owner.name}"] if edits else []
        places += [f"zone {TRUSTED}"] if moved else []
        summary = f"allow {block.flow.name} in firewalld's {listed(places)}"
        request = Request(summary, [*edits, *moved])
        index = 0 if goes_first else len(block.table.chains[chain].rules)
        rules = [each.rule(block.table) for each in openings]
        return Patch(block.table, chain, index, rules, request=request)

    def _first_priority(self, owner: Owner) -> int:
        if self.running is None:
            return LOWEST_PRIORITY
        group = self.running.zones if owner.kind == "zone" else self.running.policies
        return layout.first_priority(group[owner.name].rich_rules)

    def _split(
        self, block: Block, owner: Owner, openings: list[Opening], edits: list[Edit]
    ) -> tuple[list[Edit], list[Edit]]:
        """The edits for this owner, and those for pods that an earlier step moves to `trusted`."""
        bound = pod_zone.bound_by_plan(block.table, block.family)
        policy = self.running.policies.get(owner.name) if self.running else None
        is_early = policy and "ANY" in policy.ingress_zones and policy.priority < 0
        if not bound or "IN_" not in owner.main_chain or (owner.kind == "policy" and is_early):
            return edits, []
        kept: list[Edit] = []
        moved: list[Edit] = []
        zone = self._pod_zone(block)
        for opening, edit in zip(openings, edits, strict=True):
            match = opening.rich_match()
            matched = everything_matched(opening.rule(block.table), block.family)
            sources = matched.values(SRC[block.family])
            kept += [edit] if ranges.subtract(sources, bound) else []
            moved += (
                zone.accepting(replace(match, source=n), past_a_denial=owner.part in _REFUSING)
                for n in fields.cidrs(ranges.intersect(sources, bound), block.family)
            )
        return kept, moved

    def _in_a_policy(self, block: Block) -> list[Patch]:
        """A new policy needs a reload. One that the pods' traffic crosses already does not."""
        from_pods = [
            Opening(pod_zone.LABEL, block.family, n) for n in fields.cidrs(block.pods, block.family)
        ]
        note = "Pods can now reach all that this node forwards to, but no port of its own."
        openings, notes = (from_pods, [note]) if block.flow.is_from_pods else (block.openings, [])
        for owner in dict.fromkeys(self._owners_met(block, block.packets, "FWD_")):
            if owner.kind == "policy" and not owner.name.startswith(_OTHER_PROGRAMS_POLICIES):
                patch = self._rich_rules(block, owner, openings)
                if patch.request and block.is_fixed_by(patch):
                    request = replace(patch.request, notes=notes, details=[POLICY_HOLDS])
                    return [replace(patch, request=request)]
        return []

    def _zone_of_senders(self, block: Block) -> PodZone:
        """Without a tunnel, the control plane sends to pods from outside the pod network."""
        source = SRC[block.family]
        senders = ranges.subtract(block.packets.values(source), block.pods)
        if block.flow.is_from_pods or not senders:
            return self._pod_zone(block)
        packets = where(source, senders) & where(IN, block.packets.values(IN)) & pod_access.NEW
        arrivals = pod_access.Arrivals(packets, identifies_local_pods=True)
        return PodZone(self.node, block.table, block.family, senders, arrivals, CONTROL_PLANE)

    def _pod_zone(self, block: Block) -> PodZone:
        arrivals = pod_access.arrivals(self.node, self.checks, block.pods, block.family)
        return PodZone(self.node, block.table, block.family, block.pods, arrivals)

    def _direct_forwarding(self, block: Block) -> Patch:
        table, family = block.table, block.family
        end = len(table.chains["FORWARD_direct"].rules)
        priority = max((r.priority + 1 for r in self._direct_rules(block, "FORWARD")), default=0)

        def patch(texts: list[str], request: Request) -> Patch:
            edits = [_direct(block, "FORWARD", priority, text) for text in texts]
            rules = [make_rule(text, ()) for text in texts]
            return Patch(table, "FORWARD_direct", end, rules, request=replace(request, edits=edits))

        texts, request = _by_calicos_mark(table) if block.is_of_pods else ([], Request())
        is_wide = self.accepts_pod_network and block.is_of_pods
        if texts and not is_wide and block.is_fixed_by(patch(texts, request)):
            return patch(texts, request)
        forward = table.chains["FORWARD"]
        below = forward.rules[blocking.jump_index(forward, "FORWARD_direct") or 0 :]
        placement.refuse_policy_bypass(below, block.blockages[0].place)
        caveat = (
            "NetworkPolicy holds only while the network plugin's jump is above FORWARD_direct."
            " After a reload, these rules allow everything until the plugin is back."
        )
        if not is_wide:
            summary = f"add a direct rule for {block.flow.name} to firewalld"
            return patch(
                [each.iptables_text() for each in block.openings], Request(summary, notes=[caveat])
            )
        cidrs, pods = fields.cidrs(block.pods, family), describe.addresses(block.pods, family)
        wide = [f"{option} {cidr} -j ACCEPT" for cidr in cidrs for option in ("-s", "-d")]
        gain = ", and ".join(filter(None, [f"all forwarded from or to {pods}", request.gain]))
        summary = f"add direct rules to firewalld that forward from and to {pods}"
        # The operator asked for this with a variable, so it needs no --allow as well.
        notes = [f"It forwards anyone's packets to {pods}.", caveat]
        return patch([*wide, *texts], replace(request, summary=summary, notes=notes, gain=gain))

    def _direct_rules(self, block: Block, chain: str) -> list[DirectItem]:
        place = (f"ipv{block.family}", block.table.name, chain.removesuffix("_direct"))
        rules = self.running.direct.rules if self.running and not block.table.is_native else []
        return [r for r in rules if (r.ipv, r.table, r.hook) == place]

    def _is_direct_rule(self, block: Block) -> bool:
        """On the nftables backend, direct rules share iptables' base chains with other rules."""
        first = blocking.path_to(block.outcome)[0]
        if first.rule is None:
            return False
        texts = (iptables_syntax.joined(r.args) for r in self._direct_rules(block, first.chain))
        return any(
            blocking.is_same_rule(make_rule(text, block.table.chains), first.rule, block.family)
            for text in texts
        )

    def _above_direct_rules(self, block: Block) -> Patch:
        base = blocking.base_chain(block.outcome)
        entry = blocking.jump_index(base, f"{base.name}_direct")
        if block.is_of_pods:
            placement.refuse_policy_bypass(base.rules[entry or 0 :], block.blockages[0].place)
        priority = min((r.priority for r in self._direct_rules(block, base.name)), default=0) - 1
        priority = priority if self.running else LOWEST_PRIORITY
        texts = [each.iptables_text() for each in block.openings]
        request = Request(
            f"add a direct rule for {block.flow.name} to firewalld, before the others",
            [_direct(block, base.name, priority, text) for text in texts],
        )
        chain = base.name if entry is None else f"{base.name}_direct"
        return Patch(block.table, chain, 0, [make_rule(t, ()) for t in texts], request=request)


def _by_calicos_mark(table: Table) -> tuple[list[str], Request]:
    accept = layout.calicos_accept(table)
    test = accept.rule.meaning.conditions[0] if accept and accept.rule else None
    if not isinstance(test, MarkIs):
        return [], Request()
    mark = f"{test.value:#x}/{test.mask:#x}"
    return [f"-m mark --mark {mark} -j ACCEPT"], Request(
        f"add a direct rule to firewalld that forwards what Calico has marked ({mark})",
        details=["The rule for the mark keeps NetworkPolicy: Calico marks only what it allows."],
        gain="forwarded traffic that Calico's policy allows",
    )


def _direct(block: Block, chain: str, priority: int, text: str) -> Edit:
    place = {"ipv": f"ipv{block.family}", "table": block.table.name, "chain": chain}
    value = {**place, "priority": priority, "args": iptables_syntax.words(text)}
    return {"op": "add", "what": "direct_rule", "value": value}
