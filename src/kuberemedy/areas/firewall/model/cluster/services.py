"""The Services that kube-proxy's rules translate, in its iptables and nftables modes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from kuberemedy.areas.firewall.model import fields
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.areas.firewall.model.readers.nft import render
from kuberemedy.areas.firewall.model.ruleset import Ruleset

_DNS = 53
_RULE = re.compile(
    r"-d ([\da-f.:]+)(?:/32|/128)? -p (tcp|udp) .*cluster IP.* --dport (\d+) .*-j KUBE-SVC-"
)
_ELEMENT = re.compile(r"([\da-f.:]+) \. (tcp|udp|6|17) \. (\d+) : goto service-")
_API_SERVER = re.compile(
    r"default/kubernetes[:/].*(?:--to-destination|dnat (?:ip6? )?to) \[?([\da-f.:]+?)\]?:\d+(?: |$)"
)


class Service(NamedTuple):
    address: int
    protocol: int
    port: int


def samples(node: Node, family: int) -> tuple[Service, ...]:
    """The API server's Service, which has the lowest address, and one each of DNS and the rest."""
    every = translated(node.ruleset, family) if node.ruleset else []
    dns = (each for each in every if (each.protocol, each.port) == (fields.UDP, _DNS))
    last = (each for each in reversed(every) if each.port != _DNS)
    found = dict.fromkeys(filter(None, [*every[:1], next(dns, None), next(last, None)]))
    # NodeLocal DNSCache answers at the DNS Service's address. A paste does not show if it runs.
    return tuple(
        each
        for each in found
        if not (each.port == _DNS and (node.is_pasted or node.routing.holds(each.address, family)))
    )


def api_servers(node: Node, family: int) -> Ranges:
    """The endpoints of the API server's Service."""
    chains = (c for c in node.chains() if c.name.startswith(("KUBE-SEP-", "endpoint-")))
    found = (_API_SERVER.search(f"{c.name} {rule.text}") for c in chains for rule in c.rules)
    with suppress(ValueError):
        return fields.networks((match[1] for match in found if match), family)
    return ()


# A fleet asks for each node, and its nodes share a few rulesets.
_read: WeakKeyDictionary[Ruleset, dict[int, list[Service]]] = WeakKeyDictionary()


def translated(ruleset: Ruleset, family: int) -> list[Service]:
    """Each port of each cluster IP that has an endpoint, sorted."""
    known = _read.setdefault(ruleset, {})
    if family not in known:
        known[family] = _translated(ruleset, family)
    return known[family]


def _translated(ruleset: Ruleset, family: int) -> list[Service]:
    found = []
    for match in filter(None, _matches(ruleset, family)):
        with suppress(ValueError):
            version, ((address, _),) = fields.network(match[1])
            if version == family:
                found.append(Service(address, fields.protocol(match[2]), fields.port(match[3])))
    return sorted(found)


def _matches(ruleset: Ruleset, family: int) -> Iterator[re.Match[str] | None]:
    for table in ruleset.tables_of(family):
        if table.name == "nat" and "KUBE-SERVICES" in table.chains:
            yield from (_RULE.match(rule.text) for rule in table.chains["KUBE-SERVICES"].rules)
        elif table.manager == "Kubernetes" and "service-ips" in table.sets:
            for key, verdict in table.sets["service-ips"].elements:
                target = next(iter(verdict.values())) or {}
                yield _ELEMENT.match(f"{render.described(key)} : goto {target.get('target')}")
