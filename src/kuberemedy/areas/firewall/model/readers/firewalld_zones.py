"""Reads `firewall-cmd --list-all` and `--list-all-zones` into the rules that firewalld loads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kuberemedy.areas.firewall.model.firewalld import stored_rules
from kuberemedy.areas.firewall.model.firewalld.config import (
    Configuration,
    ListedZone,
    Policy,
    Service,
    Zone,
)
from kuberemedy.areas.firewall.model.readers import firewalld_services
from kuberemedy.areas.firewall.model.readers.summary import Lines, Summary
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
_TARGETS = ("default", "%%REJECT%%", "REJECT", "DROP", "ACCEPT")
_RICH_RULE = re.compile(r"rule (?:[\w-]+ )?\w+=")
_REST_OF_A_RULE = re.compile(r'(?:[\w-]+ )?[\w-]+="|(?:accept|drop|reject)$')
_SERVICES = {name: Service(ports.split()) for name, ports in firewalld_services.PORTS.items()}
# It comes with firewalld.
_ALLOW_HOST_IPV6 = Policy(
    ingress_zones=["ANY"],
    egress_zones=["HOST"],
    rich_rules=[f"rule family=ipv6 icmp-type name={kind} accept" for kind in (134, 135, 136)],
)


@dataclass
class _Zone:
    name: str
    marks: str
    line: int
    values: dict[str, list[str]] = field(default_factory=dict)
    rich_rules: list[str] = field(default_factory=list)
    has_ended: bool = False

    def get(self, key: str) -> list[str]:
        return self.values.get(key, [])

    def add(self, line: str) -> None:
        """Any text may follow a zone. Within it, a line with no key continues a wrapped one."""
        last = "" if self.has_ended else next(reversed(self.values), "")
        found, is_last = _KEY.fullmatch(line), last == "rich rules"
        if OMISSION.match(line) or (self.has_ended and _RICH_RULE.match(line)):
            raise ValueError("the zone is cut short or shortened here")
        if found and not (is_last or self.has_ended):
            self.values[found[1]] = (found[2] or "").split()
            self.rich_rules += [found[2]] if found[1] == "rich rules" and found[2] else []
        elif last in _LISTS:
            self.values[last] += line.split()
        elif is_last and line.startswith("rule "):
            self.rich_rules.append(line)
        elif is_last and self.rich_rules and _REST_OF_A_RULE.match(line):
            self.rich_rules[-1] += f" {line}"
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
    used = [
        zone for zone in zones if zone is default or zone.get("interfaces") or zone.get("sources")
    ]
    listed = Configuration(
        default_zone=default.name if default else "",
        zones={zone.name: _checked(zone, source) for zone in used},
        policies={"allow-host-ipv6": _ALLOW_HOST_IPV6},
        services=_SERVICES,
    )
    tables = [stored_rules.of_listing(listed, family, source) for family in (4, 6)]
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
                zones[-1].add(line)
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


def _checked(zone: _Zone, source: str) -> Zone:
    lists: dict[str, Any] = {key.replace("-", "_"): zone.get(key) for key in _LISTS}
    try:
        found = ListedZone(
            **lists,
            rich_rules=list(map(_whole, zone.rich_rules)),
            target=zone.target,
            forward=zone.get("forward") == ["yes"],
            ingress_priority=int("".join(zone.get("ingress-priority")) or 0),
            blocks_icmp=bool(zone.get("icmp-blocks"))
            or zone.get("icmp-block-inversion") == ["yes"],
        )
        stored_rules.check(found)
    except ValueError as error:
        raise InputError(f"{source}, line {zone.line}: in the zone {zone.name}, {error}.") from None
    return found


def _whole(text: str) -> str:
    rule = firewalld_rich.element(text)
    if all(part.tag in ("source", "destination", "port", "service", "protocol") for part in rule):
        raise ValueError(f"this rich rule is cut short: {text[:200]}")
    return text
