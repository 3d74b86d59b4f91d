"""Lets nodes that ban different addresses share one analysis.

Each banned address is replaced by a stand-in, the same on every node, and is put back in the
results. That changes nothing if no rule and no flow can tell the address from its stand-in.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from kuberemedy.areas.firewall.model import fields
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.syntax import chain_edits
from kuberemedy.core import snapshot
from kuberemedy.core.area import Examination
from kuberemedy.core.plan import Step

T = TypeVar("T")
# The second half of the network for benchmarks, which is never routed.
_PREFIX, _MOST_BANS = "198.19.", 30_000
_BAN = re.compile(r" -s (\d+\.\d+\.\d+\.\d+)/32 (?:-[pm] [^\n]*)?-j (?:DROP|REJECT)\b")
_ADDRESS = re.compile(r"(?<![\d.])\d+\.\d+\.\d+\.\d+(?!\d)")
# An address that is the start of a network or an end of a range stands for more than itself.
_IN_A_NETWORK = re.compile(r"/(?!32\b)|-\d")
_RULES = ("dumps", "nftables", "saved")
# A few nodes are quickly analysed one by one.
_FEW = 8


class Bans:
    def __init__(self, observed: Mapping[str, snapshot.Node]) -> None:
        self._observed = observed
        banned = {name: _banned_by(node) for name, node in observed.items()}
        counts = Counter(address for each in banned.values() for address in each)
        own = {n: [a for a in each if 2 * counts[a] <= len(banned)] for n, each in banned.items()}
        # For each node, the address that each stand-in stands for.
        self._real: dict[str, dict[str, str]] = {}
        self.nodes = dict(observed)
        if len({tuple(each) for each in own.values()}) > _FEW:
            for name in (name for name, each in own.items() if 0 < len(each) <= _MOST_BANS):
                self._replace(name, own[name])

    def pairs(self, node: Node) -> list[tuple[int, int]]:
        """Each stand-in in the node's rules, with its real address."""
        pairs = self._real.get(node.name, {}).items()
        return [(fields.address(stand_in), fields.address(real)) for stand_in, real in pairs]

    def keep(self, names: Iterable[str]) -> None:
        """Gives these nodes their real rules back."""
        for name in names:
            self.nodes[name] = self._observed[name]
            self._real.pop(name, None)

    def cannot_restore(self, result: Examination) -> list[str]:
        """The nodes with a step that is compared by a text which we cannot write again."""
        return [
            step.host
            for step in result.steps
            if step.host in self._real
            if _PREFIX in repr(step.precondition["gain"])
            or any(
                _PREFIX in listing and f'"{check.get("table")}"' in listing[:400]
                for check in step.precondition["checks"]
                if "handles" in check
                for listing in self.nodes[step.host].facts["firewall"].get("nftables", ())
            )
        ]

    def restore(self, result: Examination, nodes: Iterable[Node]) -> None:
        by_name = {node.name: node for node in nodes}
        result.findings = [self._restored(each, each.host) for each in result.findings]
        result.unmended = [self._restored(each, each.host) for each in result.unmended]
        result.steps = [self._restored_step(step, by_name[step.host]) for step in result.steps]

    def _replace(self, name: str, addresses: list[str]) -> None:
        node = self._observed[name]
        facts = node.facts["firewall"]
        # No two stand-ins are neighbours, so that none becomes part of a network.
        stand_ins = {a: f"{_PREFIX}{n // 125}.{n % 125 * 2 + 1}" for n, a in enumerate(addresses)}
        is_safe = _PREFIX not in repr(facts)

        def stand_in(found: re.Match[str]) -> str:
            nonlocal is_safe
            if found[0] in stand_ins:
                is_safe &= not _IN_A_NETWORK.match(found.string, found.end())
                is_safe &= found.string[found.start() - 1] != "-"
            return stand_ins.get(found[0], found[0])

        rules = {key: facts[key] for key in _RULES if key in facts}
        edited = _with_texts(rules, lambda text: _ADDRESS.sub(stand_in, text))
        if is_safe:
            self._real[name] = {value: key for key, value in stand_ins.items()}
            self.nodes[name] = replace(node, facts={**node.facts, "firewall": {**facts, **edited}})

    def _restored(self, value: T, host: str | None) -> T:
        real = self._real.get(host or "")
        if not real or _PREFIX not in repr(value):
            return value
        edit = partial(_ADDRESS.sub, lambda found: real.get(found[0], found[0]))
        return cast("T", _with_texts(value, edit))

    def _restored_step(self, step: Step, node: Node) -> Step:
        if node.name not in self._real:
            return step
        names = {check.get("chain") for check in step.precondition["checks"]}
        chains = ([r.text for r in chain.rules] for chain in node.chains() if chain.name in names)
        texts = ["\n".join(chain_edits.operators_tail(rules, 0)) for rules in chains]
        texts += (text for files in node.facts.saved for text in files.texts.values())
        real = {
            chain_edits.digest(text): chain_edits.digest(self._restored(text, node.name))
            for text in texts
        }
        checks = [
            {**check, "sha256": real.get(check["sha256"], check["sha256"])}
            for check in step.precondition["checks"]
        ]
        step = replace(step, precondition={**step.precondition, "checks": checks})
        return self._restored(step, node.name)


def _banned_by(node: snapshot.Node) -> list[str]:
    """The facts are not checked yet. If they are damaged, their reader says so."""
    try:
        texts = [dump["text"] for dump in node.facts["firewall"]["dumps"]]
        found = dict.fromkeys(address for text in texts for address in _BAN.findall(text))
        return [address for address in found if fields.address(address)]
    except (LookupError, TypeError, ValueError):
        return []


def _with_texts(value: Any, edit: Callable[[str], str]) -> Any:
    """A copy of some plain data, with each text in it edited."""
    if isinstance(value, str):
        return edit(value)
    if isinstance(value, list):
        return [_with_texts(each, edit) for each in value]
    if isinstance(value, dict):
        return {key: _with_texts(each, edit) for key, each in value.items()}
    if hasattr(value, "__dataclass_fields__"):
        return replace(value, **_with_texts(vars(value), edit))
    return value
