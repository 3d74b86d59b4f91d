"""The firewall's Jinja filters, which take and return plain data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kuberemedy.areas.firewall.model import fields, shadow
from kuberemedy.areas.firewall.model import trace as tracing
from kuberemedy.areas.firewall.model.cluster import detection, nodes, required
from kuberemedy.areas.firewall.model.cluster.facts import Facts, ruleset_of
from kuberemedy.areas.firewall.model.cluster.routes import Routing
from kuberemedy.areas.firewall.model.readers import read_ruleset
from kuberemedy.areas.firewall.model.ruleset import Rule, Ruleset
from kuberemedy.areas.firewall.model.syntax import iptables_syntax
from kuberemedy.areas.firewall.model.trace import RuleRef
from kuberemedy.areas.firewall.settings import Settings
from kuberemedy.core import snapshot, storage
from kuberemedy.core.errors import InputError
from kuberemedy.core.variables import PREFIX, names_of
from kuberemedy.inputs import inventory

# The text of a ruleset, a list of one host's texts, or the result of iptables_info.
Rules = str | Sequence[str] | Mapping[str, Any]


def parse(rules: Rules) -> list[dict[str, Any]]:
    return [
        {
            "table": table.name,
            "family": table.family,
            "backend": table.backend,
            "nft_family": table.nft_family,
            "chains": {
                chain.name: {
                    "policy": chain.policy and chain.policy.upper(),
                    "rules": [_rule(rule, n) for n, rule in enumerate(chain.rules, 1)],
                }
                for chain in table.chains.values()
            },
        }
        for table in _ruleset(rules).tables
    ]


def trace(rules: Rules, **packet: Any) -> dict[str, Any]:
    _check_arguments("iptables_trace", packet, tracing.Question)
    local = packet.pop("local", None) or _own_addresses(rules)
    words = {
        name: ",".join(map(str, value)) if isinstance(value, list) else str(value)
        for name, value in packet.items()
        if value is not None
    }
    given = {**words, "local": [local] if isinstance(local, str) else local}
    question = storage.typed(given, tracing.Question, "The packet")
    return dict(storage.plain(tracing.trace(_ruleset(rules), question)))


def shadowed(rules: Rules) -> list[dict[str, Any]]:
    return [
        {
            **storage.plain(RuleRef.of(found.place)),
            "dead": found.is_dead,
            "shadowed_by": [storage.plain(RuleRef.of(place)) for place in found.by],
        }
        for table in _ruleset(rules).tables
        for found in shadow.shadows(table, iptables_syntax.chain_manager)
    ]


def required_flows(
    groups: Mapping[str, Sequence[str]], info: Mapping[str, Any] | None = None, **options: Any
) -> list[dict[str, Any]]:
    _check_arguments("required_flows", options, Settings)
    settings = Settings.read({PREFIX + name: value for name, value in options.items()})
    observed = {
        host: snapshot.Node(
            groups=names, facts={"firewall": _facts(info[host])} if info and host in info else {}
        )
        for host, names in inventory.cluster_hosts(groups).items()
    }
    # Which flows a node needs does not depend on what its address is.
    members = [replace(n, address=n.address or {4: 0}) for n in nodes.read_nodes(observed)]
    return [
        {
            "name": flow.name,
            "family": flow.family,
            "protocol": "all" if flow.protocol is None else fields.protocol_name(flow.protocol),
            "ports": fields.ports_text(flow.ports).split(",") if flow.ports else [],
            "from": [node.name for node in flow.senders] if not flow.is_from_pods else [],
            "from_networks": fields.cidrs(flow.outside, flow.family),
            "from_pods": flow.is_from_pods,
            "to": [node.name for node in flow.receivers],
            "to_pods": flow.is_to_pods,
        }
        for flow in required.of(*detection.of_fleet(members, settings), settings)
        if flow.severity == "error" and flow.receivers
    ]


def _check_arguments(name: str, given: Iterable[str], kind: type) -> None:
    if unknown := [each for each in given if PREFIX + each not in names_of(kind)]:
        raise InputError(f"{name} has no argument {min(unknown)}.")


def _rule(rule: Rule, position: int) -> dict[str, Any]:
    return {
        "position": position,
        "rule": rule.text,
        "target": None if rule.is_native else iptables_syntax.target(rule.text)[0],
        "comments": list(rule.meaning.comments),
        "packets": rule.packets,
    }


def _facts(info: Mapping[str, Any]) -> dict[str, Any]:
    if "dumps" not in info:
        raise InputError("A mapping must be the result of kuberemedy.k8s.iptables_info.")
    return {**info.get("node", {}), "dumps": info["dumps"], "ipsets": info.get("ipsets", "")}


def _own_addresses(rules: Rules) -> list[str]:
    addresses = _facts(rules).get("addresses", "") if isinstance(rules, Mapping) else ""
    routing = Routing.read(addresses, "", "", "")
    return [fields.address_text(each.value, each.family) for each in routing.addresses]


def _ruleset(rules: Rules) -> Ruleset:
    if isinstance(rules, Mapping):
        return ruleset_of(storage.typed(_facts(rules), Facts, "iptables_info's result"))
    texts = storage.typed([rules] if isinstance(rules, str) else rules, list[str], "The input")
    names = ["the input"] if len(texts) == 1 else [f"input {n + 1}" for n in range(len(texts))]
    return read_ruleset(zip(names, texts, strict=True))
