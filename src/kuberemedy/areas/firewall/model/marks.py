"""The marks that a packet already has when it meets the first rule."""

from collections.abc import Sequence
from functools import lru_cache

from kuberemedy.areas.firewall.model import blocking
from kuberemedy.areas.firewall.model.actions import Decide, final
from kuberemedy.areas.firewall.model.conditions import MarkIs, Not
from kuberemedy.areas.firewall.model.ruleset import Place, Ruleset
from kuberemedy.areas.firewall.model.state import Mark

_REFUSALS = (Decide("drop"), Decide("reject"))


def on_arrival(ruleset: Ruleset, hooks: Sequence[str]) -> Mark:
    return Mark(set_before_netfilter(ruleset) if hooks[0] == "PREROUTING" else 0)


@lru_cache(4)
def set_before_netfilter(ruleset: Ruleset) -> int:
    """The bits that a plugin's eBPF program sets.

    No rule shows that program. But the plugin drops what lacks its mark at the start of INPUT
    and FORWARD, so that nothing passes while the program is not loaded.
    """
    bits = 0
    for table in ruleset.tables:
        for chain in (each for each in table.base_chains if each.hook in ("INPUT", "FORWARD")):
            for position, rule in enumerate(chain.rules, 1):
                if "mark" not in rule.text or final(rule.meaning.action) not in _REFUSALS:
                    continue
                if blocking.manager_of(Place(table, chain.name, position)):
                    absent = (c.inner for c in rule.meaning.conditions if isinstance(c, Not))
                    for test in absent:
                        if isinstance(test, MarkIs) and not test.of_connection:
                            bits |= test.value
    return bits
