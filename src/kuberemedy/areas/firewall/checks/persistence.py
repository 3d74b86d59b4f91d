"""Flows that pass now, and will be blocked after the next boot or reload."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from kuberemedy.areas.firewall.checks.evidence import cite, finding
from kuberemedy.areas.firewall.model.cluster.checks import Check, check
from kuberemedy.areas.firewall.model.cluster.facts import SavedFiles
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.firewalld import layout
from kuberemedy.areas.firewall.model.persistence import firewalld_boot, saved_files
from kuberemedy.areas.firewall.model.ruleset import Ruleset, Table
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Finding
from kuberemedy.core.snapshot import NodeChange

_NOT_PERSISTENT = "firewall.not-lasting"


def examine(node: Node, checks: Sequence[Check]) -> list[Finding]:
    assert node.ruleset is not None
    running, in_use = node.ruleset, list(saved_files.in_use(node))
    passing = [each for each in checks if each.flow.severity == "error" and not each.blockages]
    found = [each for files in in_use for each in _by_files(node, running, passing, files)]
    try:
        found += _by_firewalld(node, running, passing)
    except (InputError, ValueError) as error:
        found.append(_unreadable(firewalld_boot.SOURCE, error))
    if unsaved := list(_unsaved_fixes(node.changes)):
        # Where the files are known, the forecast above already names the flows.
        was_loaded = (each.enabled and saved_files.was_loaded(each, running) for each in in_use)
        if not (found or any(was_loaded)) or _has_fix_outside(in_use, running):
            found += unsaved
    return found


def _by_files(
    node: Node, running: Ruleset, passing: Sequence[Check], files: SavedFiles
) -> Iterator[Finding]:
    path = files.path
    if failure := saved_files.failure(files):
        summary = f"{path} will fail to load at boot, so the node will start without its rules."
        remedy = "Remove the lines that fail. Kubernetes' own rules do not belong in a saved file."
        yield finding("firewall.saved-rules-invalid", path, summary, remedy, [failure])
    try:
        boot = saved_files.loaded(files, running)[0]
        when = f"{path} will block it after a reboot or a reload"
        remedy = f"Add the rule that allows it to {path}, above the rule that blocks it."
        yield from _blocked(node, boot, passing, _NOT_PERSISTENT, when, remedy)
    except InputError as error:
        yield _unreadable(path, error)


def _by_firewalld(node: Node, running: Ruleset, passing: Sequence[Check]) -> Iterator[Finding]:
    firewalld = node.facts.firewalld
    if firewalld.state == "running":
        name = _NOT_PERSISTENT
        when = f"{firewalld_boot.SOURCE} will block it after a reboot or a reload"
        remedy = "Repeat the firewall-cmd command that allows it, with --permanent."
    elif firewalld.state == "stopped" and firewalld.enabled:
        name = "firewall.firewalld-will-block"
        when = "firewalld is enabled and will block it when it starts"
        remedy = (
            "Disable firewalld, or add the rules from `kuberemedy preflight --turn-on firewalld`."
        )
    else:
        return
    families = {each.flow.family for each in passing}
    stored = firewalld_boot.stored_on(node)
    boot = firewalld_boot.loaded(stored, running, families)
    certain = list(_blocked(node, boot, passing, name, when, remedy))
    yield from certain
    if firewalld.state == "stopped" and (
        worst := firewalld_boot.with_doubtful_policies_off(stored)
    ):
        rest = [each for each in passing if each.flow.subject not in {f.subject for f in certain}]
        when += ", if the policy that allows it is disabled"
        remedy = "This snapshot is too old to show which policies are disabled. Take a new one."
        boot = firewalld_boot.loaded(worst, running, families)
        yield from _blocked(node, boot, rest, name, when, remedy)


def _blocked(
    node: Node, boot: Ruleset, passing: Sequence[Check], name: str, when: str, remedy: str
) -> Iterator[Finding]:
    for each in passing:
        if places := dict.fromkeys(b.place for b in check(boot, each.segments).blockages):
            summary = f"The flow {each.flow.name} ({each.flow.service}) passes now, but {when}."
            evidence = [cite(node, place, f"from {place.table.source}") for place in places]
            yield finding(name, each.flow.subject, summary, remedy, evidence)


def _unreadable(source: str, error: Exception) -> Finding:
    summary = f"{source} could not be read, so the rules after a reboot were not checked."
    remedy = "Test it with `iptables-restore --test`, `nft --check` or firewalld's --check-config."
    name = "firewall.saved-rules-unreadable"
    return finding(name, source, summary, remedy, [str(error)], "unchecked")


def _unsaved_fixes(changes: Sequence[NodeChange]) -> Iterator[Finding]:
    in_place = sorted((each for each in changes if each.ends_at_reboot), key=lambda c: c.change)
    for index, change in enumerate(in_place):
        # If a fix was lost and made again, the rules that are there belong to the later run.
        repeated = {step for later in in_place[index + 1 :] for step in later.steps.items()}
        if not change.steps or not repeated.issuperset(change.steps.items()):
            summary = f"The fix of run {change.run} is not persistent: a reboot will remove it."
            remedy = "Make the same change wherever the rules are loaded from at boot."
            yield finding(_NOT_PERSISTENT, change.run, summary, remedy, change.steps.values())


def _has_fix_outside(in_use: Sequence[SavedFiles], running: Ruleset) -> bool:
    """Whether one of our rules is in a table that no known file loads."""
    loaded: list[Table | None] = []
    for files in in_use:
        with suppress(InputError):
            loaded += (old for old, _ in saved_files.loaded(files, running)[1])
    others = (t for t in running.tables if t not in loaded and not layout.is_firewallds(t))
    rules = (rule for table in others for chain in table.chains.values() for rule in chain.rules)
    return any("kuberemedy: " in rule.text for rule in rules)
