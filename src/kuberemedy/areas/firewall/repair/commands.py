"""The shell commands that apply a patch by hand, or undo it."""

import shlex
from collections.abc import Iterator

from kuberemedy.areas.firewall.model import placeholders
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.ruleset import Rule, Table
from kuberemedy.areas.firewall.model.shadow import everything_matched
from kuberemedy.areas.firewall.model.syntax import chain_edits, firewalld_items
from kuberemedy.areas.firewall.repair import edits, ufw
from kuberemedy.areas.firewall.repair.patches import Edit, Patch

_LITERAL = frozenset(range(32, 127)) - set(b"%'\\")


def of(node: Node, patch: Patch, family: int, *, undo: bool = False) -> Iterator[str]:
    if patch.request:
        wanted = firewalld_items.inverse(patch.request.edits) if undo else patch.request.edits
        yield from _through_firewalld([firewall_cmd_options(edit) for edit in wanted], undo)
    elif patch.table.takes_native_rules:
        yield from _native_undo(patch) if undo else _native(patch)
    elif ufw.is_user_chain(patch.chain):
        yield from _through_ufw(patch, family, undo)
    else:
        tables = (patch.applied(), patch.table) if undo else (patch.table, patch.applied())
        yield from _restore(node, patch, *tables, family)


def firewall_cmd_options(edit: Edit) -> str:
    value = firewalld_items.spelled(edit["what"], edit["value"])
    if edit["what"] == "direct_rule":
        return f"--direct --{edit['op']}-rule {value}"
    kind = "zone" if "zone" in edit else "policy"
    option = f"--{edit['op']}-{edit['what'].replace('_', '-')}"
    return f"--{kind}={shlex.quote(edit[kind])} {option}={shlex.quote(value)}"


def needs_backend(node: Node, table: Table) -> bool:
    backends = {each.backend for each in node.tables if not each.is_native}
    return table.backend is not None and not table.is_native and len(backends) > 1


def _through_firewalld(options: list[str], undo: bool) -> Iterator[str]:
    if not undo and any(map(placeholders.is_in, options)):
        # firewalld stores any direct rule unchecked, and then fails at its next reload.
        yield from (f"firewall-cmd {each} && firewall-cmd --permanent {each}" for each in options)
        return
    for scope in ("", " --permanent"):
        yield from (f"firewall-cmd{scope} {each}" for each in options)


def _through_ufw(patch: Patch, family: int, undo: bool) -> Iterator[str]:
    """ufw holds one rule for one match: it will not insert a second, but it replaces the first."""
    below = patch.rules_below
    # The real address of a placeholder may be one that the user denies.
    has_denials = any(map(_denial, patch.table.chains[patch.chain].rules))
    for opening, rule in zip(patch.openings, patch.rules, strict=True):
        matched = everything_matched(rule, family)
        same = next((each for each in below if everything_matched(each, family) is matched), None)
        if same and _denial(same):
            yield ufw.command(patch.chain, opening, _denial(same) if undo else "allow")
        else:
            is_first = below or (has_denials and placeholders.is_in(rule.text))
            if same and opening.protocol is None:
                yield f"# Move the rule `{same.text}` to the top, with ufw delete and ufw prepend."
                continue
            action = "delete allow" if undo else "prepend allow" if is_first else "allow"
            yield ufw.command(patch.chain, opening, action, is_twin=bool(same))


def _denial(rule: Rule) -> str:
    return "reject" if "-j REJECT" in rule.text else "deny" if "-j DROP" in rule.text else ""


def _native(patch: Patch) -> Iterator[str]:
    chain = f"{patch.table.nft_name} {patch.chain}"
    verb, handle = f"add rule {chain}", edits.handle_below(patch)
    rules = patch.rules
    if handle:
        verb = f"insert rule {chain} position {handle}"
    elif patch.rules_below:
        yield f"# Check with `nft list chain {chain}` that the index, from 0, still holds."
        verb, rules = f"insert rule {chain} index {patch.index}", rules[::-1]
    yield from (f"nft {shlex.quote(f'{verb} {rule.text}')}" for rule in rules)


def _native_undo(patch: Patch) -> Iterator[str]:
    chain = shlex.join([*patch.table.nft_name.split(), patch.chain])
    for opening in patch.openings:
        handles = f"nft -a list chain {chain} | sed -n 's/.*{opening.unique_label}.* //p'"
        yield f"{handles} | xargs -r -n 1 nft delete rule {chain} handle"


def _restore(node: Node, patch: Patch, old: Table, new: Table, family: int) -> Iterator[str]:
    program = "iptables" if family == 4 else "ip6tables"
    program += f"-{old.backend}" if needs_backend(node, old) else ""
    program = node.program(family, old.backend) or program
    lines = [
        line
        for name in patch.chains
        for line in chain_edits.restore_lines(name, edits.lines(old, name), edits.lines(new, name))
    ]
    inexact = {r.text for name in patch.chains for r in old.chains[name].rules if not r.exact}
    # A placeholder would fail one of several transactions, and the others would go through.
    may_half_fail = "\n" in "".join(lines) and any(map(placeholders.is_in, lines))
    if may_half_fail or any(line.split(" ", 2)[-1] in inexact for line in lines):
        # The input does not show the tail's rules in full, so we must insert by number.
        # Some shells take no comments at a prompt, so an odd name stays out of this one.
        chain = f" {patch.chain}" if shlex.quote(patch.chain) == patch.chain else ""
        yield f"# Check with `{program} -t {old.name} -S{chain}` that the number still holds."
        lines = list(_by_number(patch, old, new))
    for arguments, text in chain_edits.transactions(old.name, lines):
        if arguments:
            yield _printf("\0".join(arguments), f"xargs -0 {program} -w")
        elif text.replace("\n", "").isprintable():
            yield from [f"{program}-restore --noflush <<'EOF'", *text.splitlines(), "EOF"]
        else:
            yield _printf(text, f"{program}-restore --noflush")


def _printf(text: str, reader: str) -> str:
    """For what a terminal would not show, or would act on, if it were printed as it is."""
    escaped = "".join(
        chr(byte) if byte in _LITERAL else f"\\{byte:03o}"
        for byte in text.encode("utf-8", "surrogateescape")
    )
    return f"printf -- '{escaped}' | {reader}"


def _by_number(patch: Patch, old: Table, new: Table) -> Iterator[str]:
    for name in patch.chains:
        was, now = old.chains[name].rules, new.chains[name].rules
        yield from (f"-D {name} {rule.text}" for rule in was if rule not in now)
        yield from (f"-I {name} {n} {r.text}" for n, r in enumerate(now, 1) if r not in was)
