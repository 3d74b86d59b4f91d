"""Which program or tool manages a rule."""

import re

from kuberemedy.areas.firewall.model import blocking
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.firewalld import layout
from kuberemedy.areas.firewall.model.ruleset import Place, Rule

# puppetlabs-firewall orders its rules by the number that each one's name begins with.
_PUPPET_NAME = re.compile(r"(\d{3,4}) \S")


def owner_of(node: Node, place: Place) -> str | None:
    if place.chain == blocking.DOCKER_USER:
        return None
    if manager := blocking.manager_of(place):
        return manager
    if blocking.is_ufw_chain(place.chain):
        return "ufw"
    table = place.table
    if layout.is_firewallds(table) and (table.is_native or layout.is_own_chain(place.chain)):
        return "firewalld"
    return "Puppet" if place.rule and puppet_number(place.rule) and _runs_puppet(node) else None


def puppet_number(rule: Rule) -> str:
    return next((name[1] for name in map(_PUPPET_NAME.match, rule.meaning.comments) if name), "")


def _runs_puppet(node: Node) -> bool:
    if "puppet" in node.facts.processes or any("puppet" in path for path in node.facts.files):
        return True
    return any("puppet" in rule.text.lower() for c in node.chains() if c.hook for rule in c.rules)
