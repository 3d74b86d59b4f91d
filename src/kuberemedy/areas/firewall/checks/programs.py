"""Programs on a node whose own rules are gone, or which can no longer read them."""

from collections.abc import Iterator

from kuberemedy.areas.firewall.checks.evidence import finding
from kuberemedy.areas.firewall.model.cluster.network import iptables_name
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.ruleset import Table
from kuberemedy.areas.firewall.model.syntax import iptables_syntax
from kuberemedy.core.findings import Finding
from kuberemedy.core.wording import listed

_WITHOUT_CHAINS = {"Calico": "NetworkPolicy is not enforced", "kube-proxy": "Services fail"}


def examine(node: Node) -> Iterator[Finding]:
    yield from map(_wiped, wiped(node))
    for table in node.tables:
        yield from _incompatible(table)


def wiped(node: Node) -> list[str]:
    """The programs that run on the node, and have lost their chains."""
    if node.ruleset is None:
        return []
    facts, unread = node.facts, " ".join(node.ruleset.gaps)
    has_calico = "calico-node" in facts.processes or (
        facts.firewalld.state == "running" and any(x.startswith("cali") for x in node.routing.links)
    )
    # The tables of the other IP version may be left, and do nothing for this cluster.
    own = node.ruleset.tables_of(next(iter(node.address), 4))
    lost = {
        "Calico": has_calico and not any(map(_has_calicos_policy, node.tables)),
        "kube-proxy": "kube-proxy" in facts.processes and not any(map(_has_services, own)),
    }
    return [name for name, is_lost in lost.items() if is_lost and f" {name.lower()} " not in unread]


def _has_calicos_policy(table: Table) -> bool:
    """In eBPF mode it has no cali-INPUT or cali-FORWARD, but still a chain for its pods."""
    is_filter = table.name == "filter" or table.manager == "Calico"
    return is_filter and any(iptables_name(name).startswith("cali-") for name in table.chains)


def _has_services(table: Table) -> bool:
    """A flush leaves the chains, and empties them."""
    if table.manager == "Kubernetes":
        return any(chain.rules for chain in table.chains.values())
    chain = table.chains.get("KUBE-SERVICES")
    entry = table.chains.get("PREROUTING")
    is_entered = not entry or any("KUBE-SERVICES" in rule.text for rule in entry.rules)
    return table.name == "nat" and bool(chain and chain.rules) and is_entered


def _wiped(program: str) -> Finding:
    summary = f"{program}'s firewall chains are missing, so {_WITHOUT_CHAINS[program]}."
    evidence = [f"{program} runs on the node, but its rules are not loaded."]
    remedy = f"Restart {program}'s pod on the node."
    details = [
        f"A firewall reload removes the chains. {program} writes them again at its next full"
        " sync, if it can reach the API server.",
        "To change firewalld without a reload, run each command with and without --permanent.",
    ]
    return finding("firewall.chains-wiped", program, summary, remedy, evidence, "error", details)


def _incompatible(table: Table) -> Iterator[Finding]:
    refusals = [text for text in table.misprints if "calls the table incompatible" in text]
    managers = (
        set(filter(None, map(iptables_syntax.chain_manager, table.chains))) if refusals else ()
    )
    if users := sorted(each for each in managers if each not in iptables_syntax.HOST_PROGRAMS):
        program = "ip6tables" if table.family == 6 else "iptables"
        yield finding(
            "firewall.table-incompatible",
            table.nft_name,
            f"A native nftables rule makes the {table.name} table incompatible with {program}, so"
            f" {listed(users)} cannot read it. The network policy controller of k3s exits on that.",
            f"Move the native rules to a table of their own, or write them with {program}."
            f" `{program} -t {table.name} -S CHAIN` fails for each chain that holds one.",
            refusals,
            "error",
        )
