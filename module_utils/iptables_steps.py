"""Makes, proves and reverses the steps of kind `iptables` on a node.

A step's change is {"edits": [...]}: chain edits, each with its family, backend, table and chain.
"""

from typing import Any, Callable, Dict, Iterable, List, Optional, Tuple

from . import chain_edits, iptables_tools, probes
from .chain_edits import Edit, EditError, Line
from .iptables_syntax import identity
from .system import NodeError

Step = Dict[str, Any]
TableKey = Tuple[int, str, str]
Chains = Dict[str, List[Line]]

_LOCATION = ("family", "backend", "table", "chain")
# Another writer may remove a rule between our read and our write, which fails it whole.
_ATTEMPTS = 5


def prepare(steps: List[Step]) -> List[Edit]:
    """Checks the preconditions, and gives the edits that will undo the steps."""
    expected = [chain for step in steps for chain in step["precondition"]["chains"]]
    inverse: List[Edit] = []
    for key, edits in _by_table(_edits(steps)).items():
        saved = iptables_tools.read_table(_tool(key), key[2])
        for chain in _by_table(expected).get(key, []):
            _check_precondition(saved, chain)
        inverse = _edited(saved.chains, edits)[1] + inverse
    return inverse


def perform(steps: List[Step]) -> None:
    for key, edits in _by_table(_edits(steps)).items():
        _rewrite(key, edits, lambda chains, edits: _edited(chains, edits)[0])


def undo(inverse: List[Edit], insist: bool) -> None:
    """With `insist`, whatever can be reversed is, even if the rest cannot."""
    problems: List[str] = []

    def reverse(chains: Chains, edits: List[Edit]) -> Chains:
        chains = dict(chains)
        for edit in edits:
            rules = [line.rule for line in chains.get(edit["chain"], [])]
            try:
                if chain_edits.is_due(rules, edit):
                    chains = _edited(chains, [edit])[0]
            except NodeError as error:
                problems.append(str(error))
        return chains

    tables = _by_table(inverse)
    if not insist:
        for key, edits in tables.items():
            reverse(iptables_tools.read_table(_tool(key), key[2]).chains, edits)
    for key, edits in tables.items() if not problems else ():
        _rewrite(key, edits, reverse)
    if problems:
        raise NodeError("someone has changed the rules since: " + problems[0])


def witnesses(step: Step) -> List[probes.Witness]:
    sent = [proof["probe"] for proof in step["proofs"] if proof["probe"]]
    return [probes.Witness(probe) for probe in sent if probe["arrives_here"]]


send_probe = probes.send


def verify(
    step: Step,
    proof: Dict[str, Any],
    result: Optional[Dict[str, Any]],
    was_seen: Callable[[str], bool],
) -> str:
    """How the proof was met. Raises if it was not."""
    packets = _packets_accepted(step)
    if result is None:
        return "proved by the model only"
    if result["state"] == "passed":
        return "a connection was made"
    if proof["probe"]["arrives_here"]:
        if not was_seen(result["sighting"]):
            raise NodeError("the probe never arrived ({})".format(proof["description"]))
        nobody = "; nothing listens on the port" if result["detail"] == "refused" else ""
        return "the probe was seen to arrive" + nobody
    if not packets:
        raise NodeError("the new rule counted no probe ({})".format(proof["description"]))
    return "the new rule counted the probe"


def _packets_accepted(step: Step) -> int:
    packets = 0
    inserted = [edit for edit in _edits([step]) if edit["op"] == "insert"]
    for key, edits in _by_table(inserted).items():
        chains = iptables_tools.read_table(_tool(key), key[2]).chains
        for edit in edits:
            lines = chains.get(edit["chain"], [])
            index = chain_edits.find([line.rule for line in lines], dict(edit, copy=0))
            if index is None:
                raise NodeError("something has removed the new rule: " + edit["rule"])
            packets += int(lines[index].counters[1:].partition(":")[0])
    return packets


def _edits(steps: List[Step]) -> List[Edit]:
    return [edit for step in steps for edit in step["change"]["edits"]]


def _by_table(edits: Iterable[Edit]) -> Dict[TableKey, List[Edit]]:
    tables: Dict[TableKey, List[Edit]] = {}
    for edit in edits:
        tables.setdefault((edit["family"], edit["backend"], edit["table"]), []).append(edit)
    return tables


def _tool(key: TableKey) -> str:
    tool = iptables_tools.program(key[0], key[1]) if key[1] in iptables_tools.BACKENDS else None
    if tool is None:
        raise NodeError("iptables' {} backend is not installed".format(key[1]))
    return tool


def _check_precondition(saved: iptables_tools.SavedTable, expected: Dict[str, Any]) -> None:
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
        try:
            chains[edit["chain"]], reverse = chain_edits.perform(chains[edit["chain"]], edit)
        except EditError as error:
            raise NodeError(str(error)) from None
        inverse.append({**reverse, **{name: edit[name] for name in _LOCATION}})
    return chains, inverse[::-1]


def _rewrite(
    key: TableKey, edits: List[Edit], change: Callable[[Chains, List[Edit]], Chains]
) -> None:
    tool, table = _tool(key), key[2]
    for attempts_left in reversed(range(_ATTEMPTS)):
        old = iptables_tools.read_table(tool, table).chains
        new = change(old, edits)
        touched = [name for name in new if new[name] != old[name]]
        lines = [
            line
            for name in touched
            for line in chain_edits.restore_lines(name, old[name], new[name])
        ]
        try:
            if lines:
                iptables_tools.commit(tool, table, lines)
            break
        except NodeError:
            if not attempts_left:
                raise
    written = iptables_tools.read_table(tool, table).chains if touched else {}
    for name in touched:
        _read_back(key, name, old[name], new[name], written.get(name, []))


def _read_back(
    key: TableKey, name: str, old: List[Line], new: List[Line], written: List[Line]
) -> None:
    old_keys, new_keys, keys = ([identity(x.rule) for x in chain] for chain in (old, new, written))
    same = 0
    while same < min(len(old), len(new)) and old_keys[same] == new_keys[same]:
        same += 1
    ours = set(old_keys[same:] + new_keys[same:])
    if [each for each in keys if each in ours] != [each for each in new_keys if each in ours]:
        raise NodeError("{} does not read back as it was written".format(name))
    # A rule appended just before our write now stands above the tail that it was meant to follow.
    kept = [index for index, each in enumerate(keys) if each in set(old_keys) - ours]
    first = next((index for index, each in enumerate(keys) if each in ours), 0)
    only_removed = new_keys == [each for each in old_keys if each in new_keys]
    if kept and kept[-1] + 1 < first and not only_removed:
        late = slice(kept[-1] + 1, first)
        ordered = written[: late.start] + written[late.stop :] + written[late]
        iptables_tools.commit(_tool(key), key[2], chain_edits.restore_lines(name, written, ordered))
