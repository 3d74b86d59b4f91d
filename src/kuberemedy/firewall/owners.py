"""Who else writes a node's rules, and what that means for a change to the running ones."""

import re
from collections.abc import Iterator

from kuberemedy.firewall.cluster.nodes import Node
from kuberemedy.firewall.model.ruleset import Place, Rule
from kuberemedy.firewall.repair.placement import manager_of

# puppetlabs-firewall orders its rules by the number that each one's name begins with.
_PUPPET_NAME = re.compile(r"\d{3,4} \S")
_SAVED_FILES = {
    4: ("/etc/iptables/rules.v4", "/etc/sysconfig/iptables"),
    6: ("/etc/iptables/rules.v6", "/etc/sysconfig/ip6tables"),
}


def owner_of(node: Node, place: Place) -> str | None:
    if manager := manager_of(place):
        return manager
    if place.chain.startswith(("ufw-", "ufw6-")):
        return "ufw"
    return "Puppet" if place.rule and _is_numbered(place.rule) and _runs_puppet(node) else None


def cautions(node: Node, blockers: list[Place], family: int) -> Iterator[str]:
    saved = next((path for path in _SAVED_FILES[family] if path in node.facts.files), None)
    chains = {name for place in blockers for name in place.table.chains}
    lasting = "Make the same change wherever the rules are loaded from at boot."
    if "firewalld" in node.facts.processes or "INPUT_ZONES" in chains:
        lasting = "firewalld owns these rules, and its next reload drops the change too."
    elif chains & {"ufw-before-input", "ufw6-before-input"}:
        lasting = "ufw owns these rules: add the same with `ufw allow`."
    elif saved:
        lasting = f"Make the same change in {saved}."
    yield f"This changes the running rules only: it will NOT survive a reboot. {lasting}"
    if any(owner_of(node, place) == "Puppet" for place in blockers):
        yield "Puppet manages these rules, and may revert the change: add it to Puppet as well."


def _is_numbered(rule: Rule) -> bool:
    return any(_PUPPET_NAME.match(comment) for comment in rule.meaning.comments)


def _runs_puppet(node: Node) -> bool:
    if "puppet" in node.facts.processes or any("puppet" in path for path in node.facts.files):
        return True
    chains = node.ruleset.chains() if node.ruleset else ()
    return any("puppet" in rule.text.lower() for c in chains if c.hook for rule in c.rules)
