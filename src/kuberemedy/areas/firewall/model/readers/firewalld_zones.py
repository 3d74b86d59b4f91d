"""Reads `firewall-cmd --list-all` and `--list-all-zones` into the rules that firewalld loads."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from xml.etree.ElementTree import Element

from kuberemedy.areas.firewall.model import fields
from kuberemedy.areas.firewall.model.readers import firewalld_services
from kuberemedy.areas.firewall.model.readers.summary import Lines, Summary, SummaryTable
from kuberemedy.areas.firewall.model.syntax import firewalld_rich
from kuberemedy.core.errors import InputError
from kuberemedy.inputs.pastes.characters import OMISSION

_NAME = re.compile(r"([\w+/-]+)(?: \(((?:default|active)(?:, active)?)\))?")
_KEY = re.compile(
    r"(target|(?:in|e)gress-priority|icmp-block-inversion|interfaces|sources|services|ports"
    r"|protocols|forward|masquerade|forward-ports|source-ports|icmp-blocks|rich rules|summary"
    r"|description):(?: (.*))?"
)
_FIRST_KEYS = ("target: ", "summary:", "interfaces:")
_LISTS = ("interfaces", "sources", "services", "ports", "protocols", "source-ports")
_TARGETS = {
    "default": "REJECT", "%%REJECT%%": "REJECT", "REJECT": "REJECT", "DROP": "DROP",
    "ACCEPT": "ACCEPT",
}  # fmt: skip
_RICH_RULE = re.compile(r"rule (?:[\w-]+ )?\w+=")
_REST_OF_A_RULE = re.compile(r'(?:[\w-]+ )?[\w-]+="|(?:accept|drop|reject)$')
_PARTS = ("pre", "deny", "allow", "post")
_MAC = re.compile(r"(?:\w\w:){5}\w\w")
_NOT_SHOWN = "a zone's listing does not show that (`nft list ruleset` prints it)"
_ICMP = {4: "icmp", 6: "ipv6-icmp"}


@dataclass
class _Zone:
    name: str
    marks: str
    line: int
    values: dict[str, list[str]] = field(default_factory=dict)
    rich_rules: list[tuple[int, str]] = field(default_factory=list)
    has_ended: bool = False

    def get(self, key: str) -> list[str]:
        return self.values.get(key, [])

    def add(self, number: int, line: str) -> None:
        """Any text may follow a zone. Within it, a line with no key continues a wrapped one."""
        last = "" if self.has_ended else next(reversed(self.values), "")
        found, is_last = _KEY.fullmatch(line), last == "rich rules"
        if OMISSION.match(line) or (self.has_ended and _RICH_RULE.match(line)):
            raise ValueError("the zone is cut short or shortened here")
        if found and not (is_last or self.has_ended):
            self.values[found[1]] = (found[2] or "").split()
            self.rich_rules += [(number, found[2])] if found[1] == "rich rules" and found[2] else []
        elif last in _LISTS:
            self.values[last] += line.split()
        elif is_last and line.startswith("rule "):
            self.rich_rules.append((number, line))
        elif is_last and self.rich_rules and _REST_OF_A_RULE.match(line):
            first, text = self.rich_rules.pop()
            self.rich_rules.append((first, f"{text} {line}"))
        elif is_last:
            self.has_ended = True

    @property
    def target(self) -> str:
        return "".join(self.get("target")) or "default"


def starts_at(lines: Lines, index: int) -> bool:
    """A policy has a priority where a zone has its target."""
    if not _NAME.fullmatch(lines[index][1]):
        return False
    below = [line for _, line in lines[index + 1 : index + 17] if line]
    has_keys = any(line.startswith(("services:", "icmp-block-inversion:")) for line in below)
    return has_keys and below[0].startswith(_FIRST_KEYS)


def read(lines: Lines, source: str, *, names_zones: bool) -> Summary:
    """`names_zones` says that the command had --zone, so the default zone may be missing."""
    zones = _zones(lines, source)
    default, is_guess = _default(zones, names_zones)
    gap = "firewalld's zones do not show its policies, its direct rules or other programs' rules."
    if not {"trusted", "block", "drop"} <= {zone.name for zone in zones}:
        gap += " It was assumed that no other zone is active (--list-all-zones prints them all)."
    if default and is_guess:
        gap += f" The default zone was assumed to be {default.name}."
    tables = [_Writer(source, family).table(zones, default).finish() for family in (4, 6)]
    return Summary(tables, f"{gap} `nft list ruleset` and `iptables-save` print all the rules.")


def _zones(lines: Lines, source: str) -> list[_Zone]:
    zones: list[_Zone] = []
    for index, (number, line) in enumerate(lines):
        where = f"{source}, line {number}"
        if starts_at(lines, index) and (name := _NAME.fullmatch(line)):
            if any(zone.name == name[1] for zone in zones):
                problem = f"the zone {name[1]} is listed again"
                raise InputError(f"{where}: {problem}. Put each listing in its own file.")
            zones.append(_Zone(name[1], name[2] or "", number))
        elif line:
            try:
                zones[-1].add(number, line)
            except ValueError as error:
                raise InputError(f"{where}: {error}.") from None
    for zone in zones:
        where = f"{source}, line {zone.line}"
        if missing := [k for k in (*_LISTS[:4], "rich rules") if k not in zone.values]:
            raise InputError(
                f"{where}: the zone {zone.name} is cut short: it has no line `{missing[0]}:`. Give"
                " the whole output, or that of `nft list ruleset`."
            )
        if zone.target not in _TARGETS:
            raise InputError(f"{where}: {zone.target} is not a zone's target.")
    return zones


def _default(zones: Sequence[_Zone], names_zones: bool) -> tuple[_Zone | None, bool]:
    """The zone of the devices that are in no zone, and whether that is a guess."""
    if marked := next((zone for zone in zones if "default" in zone.marks), None):
        return marked, False
    if len(zones) == 1 and not names_zones:
        return zones[0], False
    # The usual default may be unused, while another zone holds the node's device.
    with_devices = [zone for zone in zones if zone.get("interfaces") and zone.target != "ACCEPT"]
    public = [zone for zone in zones if zone.name == "public"]
    return next(
        iter([*(z for z in public if z in with_devices), *with_devices, *public]), None
    ), True


class _Writer:
    def __init__(self, source: str, family: int) -> None:
        self._source, self._family = source, family
        policies = dict.fromkeys(("INPUT", "FORWARD", "OUTPUT"), "ACCEPT")
        self._table = SummaryTable(source, family, "firewalld", policies)

    def table(self, zones: Sequence[_Zone], default: _Zone | None) -> SummaryTable:
        table = self._table
        used = [z for z in zones if z is default or z.get("interfaces") or z.get("sources")]
        table.add_hidden("FORWARD", "a policy or a plugin's rule", "ACCEPT", _NOT_SHOWN)
        for base, prefix in (("INPUT", "IN"), ("FORWARD", "FWD")):
            table.add(base, "-m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT")
            table.add(base, "-i lo -j ACCEPT")
            table.call(base, f"{base}_direct")
            table.call(base, f"{base}_ZONES")
            for zone in used:
                try:
                    (self._input if base == "INPUT" else self._forward)(zone)
                except ValueError as error:
                    where = f"{self._source}, line {zone.line}"
                    raise InputError(f"{where}: in the zone {zone.name}, {error}.") from None
            self._dispatch(f"{base}_ZONES", prefix, used)
            if default:
                table.call(f"{base}_ZONES", f"{prefix}_{default.name}", how="-g")
            else:
                table.add_hidden(base, "the default zone", "ACCEPT", _NOT_SHOWN)
            table.add(base, "-j REJECT")
        return table

    def _dispatch(self, chain: str, prefix: str, zones: Sequence[_Zone]) -> None:
        """firewalld goes by priority, then sources before interfaces, then by the zone's name."""
        claims = [
            (int("".join(zone.get("ingress-priority")) or 0), key != "sources", zone.name, member)
            for zone in zones
            for key in ("sources", "interfaces")
            for member in zone.get(key)
        ]
        for _, is_device, name, member in sorted(claims):
            called = f"{prefix}_{name}"
            if is_device:
                self._table.call(chain, called, f"-i {member.replace('*', '+')}", "-g")
            elif not _is_network(member):
                self._table.add_hidden(chain, f"from {member}", called, _NOT_SHOWN, how="-g")
            elif fields.network(member)[0] == self._family:
                self._table.call(chain, called, f"-s {member}", "-g")

    def _forward(self, zone: _Zone) -> None:
        chain = f"FWD_{zone.name}"
        own = [each for each in zone.get("sources") if _is_network(each)]
        matches = [f"-d {each}" for each in own if fields.network(each)[0] == self._family]
        matches += (f"-o {name.replace('*', '+')}" for name in zone.get("interfaces"))
        for match in matches if zone.get("forward") == ["yes"] else ():
            self._table.add(chain, f"{match} -j ACCEPT", zone.line)
        self._table.add(chain, f"-j {_TARGETS[zone.target]}")

    def _input(self, zone: _Zone) -> None:
        table, chain = self._table, f"IN_{zone.name}"
        if self._family == 6:
            # The policy allow-host-ipv6, which comes with firewalld.
            for kind in (134, 135, 136):
                table.add(chain, f"-p ipv6-icmp --icmpv6-type {kind} -j ACCEPT")
        for part in _PARTS:
            table.call(chain, f"{chain}_{part}")
        matches = [*_ports(zone.get("ports")), *_ports(zone.get("source-ports"), "--sport")]
        matches += (f"-p {name}" for name in zone.get("protocols"))
        for name in zone.get("services"):
            if name in firewalld_services.PORTS:
                matches += _ports(firewalld_services.PORTS[name].split())
            else:
                table.add_hidden(f"{chain}_allow", f"the service {name}", "ACCEPT", _NOT_SHOWN)
        for match in dict.fromkeys(matches):
            table.add(f"{chain}_allow", f"{match} -j ACCEPT", zone.line)
        rules = [(_rich_rule(text), number) for number, text in zone.rich_rules]
        for rule, number in sorted(rules, key=lambda pair: int(pair[0].get("priority", 0))):
            if rule.get("family") in (None, f"ipv{self._family}"):
                self._add_rich_rule(chain, rule, number)
        icmp = f"-p {_ICMP[self._family]}"
        if zone.get("icmp-blocks") or zone.get("icmp-block-inversion") == ["yes"]:
            table.add_hidden(f"{chain}_deny", "the ICMP blocks", "REJECT", _NOT_SHOWN, icmp)
        if zone.target == "default":
            table.add(chain, f"{icmp} -j ACCEPT")
        table.add(chain, f"-j {_TARGETS[zone.target]}")

    def _add_rich_rule(self, chain: str, rule: Element, number: int) -> None:
        verdict = next((p for p in rule if p.tag in ("accept", "drop", "reject")), None)
        if verdict is None:
            return
        priority, target = int(rule.get("priority", 0)), verdict.tag.upper()
        part = "allow" if target == "ACCEPT" else "deny"
        chain += f"_{part if priority == 0 else 'pre' if priority < 0 else 'post'}"
        hidden: list[str] = []
        choices = [list(self._rich_matches(each, hidden)) or [""] for each in rule]
        if (limit := verdict.find("limit")) is not None:
            choices.append([f"-m limit --limit {limit.get('value')}"])
        for words in product(*choices):
            match = " ".join(filter(None, words))
            if hidden:
                self._table.add_hidden(chain, ", ".join(hidden), target, _NOT_SHOWN, match)
            else:
                self._table.add(chain, f"{match} -j {target}", number)

    def _rich_matches(self, part: Element, hidden: list[str]) -> Iterator[str]:
        """The matches of which one must hold. What cannot be written is added to `hidden`."""
        name = part.get("name", "")
        if address := part.get("address"):
            yield f"{'! ' if part.get('invert') else ''}-{part.tag[0]} {address}"
        elif part.tag in ("source", "destination"):
            hidden.append(firewalld_rich.text(part))
        elif part.tag in ("port", "source-port"):
            port = f"{part.get('port')}/{part.get('protocol')}"
            yield from _ports([port], "--dport" if part.tag == "port" else "--sport")
        elif part.tag == "protocol":
            yield f"-p {part.get('value')}"
        elif part.tag == "service" and name in firewalld_services.PORTS:
            yield from _ports(firewalld_services.PORTS[name].split())
        elif part.tag in ("service", "icmp-type"):
            hidden.append(f"the {part.tag} {name}")
            yield f"-p {_ICMP[self._family]}" if part.tag == "icmp-type" else ""


def _rich_rule(text: str) -> Element:
    rule = firewalld_rich.element(text)
    if all(part.tag in ("source", "destination", "port", "service", "protocol") for part in rule):
        raise ValueError(f"this rich rule is cut short: {text[:200]}")
    return rule


def _is_network(source: str) -> bool:
    return not (source.startswith("ipset:") or _MAC.fullmatch(source))


def _ports(ports: Sequence[str], option: str = "--dport") -> Iterator[str]:
    for port in ports:
        span, _, protocol = port.partition("/")
        if protocol not in ("tcp", "udp", "sctp", "dccp"):
            raise ValueError(f"{port!r} is not a port and its protocol")
        yield f"-p {protocol} {option} {fields.ports_text(fields.ports(span), ':')}"
