"""The filter rules that firewalld would write from a configuration, in iptables' syntax.

They are for the model alone: to tell what firewalld will block when it starts or reloads, and what
a pasted list of zones stands for.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import product
from operator import itemgetter
from typing import NamedTuple
from xml.etree.ElementTree import Element

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.firewalld.config import (
    Allowances,
    Configuration,
    ListedZone,
    Zone,
)
from kuberemedy.areas.firewall.model.readers.summary import SummaryTable
from kuberemedy.areas.firewall.model.ruleset import FILTER_HOOKS, Table
from kuberemedy.areas.firewall.model.syntax import firewalld_rich, iptables_syntax

_ACCEPT = "-j ACCEPT"
_POLICIES = dict.fromkeys(FILTER_HOOKS, "ACCEPT")
_NOT_SHOWN = "firewalld's zones do not show that (`nft list ruleset` prints it)"
_PARTS = ("pre", "deny", "allow", "post")
_CALLED = re.compile(r"-[jg] ((?:IN|FWD|OUT)_\S+|\w+_(?:direct|ZONES))")
_MAC = re.compile(r"(?:\w\w:){5}\w\w")
_TABLE = re.compile(r"(?<!\S)(?:-t|--table) (\S+)")
_COMMAND = re.compile(r"(?<!\S)(-[AIN]|--append|--insert|--new-chain) (\S+)(?: \d+\b)?")


class _Line(NamedTuple):
    chain: str
    match: str
    target: str = ""
    # What it also tests, if the configuration names that and does not show it.
    hidden: str = ""


def filter_tables(stored: Configuration, family: int, source: str) -> list[Table]:
    """On the nftables backend, direct rules are a layer of their own that overrules nothing."""
    writer = _Writer(stored, family)
    calls = [_Line(base, "", f"-j {base}_direct") for base in FILTER_HOOKS]
    zones, direct = list(writer.lines()), list(writer.direct_lines())
    layers = [zones + direct] if stored.backend == "iptables" else [zones, calls + direct]
    inserted, appended, made = writer.passthroughs()
    layers[-1] = [*inserted, *layers[-1], *appended]
    made += (chain.chain for chain in stored.direct.chains if chain.table == "filter")
    return [_table(SummaryTable(source, family, None, _POLICIES), each, made) for each in layers]


def of_listing(listed: Configuration, family: int, source: str) -> Table:
    """For the zones alone, as firewall-cmd prints them."""
    unseen = _Line("FORWARD", "", "-j ACCEPT", "a policy or a plugin's rule")
    lines = [unseen, *_Writer(listed, family, is_listing=True).lines()]
    return _table(SummaryTable(source, family, "firewalld", _POLICIES), lines)


def check(listed: Zone) -> None:
    """Raises ValueError if a port, an address or a rich rule of a pasted zone is malformed."""
    fields.networks(filter(_is_network, listed.sources), 4)
    alone = Configuration(default_zone="alone", zones={"alone": listed})
    for family in (4, 6):
        list(_Writer(alone, family, is_listing=True).lines())


def _table(table: SummaryTable, lines: list[_Line], chains: Iterable[str] = ()) -> Table:
    called = filter(None, (_CALLED.search(f"{each.match} {each.target}") for each in lines))
    for name in (*chains, *(found[1] for found in called)):
        table.declare(name)
    for chain, match, target, hidden in lines:
        if hidden:
            table.add_hidden(chain, hidden, target, _NOT_SHOWN, match)
        else:
            table.add(chain, f"{match} {target}")
    return table.finish()


class _Writer:
    def __init__(self, stored: Configuration, family: int, *, is_listing: bool = False) -> None:
        self._stored = stored
        self._family = family
        self._is_listing = is_listing
        self._icmp = f"-p {fields.protocol_name(fields.ICMP_OF[family])}"

    def lines(self) -> Iterator[_Line]:
        bindings = self._bindings()
        for base, prefix in (("INPUT", "IN"), ("FORWARD", "FWD")):
            yield _Line(base, "-m conntrack --ctstate RELATED,ESTABLISHED,DNAT", _ACCEPT)
            yield _Line(base, "-i lo", _ACCEPT)
            yield from (_Line(base, "", f"-j {base}_{part}") for part in ("direct", "ZONES"))
            if base == "FORWARD":
                yield from self._between_unbound_interfaces()
            for name, match, hidden in bindings:
                yield _Line(f"{base}_ZONES", match, f"-g {prefix}_{name}", hidden)
            if not self._stored.default_zone:
                yield _Line(base, "", _ACCEPT, "the default zone")
            yield _Line(base, "", "-j REJECT")
        yield _Line("OUTPUT", "-m conntrack --ctstate RELATED,ESTABLISHED", _ACCEPT)
        yield from (_Line("OUTPUT", "-o lo", _ACCEPT), _Line("OUTPUT", "", "-j OUTPUT_direct"))
        for is_early in (True, False):
            yield from self._policy_jumps("OUTPUT", "OUT", {"HOST"}, is_early=is_early)
        for name in dict.fromkeys(name for name, _, _ in bindings):
            yield from self._zone(name, self._stored.zones.get(name, Zone()))
        for (name, policy), prefix in product(self._stored.policies.items(), ("IN", "FWD", "OUT")):
            chain = f"{prefix}_policy_{name}"
            if self._stored.default_zone in policy.egress_zones:
                yield from self._to_default_zone(f"{prefix}_default_{name}", chain)
            yield from self._allowances(chain, policy)
            if policy.target != "CONTINUE":
                yield _Line(chain, "", _target(policy.target))

    def direct_lines(self) -> Iterator[_Line]:
        for rule in sorted(self._stored.direct.rules, key=lambda each: each.priority):
            if (rule.ipv, rule.table, rule.invalid) == (f"ipv{self._family}", "filter", ""):
                chain = f"{rule.chain}_direct" if rule.chain in FILTER_HOOKS else rule.chain
                yield _Line(chain, iptables_syntax.joined(rule.args))

    def passthroughs(self) -> tuple[list[_Line], list[_Line], list[str]]:
        """The rules above firewalld's own, those below, and new chains. Numbers are ignored."""
        found: dict[str, list[_Line]] = {"I": [], "A": [], "N": []}
        for each in self._stored.direct.passthroughs:
            text = iptables_syntax.joined(each.args)
            table, command = _TABLE.search(text), _COMMAND.search(text)
            is_filter = table is None or table[1] == "filter"
            if command and is_filter and (each.ipv, each.invalid) == (f"ipv{self._family}", ""):
                rest = _TABLE.sub("", _COMMAND.sub("", text, 1), 1)
                found[command[1].lstrip("-")[0].upper()].append(_Line(command[2], rest))
        return found["I"][::-1], found["A"], [line.chain for line in found["N"]]

    def _between_unbound_interfaces(self) -> Iterator[_Line]:
        """From firewalld 2, no policy applies where neither end is bound to a zone."""
        if not re.match(r"[2-9]|\d\d", self._stored.version):
            return
        yield _Line("FORWARD_ZONES", "", "-j FWD_unbound")
        for zone in self._stored.zones.values():
            for options in (("-s", "-i"), ("-d", "-o")):
                for matches in self._members(zone, *options):
                    yield from (_Line("FWD_unbound", match, "-j RETURN") for match in matches)
        target = self._stored.zones.get(self._stored.default_zone, Zone()).target
        yield _Line("FWD_unbound", "", _target(target))

    def _to_default_zone(self, chain: str, policy: str) -> Iterator[_Line]:
        """The default zone has every destination that no other zone claims."""
        others = [z for name, z in self._stored.zones.items() if name != self._stored.default_zone]
        own = self._stored.zones.get(self._stored.default_zone, Zone())
        # A zone's sources come before any zone's interfaces.
        for by_interface in (0, 1):
            for zone in (own, *others):
                verdict = f"-g {policy}" if zone is own else "-j RETURN"
                matches = self._members(zone, "-d", "-o")[by_interface]
                yield from (_Line(chain, match, verdict) for match in matches)
        yield _Line(chain, "", f"-g {policy}")

    def _bindings(self) -> list[tuple[str, str, str]]:
        """firewalld goes by priority, then sources before interfaces, then by the zone's name."""
        claims = []
        for name, zone in self._stored.zones.items():
            for by_interface, matches in enumerate(self._members(zone, "-s", "-i")):
                claims += [(zone.ingress_priority, by_interface, name, m, "") for m in matches]
            unknown = (s for s in zone.sources if self._is_listing and not _is_network(s))
            claims += [(zone.ingress_priority, 0, name, "", f"from {each}") for each in unknown]
        default = [(self._stored.default_zone, "", "")] if self._stored.default_zone else []
        return [*(claim[2:] for claim in sorted(claims)), *default]

    def _members(self, zone: Zone, address: str, device: str) -> tuple[list[str], list[str]]:
        return (
            [f"{address} {cidr}" for cidr in self._cidrs(zone.sources)],
            [f"{device} {name.replace('*', '+')}" for name in zone.interfaces],
        )

    def _cidrs(self, sources: Iterable[str], *, inverted: bool = False) -> list[str]:
        values = ranges.union(self._stored.addresses(each, self._family) for each in sources)
        if inverted:
            values = ranges.subtract(((0, fields.SRC[self._family].top),), values)
        return fields.cidrs(values, self._family)

    def _zone(self, name: str, zone: Zone) -> Iterator[_Line]:
        for prefix in ("IN", "FWD"):
            chain = f"{prefix}_{name}"
            yield from self._policy_jumps(chain, prefix, {name, "ANY"}, is_early=True)
            if prefix == "IN":
                yield from self._allowances(chain, zone)
            elif zone.forward:
                for matches in self._members(zone, "-d", "-o"):
                    yield from (_Line(chain, match, _ACCEPT) for match in matches)
            yield from self._policy_jumps(chain, prefix, {name, "ANY"}, is_early=False)
            if (prefix, zone.target) == ("IN", "default"):
                yield _Line(chain, self._icmp, _ACCEPT)
            yield _Line(chain, "", _target(zone.target))

    def _policy_jumps(
        self, chain: str, prefix: str, ingress: set[str], *, is_early: bool
    ) -> Iterator[_Line]:
        for name, policy in sorted(self._stored.policies.items(), key=lambda p: p[1].priority):
            applies = not policy.disable and ingress & {*policy.ingress_zones}
            if not applies or (policy.priority < 0) != is_early:
                continue
            for egress in policy.egress_zones:
                if (egress == "HOST") != (prefix == "IN"):
                    continue
                matches = [""]
                if egress == self._stored.default_zone:
                    yield _Line(chain, "", f"-j {prefix}_default_{name}")
                    continue
                if egress not in ("HOST", "ANY"):
                    by = self._members(self._stored.zones.get(egress, Zone()), "-d", "-o")
                    matches = [*by[0], *by[1]]
                yield from (_Line(chain, match, f"-j {prefix}_policy_{name}") for match in matches)

    def _allowances(self, chain: str, allowed: Allowances) -> Iterator[_Line]:
        yield from (_Line(chain, "", f"-j {chain}_{part}") for part in _PARTS)
        plain = [*_ports(allowed.ports), *_ports(allowed.source_ports, "--sport")]
        plain += (f"-p {name}" for name in allowed.protocols)
        for name in allowed.services:
            if name in self._stored.services:
                plain += self._service(name)
            else:
                yield _Line(f"{chain}_allow", "", _ACCEPT, f"the service {name}")
        yield from (_Line(f"{chain}_allow", match, _ACCEPT) for match in dict.fromkeys(plain))
        rich = (each for text in allowed.rich_rules for each in self._rich_rule(chain, text))
        yield from (line for _, line in sorted(rich, key=itemgetter(0)))
        if isinstance(allowed, ListedZone) and allowed.blocks_icmp:
            yield _Line(f"{chain}_deny", self._icmp, "-j REJECT", "the ICMP blocks")

    def _service(self, name: str) -> list[str]:
        service = self._stored.services[name]
        return [*_ports(service.ports), *(f"-p {each}" for each in service.protocols)]

    def _rich_rule(self, chain: str, text: str) -> Iterator[tuple[int, _Line]]:
        """Its lines, each with its priority."""
        try:
            rule = firewalld_rich.element(text)
        except ValueError:
            yield 0, _Line(f"{chain}_deny", "", "-j REJECT", text)
            return
        verdict = next((part for part in rule if part.tag in ("accept", "drop", "reject")), None)
        if verdict is None or rule.get("family") not in (None, f"ipv{self._family}"):
            return
        priority, part = (
            int(rule.get("priority", 0)),
            "allow" if verdict.tag == "accept" else "deny",
        )
        chain += f"_{part if priority == 0 else 'pre' if priority < 0 else 'post'}"
        hidden: list[str] = []
        choices = [self._rich_part(each, hidden) for each in rule]
        choices += ([f"-m limit --limit {each.get('value')}"] for each in verdict.findall("limit"))
        for words in product(*choices):
            match = " ".join(filter(None, words))
            yield priority, _Line(chain, match, f"-j {verdict.tag.upper()}", ", ".join(hidden))

    def _rich_part(self, part: Element, hidden: list[str]) -> list[str]:
        """The matches of which one must hold. What cannot be written is added to `hidden`."""
        tag, values, name = part.tag, part.attrib, part.get("name", "")
        if "address" in values:
            fields.network(values["address"])
            return [f"{'! ' if 'invert' in values else ''}-{tag[0]} {values['address']}"]
        if "ipset" in values and not self._is_listing:
            cidrs = self._cidrs([f"ipset:{values['ipset']}"], inverted="invert" in values)
            return [f"-{tag[0]} {each}" for each in cidrs]
        if tag in ("port", "source-port"):
            port = f"{part.get('port')}/{part.get('protocol')}"
            return _ports([port], "--dport" if tag == "port" else "--sport")
        if tag == "service" and name in self._stored.services:
            return self._service(name)
        if tag == "icmp-type":
            return [f"{self._icmp} --icmp{'v6' if self._family == 6 else ''}-type {name}"]
        if tag in ("source", "destination", "service"):
            hidden.append(f"the service {name}" if name else firewalld_rich.text(part))
        return [f"-p {part.get('value')}" if tag == "protocol" else ""]


def _target(name: str) -> str:
    return f"-j {'REJECT' if name in ('default', '%%REJECT%%') else name}"


def _is_network(source: str) -> bool:
    return not (source.startswith("ipset:") or _MAC.fullmatch(source))


def _ports(ports: Iterable[str], option: str = "--dport") -> list[str]:
    found = []
    for port in ports:
        span, _, protocol = port.partition("/")
        if protocol not in ("tcp", "udp", "sctp", "dccp"):
            raise ValueError(f"{port!r} is not a port and its protocol")
        found.append(f"-p {protocol} {option} {fields.ports_text(fields.ports(span), ':')}")
    return found
