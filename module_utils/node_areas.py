"""What each area does on a node. An area that works on nodes adds its lines here."""

from typing import Any, Callable, Dict

from . import etcd_facts, etcd_steps, firewall_facts, firewall_steps

OBSERVERS: Dict[str, Callable[[], Dict[str, Any]]] = {
    "firewall": firewall_facts.observe,
    "etcd": etcd_facts.observe,
}

# A kind of step is a module with the public functions of firewall_steps.
STEP_KINDS: Dict[str, Any] = {"firewall": firewall_steps, "etcd": etcd_steps}
