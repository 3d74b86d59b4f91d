"""Applies and undoes chain edits through iptables. Each has a family, backend, table and chain."""

from functools import lru_cache
from typing import Callable, Dict, List, Tuple

from ...agent.system import NodeError
from ..grouping import Edit, grouped
from . import chain_edits, tools
from .chain_edits import Line
from .syntax import identity, rule_manager, words

TableKey = Tuple[int, str, str]
Chains = Dict[str, List[Line]]

_TABLE = ("family", "backend", "table")
# Another writer may remove a rule between our read and our write, and then the write fails.
_ATTEMPTS = 5


def prepare(edits: List[Edit], checks: List[Edit]) -> List[Edit]:
    inverse: List[Edit] = []
    for key, same in grouped(edits, *_TABLE).items():
        expected = grouped(checks, *_TABLE).get(key, [])
        saved = read(key, same + expected)
        for chain in expected:
            _check_precondition(saved, chain)
        edited, reverse = _edited(saved.chains, same)
        for edit in reverse:
            edit["namesakes"] = _with_same_comment(edited[edit["chain"]], edit["rule"])
        inverse = reverse + inverse
    return inverse


def perform(edits: List[Edit]) -> None:
    for key, same in grouped(edits, *_TABLE).items():
        _rewrite(key, same, lambda chains, edits: _edited(chains, edits)[0])


def obstacles(inverse: List[Edit]) -> List[str]:
    problems: List[str] = []
    for key, edits in grouped(inverse, *_TABLE).items():
        chains = read(key, edits).chains
        _taken_back(chains, edits, problems)
        for name, own in sorted(grouped(edits, "chain").items()):
            problems += _rewritten(chains[name], own) if name in chains else []
    return problems


def _rewritten(chain: List[Line], inverse: List[Edit]) -> List[str]:
    """Our rules that are gone, unless the chain is simply back in its old state."""
    gone, is_replaced = [], False
    for edit in inverse:
        is_due = chain_edits.is_due([line.rule for line in chain], edit)
        if edit["op"] == "delete" and not is_due:
            gone.append("this rule was changed or removed: " + edit["rule"])
            found = _with_same_comment(chain, edit["rule"])
            known = edit.get("namesakes", found) + [each["rule"] for each in inverse]
            is_replaced |= not set(map(identity, found)) <= set(map(identity, known))
        is_replaced |= edit["op"] == "insert" and is_due
        chain = chain_edits.take_back(chain, [edit])[0]
    return gone if is_replaced else []


def _with_same_comment(chain: List[Line], rule: str) -> List[str]:
    """A new rule with our rule's comment is our rule, after someone has edited it."""
    own = _comments(rule)
    return [line.rule for line in chain if own and _comments(line.rule) == own]


@lru_cache(maxsize=None)
def _comments(rule: str) -> List[str]:
    parts = words(rule)
    return [value for option, value in zip(parts, parts[1:]) if option == "--comment"]


def undo(inverse: List[Edit]) -> None:
    problems: List[str] = []
    for key, edits in grouped(inverse, *_TABLE).items():
        _rewrite(key, edits, lambda chains, edits: _taken_back(chains, edits, problems))
    if problems:
        raise NodeError("someone has changed the rules since: " + problems[0])


def _taken_back(chains: Chains, inverse: List[Edit], problems: List[str]) -> Chains:
    chains = dict(chains)
    for name, own in grouped(inverse, "chain").items():
        if name in chains:
            chains[name], failures = chain_edits.take_back(chains[name], own)
            problems += failures
    return chains


def packets_accepted(edits: List[Edit]) -> int:
    packets = 0
    inserted = [edit for edit in edits if edit["op"] == "insert"]
    for key, same in grouped(inserted, *_TABLE).items():
        chains = read(key, same).chains
        for edit in same:
            lines = chains.get(edit["chain"], [])
            index = chain_edits.find([line.rule for line in lines], dict(edit, copy=0))
            if index is None:
                raise NodeError("something has removed the new rule: " + edit["rule"])
            packets += int(lines[index].counters[1:].partition(":")[0])
    return packets


def read(key: TableKey, edits: List[Edit]) -> tools.SavedTable:
    """At least the chains that the edits are for."""
    return tools.read_chains(_tool(key), key[2], [edit["chain"] for edit in edits])


def _tool(key: TableKey) -> str:
    tool = tools.program(key[0], key[1]) if key[1] in tools.BACKENDS else None
    if tool is None:
        raise NodeError("iptables' {} backend is not installed".format(key[1]))
    return tool


def _check_precondition(saved: tools.SavedTable, expected: Edit) -> None:
    name = expected["chain"]
    rules = chain_edits.operators_tail([line.rule for line in saved.chains.get(name, [])], 0)
    tail = [identity(rule) for rule in expected["tail"]]
    found = [identity(rule) for rule in rules[max(len(rules) - len(tail), 0) :]]
    if found != tail or saved.policies.get(name) != expected["policy"]:
        raise NodeError("{} has changed since it was read".format(name))


def _edited(chains: Chains, edits: List[Edit]) -> Tuple[Chains, List[Edit]]:
    chains, inverse = dict(chains), []
    for edit in edits:
        if edit["chain"] not in chains:
            raise NodeError("the chain {} is no longer there".format(edit["chain"]))
        chains[edit["chain"]], reverse = chain_edits.perform(chains[edit["chain"]], edit)
        inverse.append({**reverse, **{name: edit[name] for name in (*_TABLE, "chain")}})
    return chains, inverse[::-1]


def _rewrite(
    key: TableKey, edits: List[Edit], change: Callable[[Chains, List[Edit]], Chains]
) -> None:
    tool, table = _tool(key), key[2]
    for attempts_left in reversed(range(_ATTEMPTS)):
        old = read(key, edits).chains
        new = change(old, edits)
        touched = [name for name in new if new[name] != old[name]]
        lines = [
            line
            for name in touched
            for line in chain_edits.restore_lines(name, old[name], new[name])
        ]
        try:
            if lines:
                tools.commit(tool, table, lines)
            break
        except NodeError:
            # With a line break there are several transactions, and some may have gone through.
            if not attempts_left or "\n" in "".join(lines):
                raise
    written = read(key, edits).chains if touched else {}
    for name in touched:
        _read_back(key, name, old[name], new[name], written.get(name, []))


def _read_back(
    key: TableKey, name: str, old: List[Line], new: List[Line], written: List[Line]
) -> None:
    old_keys, new_keys, keys = ([identity(x.rule) for x in chain] for chain in (old, new, written))
    same = chain_edits.common_start(old_keys, new_keys)
    ours = set(old_keys[same:] + new_keys[same:])
    if [each for each in keys if each in ours] != [each for each in new_keys if each in ours]:
        raise NodeError("{} does not read back as it was written".format(name))
    # A rule appended just before our write now stands above the tail that it was meant to follow.
    kept = [index for index, each in enumerate(keys) if each in set(old_keys) - ours]
    first = next((index for index, each in enumerate(keys) if each in ours), 0)
    only_removed = new_keys == [each for each in old_keys if each in new_keys]
    if kept and kept[-1] + 1 < first and not only_removed:
        late = slice(kept[-1] + 1, first)
        if any(rule_manager(line.rule) for line in written[late]):
            return  # The programs that own those rules keep them in order.
        ordered = written[: late.start] + written[late.stop :] + written[late]
        tools.commit(_tool(key), key[2], chain_edits.restore_lines(name, written, ordered))
