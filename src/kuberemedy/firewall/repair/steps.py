"""Writes a repair down as a step of a plan."""

import hashlib
from collections.abc import Iterator
from typing import Any

from kuberemedy.firewall import owners
from kuberemedy.firewall.cluster.flows import Flow
from kuberemedy.firewall.cluster.nodes import Node
from kuberemedy.firewall.model import describe
from kuberemedy.firewall.model.ruleset import Place, Rule, Table
from kuberemedy.firewall.repair.mend import Move, Repair
from kuberemedy.firewall.syntax import chain_edits, iptables_syntax
from kuberemedy.plan import Proof, Risk, Step

BLOCKED = "firewall.flow-blocked"
_WAYS = {"OUTPUT": "outbound ", "POSTROUTING": "outbound ", "FORWARD": "forwarded "}


def step_id(node: Node, flow: Flow) -> str:
    return f"firewall:{node.name}:{flow.name}:{flow.subject}"


def finding_key(flow: Flow) -> str:
    return f"{BLOCKED}:{flow.subject}"


def write(node: Node, repair: Repair, proofs: list[Proof], needs: list[str]) -> Step:
    flow = repair.flow
    edits: list[dict[str, Any]] = []
    inverse: list[dict[str, Any]] = []
    for move in repair.moves:
        for edit, reverse in _edits(move, flow.family):
            edits.append(edit)
            inverse.insert(0, reverse)
    blockers = [blockage.place for blockage in repair.checks[0].blockages]
    return Step(
        id=step_id(node, flow),
        area="firewall",
        kind="iptables",
        runs_on="hand" if node.is_pasted else "node",
        host=node.name,
        undo="timed",
        summary=summary(node, repair),
        mends=[finding_key(each.flow) for each in repair.checks],
        precondition={"chains": list(_preconditions(node, repair)), "gain": _steady_gain(repair)},
        change={"edits": edits},
        inverse={"edits": inverse},
        proofs=proofs,
        risks=[Risk(finding_key(flow), reason) for reason in repair.risks],
        needs=needs,
        effect=effect(repair),
        diff=[line for move in repair.moves for line in _diff(node, move)],
        commands=[c for m in repair.moves for c in _commands(node, m, m.table, m.applied(), flow)],
        undo_commands=[
            c for m in repair.moves[::-1] for c in _commands(node, m, m.applied(), m.table, flow)
        ],
        survives_reboot=False,
        cautions=list(owners.cautions(node, blockers, flow.family)),
    )


def summary(node: Node, repair: Repair) -> str:
    phrases = []
    for move in repair.moves:
        above = _anchor_of(node, move)
        target = above and above.rule and iptables_syntax.target(above.rule.text)[0]
        chain = str(Place(move.table, move.chain, None)).removesuffix(" policy")
        place = f"above {above} ({target or 'no target'})" if above else f"at the end of {chain}"
        if move.replaces and move.replaces.rule:
            is_narrowed = move.rules[0].text != move.replaces.rule.text
            how = "for the cluster's addresses" if is_narrowed else "as it is written"
            phrases.append(f"move {_as_read(node, move.table, move.replaces.rule)} {place}, {how}")
        else:
            phrases.append(f"insert an ACCEPT for {repair.flow.name} {place}")
    text = "; ".join(dict.fromkeys(phrases))
    return f"{text[0].upper()}{text[1:]}."


def effect(repair: Repair) -> list[str]:
    gains = [
        f"Newly allowed: {_WAYS.get(each.hook, '')}{phrase}."
        for each in repair.effects
        for phrase in describe.traffic(each.gained, repair.flow.family)
    ]
    return [*dict.fromkeys(gains), "Nothing that was allowed is lost."]


def _steady_gain(repair: Repair) -> list[str]:
    """An edit to another chain can widen what a change lets in. This makes the plan stale then."""
    family = repair.flow.family
    return [text for e in repair.effects for text in describe.traffic(e.steadily_gained, family)]


def _original(node: Node, table: Table) -> Table:
    """The table as it was read, before earlier steps changed it in the model."""
    assert node.ruleset is not None
    key = (table.name, table.source, table.family, table.backend)
    return next(t for t in node.ruleset.tables if (t.name, t.source, t.family, t.backend) == key)


def _as_read(node: Node, table: Table, rule: Rule) -> Place | None:
    original = _original(node, table)
    chains = (chain for chain in original.chains.values() if rule in chain.rules)
    return next((Place(original, c.name, c.rules.index(rule) + 1) for c in chains), None)


def _anchor_of(node: Node, move: Move) -> Place | None:
    below = move.table.chains[move.chain].rules[move.index :]
    return next(filter(None, (_as_read(node, move.table, rule) for rule in below)), None)


def _lines(table: Table, chain: str) -> list[chain_edits.Line]:
    return [chain_edits.Line(rule.text) for rule in table.chains[chain].rules]


def _chains(move: Move) -> list[str]:
    return list(dict.fromkeys([move.chain, *([move.replaces.chain] if move.replaces else [])]))


def _location(table: Table, chain: str, family: int) -> dict[str, Any]:
    return {"family": family, "backend": table.backend, "table": table.name, "chain": chain}


def _edits(move: Move, family: int) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    texts = {name: [r.text for r in move.table.chains[name].rules] for name in _chains(move)}
    before = chain_edits.anchor(texts[move.chain], move.index)
    edits = [(move.chain, {"op": "insert", "rule": r.text, "before": before}) for r in move.rules]
    if move.replaces and move.replaces.position:
        # The delete goes first: it takes the first rule with that text.
        dead = chain_edits.anchor(texts[move.replaces.chain], move.replaces.position - 1)
        edits.insert(0, (move.replaces.chain, {"op": "delete", **(dead or {})}))
    chains = {name: _lines(move.table, name) for name in texts}
    for name, edit in edits:
        chains[name], reverse = chain_edits.perform(chains[name], edit)
        location = _location(move.table, name, family)
        yield {**edit, **location}, {**reverse, **location}


def _preconditions(node: Node, repair: Repair) -> Iterator[dict[str, Any]]:
    for move in repair.moves:
        table = _original(node, move.table)
        touched = [_anchor_of(node, move)]
        touched += [_as_read(node, table, r) for r in [move.replaces and move.replaces.rule] if r]
        for name in _chains(move):
            chain = table.chains[name]
            texts = [rule.text for rule in chain.rules]
            positions = [p.position or 0 for p in touched if p and p.chain == name]
            start = max(min([*positions, len(texts)]) - 1, 0)
            whole = "\n".join(chain_edits.operators_tail(texts, 0)).encode(errors="replace")
            yield {
                **_location(table, name, repair.flow.family),
                "policy": chain.policy.upper() if chain.policy else "-",
                # The node checks the tail as it writes. `apply` compares the rest beforehand.
                "tail": chain_edits.operators_tail(texts, start),
                "sha256": hashlib.sha256(whole).hexdigest(),
            }


def _diff(node: Node, move: Move) -> Iterator[str]:
    after = move.applied()
    for name in _chains(move):
        old, new = move.table.chains[name].rules, after.chains[name].rules
        added = move.rules if name == move.chain else []
        start = move.index if added else len(old)
        rows = [*old[:start], *added, *old[start:]]
        marks = ["+" if rule in added else " " if rule in new else "-" for rule in rows]
        changed = [index for index, mark in enumerate(marks) if mark != " "]
        backend = f" ({move.table.backend})" if _needs_backend(node, move.table) else ""
        yield f"@@ {move.table.name} {name}{backend}"
        was_shown = True
        for index in range(changed[0], min(changed[-1] + 3, len(rows))):
            is_shown = any(-1 <= index - near <= 2 for near in changed)
            if is_shown or was_shown:
                yield f"{marks[index]} -A {name} {rows[index].text}" if is_shown else "  ..."
            was_shown = is_shown


def _needs_backend(node: Node, table: Table) -> bool:
    tables = node.ruleset.tables if node.ruleset else ()
    return table.backend is not None and len({each.backend for each in tables}) > 1


def _commands(node: Node, move: Move, old: Table, new: Table, flow: Flow) -> Iterator[str]:
    program = "iptables" if flow.family == 4 else "ip6tables"
    program += f"-{old.backend}" if _needs_backend(node, old) else ""
    program = node.program(flow.family, old.backend) or program
    lines = [
        line
        for name in _chains(move)
        for line in chain_edits.restore_lines(name, _lines(old, name), _lines(new, name))
    ]
    inexact = {r.text for name in _chains(move) for r in old.chains[name].rules if not r.exact}
    if any(line.split(" ", 2)[-1] in inexact for line in lines) or "\n" in "".join(lines):
        # The tail cannot be written again from what we were shown, so only a number can do.
        yield f"# Check with `{program} -t {old.name} -S {move.chain}` that the number still holds."
        lines = list(_by_number(move, old, new))
    yield from [f"{program}-restore --noflush <<'EOF'", f"*{old.name}", *lines, "COMMIT", "EOF"]


def _by_number(move: Move, old: Table, new: Table) -> Iterator[str]:
    for name in _chains(move):
        was, now = old.chains[name].rules, new.chains[name].rules
        yield from (f"-D {name} {rule.text}" for rule in was if rule not in now)
        yield from (f"-I {name} {n} {r.text}" for n, r in enumerate(now, 1) if r not in was)
