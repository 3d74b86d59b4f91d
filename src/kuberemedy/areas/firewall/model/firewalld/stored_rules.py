"""The filter rules that firewalld would write from a configuration, in iptables' syntax.

They are for the model alone: to tell what firewalld will block when it starts or reloads.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import product

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.firewalld.config import (
    Allowances,
    Configuration,
    Service,
    Zone,
)
from kuberemedy.areas.firewall.model.readers import read_dump
from kuberemedy.areas.firewall.model.readers.tables import Heading
from kuberemedy.areas.firewall.model.ruleset import FILTER_HOOKS, Table
from kuberemedy.areas.firewall.model.syntax import firewalld_rich, iptables_syntax

_VERDICTS = {"accept": "ACCEPT", "drop": "DROP", "reject": "REJECT"}
_TARGETS = {"default": "REJECT", "%%REJECT%%": "REJECT"}
# The model does not know this match, so it treats the rule as undecided.
_UNDECIDED = "-m rich"
_TABLE = re.compile(r"(?<!\S)(?:-t|--table) (\S+)")
_COMMAND = re.compile(r"(?<!\S)(-[AIN]|--append|--insert|--new-chain) (\S+)(?: \d+\b)?")


def filter_tables(stored: Configuration, family: int, source: str) -> list[Table]:
    """On the nftables backend, direct rules are a layer of their own that overrules nothing."""
    writer = _Writer(stored, family)
    calls = [f"-A {base} -j {base}_direct" for base in FILTER_HOOKS]
    zones, direct = list(writer.lines()), list(writer.direct_lines())
    layers = [zones + direct] if stored.backend == "iptables" else [zones, calls + direct]
    inserted, appended = writer.passthroughs()
    layers[-1] = [*inserted, *layers[-1], *appended]
    return [_table(lines, stored, family, source) for lines in layers]


def _table(lines: list[str], stored: Configuration, family: int, source: str) -> Table:
    chains = dict.fromkeys(
        re.findall(r"-[Ajg] ((?:IN|FWD|OUT)_\S+|\w+_(?:direct|ZONES))", " ".join(lines))
    )
    chains.update(dict.fromkeys(c.chain for c in stored.direct.chains if c.table == "filter"))
    made = (line.removeprefix("-N ") for line in lines if line.startswith("-N "))
    declared = (f":{name} - [0:0]" for name in dict.fromkeys([*chains, *made]))
    rules = (line for line in lines if not line.startswith("-N "))
    text = "\n".join(["*filter", *declared, *rules, "COMMIT"])
    return read_dump(text, source, Heading("filter", family)).tables[0]


class _Writer:
    def __init__(self, stored: Configuration, family: int) -> None:
        self._stored = stored
        self._family = family

    def lines(self) -> Iterator[str]:
        for base, prefix in (("INPUT", "IN"), ("FORWARD", "FWD")):
            yield f"-A {base} -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT"
            yield f"-A {base} -i lo -j ACCEPT"
            yield from (f"-A {base} -j {base}_direct", f"-A {base} -j {base}_ZONES")
            if base == "FORWARD":
                yield from self._between_unbound_interfaces()
            yield from (f"-A {base}_ZONES {match} -g {prefix}_{z}" for match, z in self._bindings())
        yield "-A OUTPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"
        yield from ("-A OUTPUT -o lo -j ACCEPT", "-A OUTPUT -j OUTPUT_direct")
        for is_early in (True, False):
            yield from self._policy_jumps("OUTPUT", "OUT", {"HOST"}, is_early=is_early)
        for name in dict.fromkeys(name for _, name in self._bindings()):
            yield from self._zone(name, self._stored.zones.get(name, Zone()))
        for (name, policy), prefix in product(self._stored.policies.items(), ("IN", "FWD", "OUT")):
            if self._stored.default_zone in policy.egress_zones:
                yield from self._to_default_zone(
                    f"{prefix}_default_{name}", f"{prefix}_policy_{name}"
                )
            yield from self._allowances(f"{prefix}_policy_{name}", policy)
            if policy.target != "CONTINUE":
                yield f"-A {prefix}_policy_{name} -j {_TARGETS.get(policy.target, policy.target)}"

    def direct_lines(self) -> Iterator[str]:
        for rule in sorted(self._stored.direct.rules, key=lambda each: each.priority):
            if (rule.ipv, rule.table, rule.invalid) == (f"ipv{self._family}", "filter", ""):
                chain = f"{rule.chain}_direct" if rule.chain in FILTER_HOOKS else rule.chain
                yield f"-A {chain} {iptables_syntax.joined(rule.args)}"

    def passthroughs(self) -> tuple[list[str], list[str]]:
        """The lines that go above firewalld's own, and those below. A rule's number is ignored."""
        inserted: list[str] = []
        appended: list[str] = []
        for each in self._stored.direct.passthroughs:
            text = iptables_syntax.joined(each.args)
            table, command = _TABLE.search(text), _COMMAND.search(text)
            is_filter = table is None or table[1] == "filter"
            if command and is_filter and (each.ipv, each.invalid) == (f"ipv{self._family}", ""):
                rest = _TABLE.sub("", _COMMAND.sub("", text, 1), 1)
                verb = command[1].lstrip("-")[0].upper()
                if verb == "I":
                    inserted.insert(0, f"-A {command[2]} {rest}")
                else:
                    appended.append(f"-{verb} {command[2]} {rest}".strip())
        return inserted, appended

    def _between_unbound_interfaces(self) -> Iterator[str]:
        """From firewalld 2, no policy applies where neither end is bound to a zone."""
        if not re.match(r"[2-9]|\d\d", self._stored.version):
            return
        yield "-A FORWARD_ZONES -j FWD_unbound"
        for zone in self._stored.zones.values():
            for options in (("-s", "-i"), ("-d", "-o")):
                for matches in self._members(zone, *options):
                    yield from (f"-A FWD_unbound {match} -j RETURN" for match in matches)
        target = self._stored.zones.get(self._stored.default_zone, Zone()).target
        yield f"-A FWD_unbound -j {_TARGETS.get(target, target)}"

    def _to_default_zone(self, chain: str, policy: str) -> Iterator[str]:
        """The default zone has every destination that no other zone claims."""
        others = [z for name, z in self._stored.zones.items() if name != self._stored.default_zone]
        own = self._stored.zones.get(self._stored.default_zone, Zone())
        # A zone's sources come before any zone's interfaces.
        for by_interface in (0, 1):
            for zone in (own, *others):
                verdict = f"-g {policy}" if zone is own else "-j RETURN"
                matches = self._members(zone, "-d", "-o")[by_interface]
                yield from (f"-A {chain} {match} {verdict}" for match in matches)
        yield f"-A {chain} -g {policy}"

    def _bindings(self) -> list[tuple[str, str]]:
        claims = [
            (zone.ingress_priority, by_interface, name, match)
            for name, zone in self._stored.zones.items()
            for by_interface, matches in enumerate(self._members(zone, "-s", "-i"))
            for match in matches
        ]
        return [
            *((match, name) for *_, name, match in sorted(claims)),
            ("", self._stored.default_zone),
        ]

    def _members(self, zone: Zone, address: str, device: str) -> tuple[list[str], list[str]]:
        return (
            [f"{address} {cidr}" for cidr in self._cidrs(zone.sources)],
            [f"{device} {name.replace('*', '+')}" for name in zone.interfaces],
        )

    def _cidrs(self, sources: Iterable[str], *, inverted: bool = False) -> list[str]:
        values = ranges.union(self._stored.addresses(each, self._family) for each in sources)
        everything = ((0, fields.SRC[self._family].top),)
        return fields.cidrs(
            ranges.subtract(everything, values) if inverted else values, self._family
        )

    def _zone(self, name: str, zone: Zone) -> Iterator[str]:
        for prefix in ("IN", "FWD"):
            chain = f"{prefix}_{name}"
            yield from self._policy_jumps(chain, prefix, {name, "ANY"}, is_early=True)
            if prefix == "IN":
                yield from self._allowances(chain, zone)
            elif zone.forward:
                for matches in self._members(zone, "-d", "-o"):
                    yield from (f"-A {chain} {match} -j ACCEPT" for match in matches)
            yield from self._policy_jumps(chain, prefix, {name, "ANY"}, is_early=False)
            if (prefix, zone.target) == ("IN", "default"):
                yield f"-A {chain} -p {'icmp' if self._family == 4 else 'ipv6-icmp'} -j ACCEPT"
            yield f"-A {chain} -j {_TARGETS.get(zone.target, zone.target)}"

    def _policy_jumps(
        self, chain: str, prefix: str, ingress: set[str], *, is_early: bool
    ) -> Iterator[str]:
        for name, policy in sorted(self._stored.policies.items(), key=lambda p: p[1].priority):
            applies = not policy.disable and ingress & {*policy.ingress_zones}
            if not applies or (policy.priority < 0) != is_early:
                continue
            for egress in policy.egress_zones:
                if (egress == "HOST") != (prefix == "IN"):
                    continue
                matches = [""]
                if egress == self._stored.default_zone:
                    yield f"-A {chain} -j {prefix}_default_{name}"
                    continue
                if egress not in ("HOST", "ANY"):
                    by = self._members(self._stored.zones.get(egress, Zone()), "-d", "-o")
                    matches = [*by[0], *by[1]]
                yield from (f"-A {chain} {match} -j {prefix}_policy_{name}" for match in matches)

    def _allowances(self, chain: str, allowed: Allowances) -> Iterator[str]:
        plain = [*_ports(allowed.ports), *_ports(allowed.source_ports, "--sport")]
        plain += [f"-p {name}" for name in allowed.protocols]
        plain += [match for name in allowed.services for match in self._service(name)]
        rules = [(0, True, f"{match} -j ACCEPT") for match in plain]
        rules += [rule for text in allowed.rich_rules for rule in self._rich_rule(text)]
        return (f"-A {chain} {text}" for _, _, text in sorted(rules, key=lambda rule: rule[:2]))

    def _service(self, name: str) -> list[str]:
        service = self._stored.services.get(name, Service())
        return [*_ports(service.ports), *(f"-p {protocol}" for protocol in service.protocols)]

    def _rich_rule(self, text: str) -> Iterator[tuple[int, bool, str]]:
        """Its priority, whether it accepts, and its text: the order that firewalld gives it."""
        try:
            rule = firewalld_rich.element(text)
        except ValueError:
            yield 0, False, f"{_UNDECIDED} -j REJECT"
            return
        verdict = next((_VERDICTS[part.tag] for part in rule if part.tag in _VERDICTS), None)
        if verdict is None or rule.get("family") not in (None, f"ipv{self._family}"):
            return
        choices = [self._rich_part(part.tag, part.attrib) for part in rule]
        for matches in product(*choices):
            words = " ".join(filter(None, [*matches, "-j", verdict]))
            yield int(rule.get("priority", 0)), verdict == "ACCEPT", words

    def _rich_part(self, tag: str, values: dict[str, str]) -> list[str]:
        if tag in ("source", "destination") and "mac" not in values:
            named = values.get("address") or f"ipset:{values.get('ipset')}"
            return [f"-{tag[0]} {c}" for c in self._cidrs([named], inverted="invert" in values)]
        if tag in ("port", "source-port"):
            port = f"{values['port']}/{values['protocol']}"
            return _ports([port], "--dport" if tag == "port" else "--sport")
        if tag == "service":
            return self._service(values["name"])
        if tag == "protocol":
            return [f"-p {values['value']}"]
        if tag == "icmp-type":
            return []
        return [_UNDECIDED if tag == "source" else ""]


def _ports(ports: Iterable[str], option: str = "--dport") -> list[str]:
    pairs = (port.split("/") for port in ports)
    return [
        f"-p {name} {option} {fields.ports_text(fields.ports(span), ':')}" for span, name in pairs
    ]
