"""The items of firewalld's configuration, and when two are the same. The controller uses this too.

A configuration is plain data: what `facts.observe` gives as `runtime` or `permanent`.
"""

import ipaddress
import re
import shlex
import socket
from contextlib import suppress
from typing import Any, Callable, Dict, Iterable, List, Optional, Set, Tuple

from ..iptables import syntax
from . import rich

Configuration = Dict[str, Any]
Edit = Dict[str, Any]

# Each kind of item, and the list that holds it.
LISTS = {
    "port": "ports",
    "protocol": "protocols",
    "source": "sources",
    "interface": "interfaces",
    "rich_rule": "rich_rules",
    "direct_chain": "chains",
    "direct_rule": "rules",
    "passthrough": "passthroughs",
}
# In the order in which firewalld loads them, and takes their fields over D-Bus.
DIRECT_FIELDS = {
    "direct_chain": ("ipv", "table", "chain"),
    "direct_rule": ("ipv", "table", "chain", "priority", "args"),
    "passthrough": ("ipv", "args"),
}
_SHARED_LISTS = ("ports", "source_ports", "protocols", "services", "rich_rules")


def new_zone() -> Dict[str, Any]:
    lists: Dict[str, Any] = {name: [] for name in ("interfaces", "sources", *_SHARED_LISTS)}
    return dict(lists, target="default", forward=False, masquerade=False, ingress_priority=0)


def new_policy() -> Dict[str, Any]:
    lists: Dict[str, Any] = {n: [] for n in ("ingress_zones", "egress_zones", *_SHARED_LISTS)}
    return dict(lists, target="CONTINUE", priority=-1, masquerade=False, disable=False)


def names_in_use(configuration: Configuration) -> Tuple[List[str], List[str]]:
    """The services and the ipsets that its zones and policies name."""
    services: Set[str] = set()
    ipsets: Set[str] = set()
    for owner in [*configuration["zones"].values(), *configuration["policies"].values()]:
        rules = "\n".join(owner["rich_rules"])
        services.update(owner["services"], re.findall(r' service name="([^"]+)"', rules))
        ipsets.update(re.findall(r' ipset="([^"]+)"', rules))
        sources = owner.get("sources", ())
        ipsets.update(each.partition(":")[2] for each in sources if each.startswith("ipset:"))
    return sorted(services), sorted(ipsets)


def services(names: List[str], settings_of: Callable[[str], Dict[str, Any]]) -> Dict[str, Any]:
    """The ports and protocols of each, with those of the services that it includes."""
    found: Dict[str, Any] = {}
    for name in names:
        ports, protocols, parts = [], [], [name]
        for part in parts:
            settings = settings_of(part)
            pairs = settings.get("ports", [])
            ports += ["/".join(pair) for pair in pairs if pair[0]]
            # Old service files give a whole protocol as a port with no number.
            protocols += settings.get("protocols", []) + [pair[1] for pair in pairs if not pair[0]]
            parts += [each for each in settings.get("includes", []) if each not in parts]
        found[name] = {"ports": ports, "protocols": protocols}
    return found


def owner_of(edit: Edit) -> Tuple[str, str]:
    """("zones", NAME), ("policies", NAME) or ("direct", "")."""
    if edit["what"] in DIRECT_FIELDS:
        return "direct", ""
    return ("policies", edit["policy"]) if edit.get("policy") else ("zones", edit["zone"])


def list_for(edit: Edit, configuration: Configuration) -> Optional[List[Any]]:
    """The list that an edit is about, unless its zone or policy does not exist."""
    group, name = owner_of(edit)
    owner = configuration[group].get(name) if name else configuration[group]
    return None if owner is None else owner[LISTS[edit["what"]]]


def spelled(what: str, value: Any) -> str:
    """An item as firewall-cmd takes and prints it."""
    if what not in DIRECT_FIELDS:
        return str(value)
    place = [str(value[field]) for field in DIRECT_FIELDS[what] if field != "args"]
    return " ".join([*place, *map(shlex.quote, value.get("args", ()))])


def described(edit: Edit) -> str:
    """Such as "add the runtime port `22/tcp` in the zone public". Keys may be missing."""
    words = [edit.get("op"), "the", edit.get("scope"), edit["what"].replace("_", " ")]
    words.append("`{}`".format(spelled(edit["what"], edit["value"])))
    words += ["in the {} {}".format(key, edit[key]) for key in ("zone", "policy") if edit.get(key)]
    return " ".join(filter(None, words))


def inverse(edits: List[Edit]) -> List[Edit]:
    return [dict(edit, op="remove" if edit["op"] == "add" else "add") for edit in reversed(edits)]


def direct_items(direct: Dict[str, Any]) -> List[Tuple[str, Dict[str, Any]]]:
    """Each item of a direct configuration with its kind, in the order of loading."""
    return [(what, item) for what in DIRECT_FIELDS for item in direct[LISTS[what]]]


def identity(what: str, value: Any) -> Any:
    """Equal for two spellings of one item."""
    if what in DIRECT_FIELDS:
        return tuple(
            tuple(map(_unquoted, value[field])) if field == "args" else value[field]
            for field in DIRECT_FIELDS[what]
        )
    if what == "rich_rule":
        return rich.canonical(value)
    if what == "protocol":
        return syntax.identity("-p " + value)
    if what == "source" and not value.startswith("ipset:"):
        try:
            return ipaddress.ip_network(value, strict=False)
        except ValueError:
            return value.upper()  # A MAC address.
    return value


def _unquoted(word: str) -> str:
    """firewalld hands a word to iptables-restore as it is, and that takes these quotes off."""
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] == '"' else word


def port_span(port: str) -> Tuple[int, int, str]:
    """The first and last port of `2379-2380/tcp`, `22/tcp` or `ssh/tcp`, and its protocol."""
    numbers, _, protocol = port.partition("/")
    found = re.fullmatch(r"(\d+)(?:-(\d+))?", numbers)
    try:
        ends = [int(n) for n in found.groups() if n] if found else [socket.getservbyname(numbers)]
    except OSError:
        raise ValueError("`{}` is not a port or a range of ports".format(numbers)) from None
    return min(ends), max(ends), protocol


def ports_without(port: str, others: Iterable[str]) -> List[str]:
    """What is left of a range of ports. firewalld joins and splits ranges as it likes."""
    first, last, protocol = port_span(port)
    gaps = []
    for start, end, _ in sorted(span for span in _spans(others) if span[2] == protocol):
        if start <= last and end >= first:
            gaps.append((first, start - 1))
            first = end + 1
    left = [(low, high) for low, high in [*gaps, (first, last)] if low <= high]
    return ["{}/{}".format(a if a == b else "{}-{}".format(a, b), protocol) for a, b in left]


def ports_within(port: str, others: Iterable[str]) -> List[str]:
    return ports_without(port, ports_without(port, others))


def _spans(ports: Iterable[str]) -> Iterable[Tuple[int, int, str]]:
    for port in ports:
        with suppress(ValueError):
            yield port_span(port)


def remainder(what: str, item: Any, removed: Any) -> List[Any]:
    """What becomes of a stored item when `removed` goes: itself, nothing, or parts of a range."""
    if what == "port":
        return ports_without(item, [removed]) if ports_within(removed, [item]) else [item]
    return [] if identity(what, item) == identity(what, removed) else [item]


def narrowed(edit: Edit, items: List[Any]) -> List[Edit]:
    """Just the part of an edit that changes the list, so that its inverse restores the list."""
    what, value, is_add = edit["what"], edit["value"], edit["op"] == "add"
    if what == "port":
        ports = ports_without(value, items) if is_add else ports_within(value, items)
        return [dict(edit, value=port) for port in ports]
    wanted = identity(what, value)
    values = [item for item in items if identity(what, item) == wanted]
    if is_add:
        values = [] if values else [value]
    if what in DIRECT_FIELDS:
        values = [{field: each[field] for field in DIRECT_FIELDS[what]} for each in values]
    return [dict(edit, value=each) for each in values]


def edited(edit: Edit, items: List[Any]) -> List[Any]:
    if edit["op"] == "add":
        return [*items, edit["value"]]
    return [left for item in items for left in remainder(edit["what"], item, edit["value"])]
