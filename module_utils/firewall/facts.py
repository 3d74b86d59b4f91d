"""Reads what the firewall area needs from a node. It changes nothing, and decides nothing."""

import os
import re
from contextlib import suppress
from itertools import product
from typing import Any, Dict, List

from ..agent import sockets
from ..agent.pods import pod_addresses
from ..agent.system import NodeError, TimedOutError, read, run, ssh_connection, which
from . import programs, saved_rules
from .firewalld import facts as firewalld_facts
from .iptables import tools
from .nft import facts as nft_facts
from .nft.kernel import Table

_MARKER_FILES = ("/etc/kubernetes/manifests/etcd.yaml", "/opt/puppetlabs/puppet/bin/puppet")
# If another program writes rules without a pause, iptables-nft-save never ends.
_SAVE_SECONDS = {"nft": 10, "legacy": 60}
_IPTABLES_EXTENSION = re.compile(r'\{"xt":|\bxt[_ ]|managed by iptables-nft')
_MEETS_NATIVE_RULE = re.compile(r"Parsing nftables rule failed|incompatible")


def observe() -> Dict[str, Any]:
    facts = rulesets()
    try:
        facts["addresses"] = run(["ip", "-o", "address", "show"])
        facts["links"] = run(["ip", "-o", "-d", "link", "show"])
        facts["routes4"] = run(["ip", "-o", "-4", "route", "show"])
        if os.path.exists("/proc/net/if_inet6"):
            facts["routes6"] = run(["ip", "-o", "-6", "route", "show"])
    except NodeError as error:
        facts["problems"].append(str(error))
    flannel = re.findall(r"FLANNEL_(?:IPV6_)?NETWORK=(\S+)", read("/run/flannel/subnet.env"))
    login = (ssh_connection() or "").split()
    facts.update(
        firewalld=firewalld_facts.observe(),
        saved=saved_rules.observe(),
        flannel_networks=flannel,
        listening=sorted(set(sockets.listening().values())),
        processes=programs.running(),
        api_endpoints=programs.api_endpoints(),
        ssh_client="".join(login[:1]),
        ssh_server=login[2:4],
        routes_by_source=_routes_by_source(),
        pods=sorted(pod_addresses()),
        files=[path for path in _MARKER_FILES if os.path.exists(path)],
    )
    return facts


def rulesets() -> Dict[str, Any]:
    dumps: List[Dict[str, Any]] = []
    problems: List[str] = []
    facts: Dict[str, Any] = {"ipsets": "", "nftables": [], "gaps": []}
    for family, backend in product((4, 6), tools.BACKENDS):
        try:
            dumps += _dump(family, backend)
        except NodeError as error:
            problems.append(str(error))
    saved = {dump["family"]: dump["text"] for dump in dumps if dump["backend"] == "nft"}
    try:
        facts["nftables"], facts["gaps"] = nft_facts.listings(saved)
        if _lacks_iptables(facts["nftables"]):
            problems[:] = ["iptables is not installed, so the node's rules cannot be read"]
    except NodeError as error:
        problems.append(str(error))
    if which("ipset") and any("--match-set" in dump["text"] for dump in dumps):
        # An ipset that is older than the kernel's sets fails here. The model then says "unknown".
        with suppress(NodeError):
            facts["ipsets"] = run(["ipset", "save"])
    return dict(facts, dumps=dumps, problems=problems)


def _lacks_iptables(listings: List[str]) -> bool:
    """A node with only native rules needs no iptables. nft prints iptables' extensions wrongly."""
    if any(tools.program(4, backend) for backend in tools.BACKENDS):
        return False
    return not which("nft") or any(_IPTABLES_EXTENSION.search(text) for text in listings)


def _dump(family: int, backend: str) -> List[Dict[str, Any]]:
    loaded = tools.legacy_tables(family)
    if backend == "legacy" and not loaded:
        return []
    tool = tools.program(family, backend)
    if tool is None:
        if backend == "legacy":
            raise NodeError("legacy tables are loaded, and no iptables-legacy-save is installed")
        return []
    try:
        text = tools.save(tool, [], _SAVE_SECONDS[backend], with_warnings=True)
    except TimedOutError:
        if backend == "legacy":
            raise
        text = "".join(_by_chains(tool, table) for table in nft_facts.iptables_tables(family))
    except NodeError as error:
        if backend == "nft" and "Protocol not supported" in str(error):
            return []
        if backend == "legacy" or not _MEETS_NATIVE_RULE.search(str(error)):
            raise
        text = "".join(_saved_table(tool, each.name) for each in nft_facts.iptables_tables(family))
    return [{"family": family, "backend": backend, "program": tool, "text": text}]


def _by_chains(tool: str, table: Table) -> str:
    base_chains = [name for name, is_base in table.chains.items() if is_base]
    return tools.save_by_chains(tool, table.name, base_chains, set(table.chains))


def _saved_table(tool: str, name: str) -> str:
    """If a native rule makes iptables-save fail, this gives its usual line for such a table."""
    try:
        return run([tool + "-save", "--counters", "--table", name], with_warnings=True)
    except NodeError:
        return "# Table `{}' is incompatible, use 'nft' tool.\n".format(name)


def _routes_by_source() -> bool:
    """Whether a routing rule picks a table by the source address. We read only the main table."""
    try:
        return bool(re.search(r"\bfrom (?!all\b)", run(["ip", "rule", "show"])))
    except NodeError:
        return False
