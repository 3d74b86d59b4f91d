"""Reads `ufw status`, plain, verbose or numbered, into the rules that ufw loads for it."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kuberemedy.areas.firewall.model import fields
from kuberemedy.areas.firewall.model.readers.summary import Lines, Summary, SummaryTable
from kuberemedy.core.errors import InputError
from kuberemedy.inputs.pastes.characters import OMISSION

_STATUS = re.compile(r"Status: active")
_HEADER = re.compile(r"To Action From")
_DEFAULTS = re.compile(r"Default: (\w+) \(incoming\), (\w+) \(outgoing\)(?:, (\w+) \(routed\))?")
_OTHER_HEADING = re.compile(r"Logging: |New profiles: |-+ -+ -+$")
_ACTION = re.compile(r"\b(?:ALLOW|DENY|REJECT|LIMIT)\b")
_ROW = re.compile(
    r"(?:\[ ?(?P<number>\d+)\] )?(?P<to>[^#]+?) (?P<action>ALLOW|DENY|REJECT|LIMIT)"
    r"(?: (?P<way>IN|OUT|FWD))? (?P<source>(?!(?:IN|OUT|FWD)$)[^#]+?)"
    r"(?: \((?P<notes>(?:log|log-all|out)(?:, out)?)\))?(?: #.*)?"
)
_END = re.compile(
    r"(?:(?P<address>Anywhere|\d+\.[\d.]+(?:/[\d.]+)?|[\da-f]*:[\da-f]*:[\da-f:.]*(?:/\d+)?)"
    r"(?:/(?P<protocol>[a-z]\w*))?(?: |$))?"
    r"(?:(?P<ports>\d[\d,:]*)(?:/(?P<ports_protocol>[a-z]+))?(?: \(.+\))?"
    r"|(?P<profile>\w[\w .+-]*))?"
)
_TARGETS = {"allow": "ACCEPT", "deny": "DROP", "reject": "REJECT", "disabled": "DROP"}
_CHAINS = {"IN": "input", "OUT": "output", "FWD": "forward"}
# Only `verbose` prints a profile's ports. These come with Debian's and Ubuntu's packages.
_PROFILES = {
    "OpenSSH": "22", "SSH": "22", "Nginx HTTP": "80", "Nginx HTTPS": "443", "Nginx Full": "80,443",
    "Apache": "80", "Apache Secure": "443", "Apache Full": "80,443", "WWW": "80",
    "WWW Secure": "443", "WWW Full": "80,443", "Postfix": "25",
}  # fmt: skip
_NEW = "-m conntrack --ctstate NEW"
_REPLIES = "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"
_ICMP = {
    4: [f"-p icmp --icmp-type {kind} -j ACCEPT" for kind in (3, 11, 12, 8)],
    6: [f"-p ipv6-icmp --icmpv6-type {kind} -j ACCEPT" for kind in (1, 2, 3, 4, 128)],
}
_NEIGHBOURS = [f"-p ipv6-icmp --icmpv6-type {kind} -j ACCEPT" for kind in (133, 134, 135, 136)]
_PLUGINS = "`ufw status` does not show them (`iptables-save` prints them)"


class _End(NamedTuple):
    address: str
    ports: str
    protocol: str
    device: str
    # A profile whose ports are not known.
    profile: str


class _Row(NamedTuple):
    number: int
    family: int
    chain: str
    action: str
    to: _End
    source: _End
    is_logged: bool


def starts_at(line: str) -> bool:
    return bool(_STATUS.fullmatch(line) or _HEADER.fullmatch(line))


def _parsed(lines: Lines, source: str) -> tuple[dict[str, str], list[_Row]]:
    policies: dict[str, str] = {}
    rows: list[_Row] = []
    last_numbered, foreign = 0, None
    for number, line in lines:
        where = f"{source}, line {number}"
        row = _ROW.fullmatch(line)
        if defaults := _DEFAULTS.fullmatch(line):
            policies = dict(zip(_CHAINS.values(), defaults.groups("deny"), strict=True))
        elif starts_at(line) and (rows or (policies and _STATUS.fullmatch(line))):
            raise InputError(f"{where}: a second `ufw status` starts. Put each in its own file.")
        elif OMISSION.match(line) or (row and foreign) or line.startswith("Default: "):
            number, line = foreign if row and foreign else (number, line)
            raise _not_whole(f"{source}, line {number}", line)
        elif row:
            if row["number"] and int(row["number"]) != (last_numbered := last_numbered + 1):
                raise InputError(f"{where}: rules are missing before [{row['number']}].")
            try:
                rows.append(_row(row, number))
            except ValueError:
                raise _not_whole(where, line) from None
        elif not foreign and _ACTION.search(line):
            raise _not_whole(where, line)
        elif line and not (starts_at(line) or _OTHER_HEADING.match(line)):
            foreign = foreign or (number, line)
    return policies, rows


def read(lines: Lines, source: str) -> Summary:
    policies, rows = _parsed(lines, source)
    if not rows and any(_HEADER.fullmatch(line) for _, line in lines):
        raise InputError(f"{source} is cut short: `ufw status` has a heading, and no rule.")
    if not set(policies.values()) <= set(_TARGETS):
        raise InputError(f"{source}: a default of ufw must be allow, deny, reject or disabled.")
    gap = "`ufw status` does not show ufw's before.rules, or the rules of other programs."
    if not policies:
        gap += " It was assumed that ufw denies incoming and routed traffic, as it does by default."
        policies = {"input": "deny", "output": "allow", "forward": "deny"}
    families = sorted({4, *(row.family for row in rows)})
    tables = [_table(family, policies, rows, source).finish() for family in families]
    return Summary(tables, f"{gap} `iptables-save` prints all the rules.")


def _not_whole(where: str, line: str) -> InputError:
    problem = "this is not a whole line of `ufw status`, so the text was wrapped or shortened"
    return InputError(f"{where}: {problem}: {line[:80]}")


def _row(row: re.Match[str], number: int) -> _Row:
    to, source = _end(row["to"]), _end(row["source"])
    is_v6 = "(v6)" in row["to"] + row["source"] or ":" in to.address + source.address
    chain, is_logged = _CHAINS[row["way"] or "IN"], "log" in (row["notes"] or "")
    return _Row(number, 6 if is_v6 else 4, chain, row["action"].lower(), to, source, is_logged)


def _end(text: str) -> _End:
    text, _, device = text.replace(" (v6)", "").partition(" on ")
    found = _END.fullmatch(text)
    if not found or " " in device:
        raise ValueError(text)
    address, protocol, ports, ports_protocol, profile = found.groups("")
    address = "" if address == "Anywhere" else address
    if profile in _PROFILES:
        ports, protocol, profile = _PROFILES[profile], "tcp", ""
    if address:
        fields.network(address)
    elif profile and "Anywhere".startswith(profile):
        raise ValueError(text)
    if ports:
        fields.ports(ports)
    return _End(address, ports, protocol or ports_protocol, device, profile)


def _table(
    family: int, policies: dict[str, str], rows: Sequence[_Row], source: str
) -> SummaryTable:
    ufw = "ufw" if family == 4 else "ufw6"
    bases = {way.upper(): "ACCEPT" if each == "allow" else "DROP" for way, each in policies.items()}
    table = SummaryTable(source, family, "ufw", bases)
    table.add_hidden("FORWARD", "the network plugin's rules", "-j ACCEPT", _PLUGINS)
    for way, policy in policies.items():
        before, user = f"{ufw}-before-{way}", f"{ufw}-user-{way}"
        table.call(way.upper(), before)
        for text in _before_rules(way, family):
            table.add(before, text)
        table.call(before, user)
        if policy == "reject":
            table.call(way.upper(), f"{ufw}-reject-{way}")
            table.add(f"{ufw}-reject-{way}", "-j REJECT")
    table.add(f"{ufw}-user-limit", "-j REJECT")
    for row in (each for each in rows if each.family == family):
        chain, profile = f"{ufw}-user-{row.chain}", row.to.profile or row.source.profile
        for match in _matches(row):
            if row.is_logged:
                table.add(chain, f"{match} -j LOG", row.number)
            if row.action == "limit" and not profile:
                table.add(chain, f"{match} {_NEW} -m recent --set", row.number)
                recent = "-m recent --update --seconds 30 --hitcount 6"
                table.add(chain, f"{match} {_NEW} {recent} -j {ufw}-user-limit", row.number)
            target = _TARGETS.get(row.action, "ACCEPT")
            if profile:
                doubt = "its ports are not known (`ufw status verbose` prints them)"
                table.add_hidden(chain, f"the profile {profile}", f"-j {target}", doubt, match)
            else:
                table.add(chain, f"{match} -j {target}", row.number)
    return table


def _before_rules(way: str, family: int) -> Iterator[str]:
    """What the before.rules that come with ufw do to a cluster's traffic."""
    if way != "forward":
        yield f"-{way[0]} lo -j ACCEPT"
    yield _REPLIES
    if way == "input":
        yield from (f"-m conntrack --ctstate INVALID -j {target}" for target in ("LOG", "DROP"))
    if way != "output" or family == 6:
        yield from _ICMP[family]
    if way != "forward" and family == 6:
        yield from _NEIGHBOURS
    if way == "input" and family == 4:
        yield "-p udp --sport 67 --dport 68 -j ACCEPT"
        yield "-m addrtype ! --dst-type LOCAL,MULTICAST,BROADCAST -j DROP"
        yield "-d 224.0.0.251 -p udp --dport 5353 -j ACCEPT"
        yield "-d 239.255.255.250 -p udp --dport 1900 -j ACCEPT"


def _matches(row: _Row) -> Iterator[str]:
    to, source = row.to, row.source
    # ufw prints a device at the node's own end, but for a route where the packets cross it.
    entry, exit_ = (source, to) if row.chain == "forward" else (to, source)
    options = {"-s": source.address, "-d": to.address, "-i": entry.device, "-o": exit_.device}
    stated = to.protocol or source.protocol
    for protocol in [stated] if stated or not (to.ports or source.ports) else ["tcp", "udp"]:
        words = [f"{name} {value}" for name, value in {**options, "-p": protocol}.items() if value]
        for name, ports in (("sport", source.ports), ("dport", to.ports)):
            if ports:
                is_one = ports.isdecimal()
                words.append(f"--{name} {ports}" if is_one else f"-m multiport --{name}s {ports}")
        yield " ".join(words)
