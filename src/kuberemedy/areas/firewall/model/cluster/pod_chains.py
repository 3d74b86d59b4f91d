"""Makes a digest of Calico's chains for single pods, which differ on every node.

The digest has one made-up pod for each way in which the node treats its pods. A flow is checked
for all of `cali+` at once. So its result is the same as in the real chains, whatever the pods'
names and numbers are. A digest must never be shown to the user, or used to choose a probe.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.fields import IN, OUT
from kuberemedy.areas.firewall.model.packets import PacketSet
from kuberemedy.areas.firewall.model.ruleset import Ruleset, Table

_DISPATCH = {"-i": "cali-from-wl-dispatch", "-o": "cali-to-wl-dispatch"}
# The chains of pods, profiles, policies and groups of policies.
_CALLED = r"cali-(?:fw|tw|pr[io]|[pg][io])-"
_ANY = rf"(?:{_CALLED}|cali-(?:from|to)-wl-dispatch)"
_CHAIN = re.compile(_ANY)
_CALLED_CHAIN = re.compile(_CALLED)
_DECLARATION = re.compile(rf"\n:({_ANY}\S*) - \[\d+:\d+\](?=\n)")
_RULE = re.compile(rf"\n(?:\[\d+:\d+\] )?-A ({_ANY}[^\n]*)")
_COMMENT = re.compile(r' -m comment --comment (?:"[^"\n]*"|[^\s"]+)')
_BRANCH = re.compile(r"(-[io]) (cali[0-9a-f]{11}|cali[0-9a-f]*\+) -g (\S+)")
_REFUSAL = re.compile(r"-j (?:DROP|REJECT(?: --reject-with \S+)?)")
_ONE_POD = re.compile(r"cali(?:[0-9a-f]{11}|[0-9a-f]+[+*]|-(?:from|to)-wl-dispatch-)")
_DEVICES = fields.interfaces("cali+")


class _UnusualError(Exception):
    """The chains are not laid out as the digest assumes."""


def digested(saved: str) -> str | None:
    """iptables-save's text with a digest for its pods' chains. None if that is not safe."""
    start = saved.find("*filter\n")
    end = saved.find("\nCOMMIT\n", start) + 1
    if start < 0 or not end or _DISPATCH["-i"] not in saved:
        return None
    declared = _DECLARATION.split(saved[start:end])
    parts = _RULE.split("".join(declared[::2]))
    rest, rules = "".join(parts[::2]), "\n".join(parts[1::2])
    used_elsewhere = _CALLED_CHAIN.search(rest) or names_a_pod([saved[:start], rest, saved[end:]])
    if used_elsewhere or "\\" in rules:
        return None
    try:
        digest = _Digest(declared[1::2], _COMMENT.sub("", rules).split("\n")).chains()
    except (_UnusualError, KeyError, RecursionError):
        return None
    names = "".join(f":{name} - [0:0]\n" for name in digest)
    lines = "".join(f"-A {name} {rule}\n" for name, each in digest.items() for rule in each)
    heading, _, rest = rest.partition("\n")
    return f"{saved[:start]}{heading}\n{names}{rest}{lines}{saved[end:]}"


def left_out_of(entries: Sequence[dict[str, Any]]) -> list[dict[str, Any]] | None:
    """nft's listing of the table, without the pods' chains. None if iptables did not write those.

    We need that listing only for rules that iptables-save prints wrongly. Those have no extension.
    """
    kept = []
    for entry in entries:
        rule, chain = entry.get("rule"), entry.get("chain")
        name = rule["chain"] if rule else chain["name"] if chain else ""
        if not _CHAIN.match(name) or (chain and name in _DISPATCH.values()):
            kept.append(entry)
        elif (chain and "hook" in chain) or (rule and not any("xt" in x for x in rule["expr"])):
            return None
    return kept


def names_a_pod(texts: Iterable[str]) -> bool:
    return any(map(_ONE_POD.search, texts))


def is_quoted_in(text: str) -> bool:
    return bool(_CHAIN.search(text) or _ONE_POD.search(text))


def are_told_apart_by(packets: PacketSet) -> bool:
    """Whether it matters to these packets which pod's device they cross."""
    tested = (box[end] for box in packets.boxes() for end in (IN, OUT) if end in box)
    return any(ranges.intersect(each, _DEVICES) not in ((), _DEVICES) for each in tested)


def are_in(ruleset: Ruleset) -> bool:
    return any(_DISPATCH["-i"] in table.chains for table in ruleset.tables)


def restored(ruleset: Ruleset, real: Ruleset) -> Ruleset:
    """Puts the real chains back into a ruleset that has a digest, and keeps any edits."""

    def whole(table: Table) -> Table:
        own = real.version_of(table)
        chains = {name: chain for name, chain in own.chains.items() if _CHAIN.match(name)}
        return replace(table, chains={**table.chains, **chains}) if chains else table

    return replace(ruleset, tables=tuple(map(whole, ruleset.tables)))


class _Digest:
    def __init__(self, names: list[str], rules: list[str]) -> None:
        self._real: dict[str, list[str]] = {name: [] for name in names}
        for line in rules:
            name, _, rule = line.partition(" ")
            self._real[name].append(rule)
        self._names: dict[str, str] = {}
        self._chains: dict[str, list[str]] = {}

    def chains(self) -> dict[str, list[str]]:
        ways = {
            option: self._dispatched(name, option, "cali") for option, name in _DISPATCH.items()
        }
        pods = {pod for way in ways.values() for pod in way}
        kinds = sorted({tuple(way.get(pod, "") for way in ways.values()) for pod in pods})
        for index, (option, name) in enumerate(_DISPATCH.items()):
            called = ((number, kind[index]) for number, kind in enumerate(kinds) if kind[index])
            branches = [f"{option} cali{number:011x} -g {chain}" for number, chain in called]
            self._chains[name] = [*branches, self._real[name][-1]]
        return dict(sorted(self._chains.items()))

    def _dispatched(self, name: str, option: str, stem: str) -> dict[str, str]:
        """The chain of each device. Calico sorts devices by prefix, and drops unknown ones."""
        rules = self._real[name]
        if not rules or not _REFUSAL.fullmatch(rules[-1]):
            raise _UnusualError
        found: dict[str, str] = {}
        taken: tuple[str, ...] = ()
        for branch in map(_BRANCH.fullmatch, rules[:-1]):
            if not branch or branch[1] != option:
                raise _UnusualError
            device, chain = branch[2].removesuffix("+"), branch[3]
            overlaps = any(device.startswith(each) or each.startswith(device) for each in taken)
            if overlaps or not device.startswith(stem):
                raise _UnusualError
            taken += (device,)
            if device == branch[2]:
                found[device] = self._renamed(chain)
            elif self._real[chain][-1:] == rules[-1:]:
                found.update(self._dispatched(chain, option, device))
            else:
                raise _UnusualError
        return found

    def _renamed(self, name: str) -> str:
        """Names a chain after its rules, so that chains with the same rules become one."""
        if name not in self._names:
            prefix = _CALLED_CHAIN.match(name)
            rules = [self._rule(rule) if "cali" in rule else rule for rule in self._real[name]]
            if not prefix:
                raise _UnusualError
            text = "\n".join(rules).encode(errors="surrogatepass")
            self._names[name] = renamed = prefix[0] + sha256(text).hexdigest()[:19]
            self._chains[renamed] = rules
        return self._names[name]

    def _rule(self, rule: str) -> str:
        head, _, target = rule.rpartition(" ")
        if head.endswith(("-j", "-g")) and target in self._real and not is_quoted_in(head):
            return f"{head} {self._renamed(target)}"
        if is_quoted_in(rule):
            raise _UnusualError
        return rule
