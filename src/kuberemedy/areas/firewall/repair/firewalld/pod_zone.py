"""The fix for pods on the nftables backend, where no policy can forward them.

Only the zone `trusted` forwards everything without a reload. It also accepts everything, so rich
rules close the node's ports again, except those that the pods could reach from their old zone.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from kuberemedy.areas.firewall.model import describe, fields, ranges
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.fields import DST, SRC
from kuberemedy.areas.firewall.model.firewalld import layout, pod_access, rich_rules, stored_rules
from kuberemedy.areas.firewall.model.firewalld.config import Configuration, Zone
from kuberemedy.areas.firewall.model.firewalld.layout import TRUSTED
from kuberemedy.areas.firewall.model.firewalld.pod_access import NEW, Access, Arrivals
from kuberemedy.areas.firewall.model.firewalld.rich_rules import (
    CLOSING_PRIORITY,
    Match,
    closing_rule,
)
from kuberemedy.areas.firewall.model.packets import PacketSet, union, where
from kuberemedy.areas.firewall.model.persistence import firewalld_boot
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.ruleset import Table
from kuberemedy.areas.firewall.model.shadow import everything_matched
from kuberemedy.areas.firewall.model.syntax import firewalld_rich
from kuberemedy.areas.firewall.repair.openings import Opening
from kuberemedy.areas.firewall.repair.patches import Edit, Patch, Request
from kuberemedy.areas.firewall.repair.placement import CannotRepairError
from kuberemedy.core.errors import InputError
from kuberemedy.core.wording import listed

POLICY_HOLDS = "NetworkPolicy still holds: the network plugin's own rules drop what it denies."
LABEL = "kuberemedy: pods"
_BOUND = f"{LABEL} in {TRUSTED}"
CONTROL_PLANE = "control-plane nodes"
_MOST_NAMED = 8


def edit(what: str, value: str, name: str = TRUSTED, kind: str = "zone", op: str = "add") -> Edit:
    return {"op": op, "what": what, "value": value, kind: name}


def bound_by_plan(table: Table, family: int) -> Ranges:
    """What an earlier patch has put in the zone. The model still shows it in its old zone."""
    rules = (rule for chain in table.base_chains for rule in chain.rules if _BOUND in rule.text)
    return union(everything_matched(rule, family) for rule in rules).values(SRC[family])


@dataclass(frozen=True)
class PodZone:
    node: Node
    table: Table
    family: int
    all_pods: Ranges
    arrivals: Arrivals
    # Who has the addresses, for the messages.
    who: str = "pods"

    @property
    def running(self) -> Configuration | None:
        """None for pasted rules, like `stored`."""
        return self.node.facts.firewalld.runtime

    @cached_property
    def stored(self) -> Configuration | None:
        return firewalld_boot.stored_on(self.node) if self.running else None

    def patches(self) -> list[Patch]:
        """The first patch holds the request. Their rules model what firewalld will newly accept."""
        pods = describe.addresses(self._pods, self.family)
        unbind, risks = self._unbinding()
        bind = [*unbind, *(edit("source", network) for network in self._networks)]
        summary = f"make {pods} a source of firewalld's zone {TRUSTED}"
        self._refuse_losses()
        if layout.has_priorities(self.table):
            # The rules come first, so that the ports are at no time open.
            notes, details = self._notes()
            request = Request(
                f"{summary}, and keep the node's closed ports closed to it",
                [*self._rich_rules(self._access), *bind],
                notes=notes,
                details=[*details, POLICY_HOLDS],
                risks=[*risks, *self._risks()],
                # What is open to pods only until the next reload is not saved for them.
                persistent_edits=[*self._rich_rules(self._persistent_access()), *bind],
            )
            reached = self._on_every_device
        else:
            risks.append(
                f"It opens every port of this node to {self.who}, and to all else in {pods}."
                " Before firewalld 0.7, no rich rule can close them again."
            )
            summary += ", with every port open to it"
            request = Request(summary, bind, details=[POLICY_HOLDS], risks=risks)
            reached = [Opening(LABEL, self.family, each) for each in self._networks]
        forwarded = [Opening(_BOUND, self.family, each) for each in self._networks]
        # Before 1.0, a forwarded packet is let through by its destination's zone too.
        if "filter_FORWARD_OUT_ZONES" in self.table.chains:
            forwarded += [Opening(LABEL, self.family, "", n) for n in self._networks]
        patches, table = [], self.table
        for base in table.base_chains:
            index = layout.dispatch_index(base)
            openings = {"INPUT": reached, "FORWARD": forwarded}.get(base.hook or "")
            if index is not None and openings:
                rules = [each.rule(table) for each in openings]
                patches.append(Patch(table, base.name, index, rules, request=request))
                table, request = patches[-1].applied(), Request()
        return patches

    def accepting(self, match: Match, *, past_a_denial: bool) -> Edit:
        """For a port that a later step of the same plan opens."""
        priority = self._priorities[0] - 2 if past_a_denial else self._priorities[0]
        return edit("rich_rule", match.rule("accept", priority))

    @cached_property
    def _known(self) -> Configuration:
        return self.running or layout.sources_in(self.table, self.family)

    def _addresses(self, source: str) -> Ranges:
        return self._known.addresses(source, self.family)

    @cached_property
    def _pods(self) -> Ranges:
        """The pods' addresses that are not in the zone yet."""
        known = self._known.zones.get(TRUSTED, Zone()).sources
        return ranges.subtract(self.all_pods, ranges.union(map(self._addresses, known)))

    @cached_property
    def _networks(self) -> list[str]:
        if not self._pods:
            raise CannotRepairError(
                f"The pod network is already in firewalld's zone {TRUSTED}, but another zone"
                " or a policy blocks it first."
            )
        return fields.cidrs(self._pods, self.family)

    @cached_property
    def _packets(self) -> PacketSet:
        return self.arrivals.packets & where(SRC[self.family], self._pods)

    @cached_property
    def _access(self) -> Access:
        """An earlier step that opens a port to anyone may not be allowed, so it does not count."""
        assert self.node.ruleset is not None
        table = self.table
        read = self.node.ruleset.version_of(table)
        for name, chain in table.chains.items():
            if chain is not read.chains[name]:
                kept = (
                    rule
                    for rule in chain.rules
                    if rule in read.chains[name].rules
                    or SRC[self.family] in everything_matched(rule, self.family).fields()
                )
                table = table.with_rules(name, tuple(kept))
        return pod_access.of(table, self._packets, self.family)

    def _persistent_access(self) -> Access:
        if self.running is None or self.stored is None:
            return self._access

        def allowed(configuration: Configuration) -> PacketSet:
            table = stored_rules.filter_tables(configuration, self.family, "")[0]
            return pod_access.of(table, self._packets, self.family).everything

        try:
            now, later = allowed(self.running), allowed(self.stored)
        except (InputError, ValueError):
            return self._access  # The step says that the permanent configuration cannot be read.
        return self._access.changed(without=now - later, added=later - now)

    @cached_property
    def _priorities(self) -> tuple[int, int]:
        """The priority of the rules that are carried over, and that of the closing rule.

        If the zone has rules that would apply to pods, ours all go before them.
        """
        if self.running is None:
            first = layout.LOWEST_PRIORITY + 3
            return (first - 1, first) if self._has_rules_in_chains() else (0, CLOSING_PRIORITY)
        zones = [each.zones.get(TRUSTED, Zone()) for each in (self.running, self.stored) if each]
        rules = [rule for zone in zones for rule in zone.rich_rules if self._may_apply(rule)]
        if not (rules or any(zone.opens_ports for zone in zones)):
            return 0, CLOSING_PRIORITY
        first = layout.first_priority(rules)
        if first - 3 < layout.LOWEST_PRIORITY:
            raise CannotRepairError(f"No rich rule can come before those in the zone {TRUSTED}.")
        return first - 1, first

    def _has_rules_in_chains(self) -> bool:
        owned = ((layout.owner_of(name), chain) for name, chain in self.table.chains.items())
        return any(
            everything_matched(rule, self.family) & self._packets
            for owner, chain in owned
            if owner and owner.part and owner.main_chain == f"filter_IN_{TRUSTED}"
            for rule in chain.rules
        )

    def _may_apply(self, rich_rule: str) -> bool:
        with suppress(ValueError):
            rule = firewalld_rich.element(rich_rule)
            if rule.get("family") not in (None, f"ipv{self.family}"):
                return False
            source = rule.find("source")
            if source is not None and list(source.attrib) == ["address"]:
                return bool(ranges.intersect(self._addresses(source.attrib["address"]), self._pods))
        return True

    def _rich_rules(self, access: Access) -> list[Edit]:
        priority, closing = self._priorities
        family, sure = self.family, union(access.allowed)
        denials, accepts = access.matches(family)
        # Among rules with no priority, firewalld itself puts those that refuse first.
        rules = [each.rule("reject", priority - 1 if priority else 0) for each in denials]
        rules += (each.rule("accept", priority) for each in accepts)
        for rate, parts in access.limited.items():
            limited = rich_rules.covering(parts, family, within=sure)
            rules += (each.rule(f'accept limit value="{rate}"', priority) for each in limited)
        for (port, address), parts in access.forwarded.items():
            for match in rich_rules.covering(parts, family):
                values = {
                    "port": match.ports,
                    "protocol": fields.protocol_name(match.protocol or 0),
                    "to-port": port,
                    "to-addr": address,
                }
                words = (f'{name}="{value}"' for name, value in values.items() if value)
                rules.append(" ".join([match.head(priority), "forward-port", *words]))
        rules += (closing_rule(network, family, closing) for network in self._networks)
        return [edit("rich_rule", rule) for rule in rules]

    @cached_property
    def _on_every_device(self) -> list[Opening]:
        """What passed by some devices only, and will pass by all."""
        access = self._access
        return [
            Opening(LABEL, m.family, m.source, m.destination, m.protocol, m.ports)
            for m in access.matches(self.family)[1]
            if m.packets & access.by_device and not (m.source_ports or m.icmp_type)
        ]

    def _named(self, packets: PacketSet) -> str:
        """Without the source, where that is all the pods."""
        pods = f" from {describe.addresses(self._pods, self.family)}"
        phrases = describe.traffic(packets & NEW, self.family, _MOST_NAMED)
        return "; ".join(phrase.replace(pods, "") for phrase in phrases)

    def _notes(self) -> tuple[list[str], list[str]]:
        """What the operator must know, and the details."""
        notes, who = [], self.who
        if old := listed(zone for zone in self._access.zones if zone != TRUSTED):
            notes.append(f"From now on, open ports for {who} in the zone {TRUSTED}, not in {old}.")
        if who == CONTROL_PLANE:
            notes.append("They can then reach all that this node forwards to, and not only pods.")
        if self._access.by_device:
            notes.append(
                f"Some ports were open to {who} on some interfaces only. A rich rule names no"
                " interface, so they are now open to the same addresses on all interfaces."
            )
        if kept := self._named(self._access.everything & rich_rules.expressible(self.family)):
            rest = "The rest stays closed."
            return notes, [f"{who.capitalize()} can still reach {kept} on this node. {rest}"]
        return notes, [f"This node's ports stay closed to {who}."]

    def _risks(self) -> Iterator[str]:
        access, family = self._access, self.family
        denied, accepted = (union(m.packets for m in each) for each in access.matches(family))
        written = (accepted - denied) & rich_rules.expressible(family)
        wider = (written - access.everything) | access.doubtful
        if wider:
            why = "no rich rule can copy its conditions"
            yield f"It opens {self._named(wider)} to {self.who}: {why}."
        if access.by_device and not self.arrivals.identifies_local_pods:
            yield (
                f"It opens {self._named(access.by_device)} to all pods, though only those behind"
                " some interfaces can reach it now."
            )
        for name, policy in self.running.policies.items() if self.running else ():
            applies = TRUSTED in policy.ingress_zones and "HOST" in policy.egress_zones
            if applies and policy.priority < 0 and policy.may_accept:
                opened = f"all that the policy {name} opens to the zone {TRUSTED}"
                yield f"{self.who.capitalize()} will reach {opened}."

    def _refuse_losses(self) -> None:
        """From firewalld 2, a policy that names the pods' old zone stops applying to them."""
        if self.running is None or "filter_FORWARD_POLICIES" not in self.table.chains:
            return
        pods = where(SRC[self.family], self._pods)
        inbound = (where(DST[self.family], self._pods) & NEW) - pods
        passing = pod_access.outcomes_in(self.table, inbound, self.family, "FORWARD")
        used = {
            owner.name
            for each in passing
            if each.verdict == "accept" and each.place
            if (owner := layout.owner_of(each.place.chain))
        }
        for name, policy in self.running.policies.items():
            ends = {
                "egress": policy.egress_zones if name in used else [],
                "ingress": policy.ingress_zones if policy.masquerade else [],
            }
            for end, zones in ends.items():
                if {*zones} & {*self._access.zones} and TRUSTED not in zones:
                    raise CannotRepairError(
                        f"In the zone {TRUSTED}, {self.who} would lose what the policy {name} does"
                        f" for them. Add {TRUSTED} to its {end} zones, and run the fix again."
                    )

    def _unbinding(self) -> tuple[list[Edit], list[str]]:
        """A source belongs to one zone. If two sources overlap, the narrower one may not win."""
        edits, risks = [], []
        trusted = self._known.zones.get(TRUSTED, Zone())
        if self.running and trusted.target != "ACCEPT":
            raise CannotRepairError(f"firewalld's zone {TRUSTED} no longer has the target ACCEPT.")
        for name, zone in self._known.zones.items():
            for source in zone.sources if name != TRUSTED else ():
                addresses = self._addresses(source)
                if not ranges.intersect(addresses, self._pods):
                    continue
                if not ranges.subtract(addresses, self._pods):
                    edits.append(edit("source", source, name, op="remove"))
                    risks.append(f"It takes {source} out of the zone {name}, where someone put it.")
                elif (zone.ingress_priority, name) < (trusted.ingress_priority, TRUSTED):
                    raise CannotRepairError(
                        f"The {self.who}' addresses fall in {source}, a source of the zone {name},"
                        " which does not forward them. Give that zone a policy that accepts them,"
                        " or narrow its source."
                    )
        return edits, risks
