"""Makes a repair persistent: puts the same rules into whatever loads the blocking rule at boot."""

from dataclasses import asdict, dataclass, field, replace
from difflib import SequenceMatcher, unified_diff

from kuberemedy.areas.firewall.model import blocking
from kuberemedy.areas.firewall.model.cluster.checks import Blockage, check
from kuberemedy.areas.firewall.model.cluster.facts import SavedFiles
from kuberemedy.areas.firewall.model.cluster.nodes import Node
from kuberemedy.areas.firewall.model.firewalld.config import Configuration
from kuberemedy.areas.firewall.model.persistence import firewalld_boot, saved_files
from kuberemedy.areas.firewall.model.persistence.firewalld_boot import SOURCE
from kuberemedy.areas.firewall.model.ruleset import Place, Ruleset
from kuberemedy.areas.firewall.model.syntax import chain_edits, firewalld_items
from kuberemedy.areas.firewall.repair import file_patches, placement, puppet, ufw
from kuberemedy.areas.firewall.repair.patches import Edit, Patch, Repair
from kuberemedy.areas.firewall.repair.placement import CannotRepairError
from kuberemedy.core import storage
from kuberemedy.core.errors import InputError

_PARTLY_SAVED = "Only part of this fix is persistent: the flow may be blocked again after a reboot."
_NOT_SAVED = "This fix is not persistent: a reboot will remove it."
_SAVE_BY_HAND = "Make the same change wherever the rules are loaded from at boot."
_PUPPET = (
    "This fix is not persistent: Puppet manages these rules. `kuberemedy status -v` (before the"
    " fix, `plan -v`) shows the resources to add to Puppet."
)


@dataclass
class Saving:
    """The part of a step that is applied after the verification."""

    edits: list[Edit] = field(default_factory=list)
    checks: list[Edit] = field(default_factory=list)
    diff: list[str] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)


class Saver:
    """Takes one node's repairs in order. Each is saved into the files as the last one left them."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._files = list(saved_files.in_use(node))
        self._firewalld = asdict(firewalld_boot.stored_on(node))

    def save(self, repair: Repair) -> Saving:
        saving = Saving()
        own = [patch for patch in repair.patches if patch.request is None]
        problems = self._save_in_firewalld(repair, saving)
        if resources := list(puppet.resources(self._node, repair)):
            details = [
                "Puppet may revert the fix, and a reboot will. Add these resources to Puppet:",
                *resources,
            ]
            return replace(saving, cautions=[_PUPPET], details=details)
        unsaved = [p for p in own if not (self._node.is_pasted and ufw.is_user_chain(p.chain))]
        for index, files in enumerate(self._files):
            try:
                self._files[index], covered = _with_same_rules(files, repair, own)
            except (CannotRepairError, InputError) as error:
                problems.append(f"It cannot be saved in {files.path}: {str(error).rstrip('.')}.")
                continue
            self._add_edits(files, self._files[index], saving)
            unsaved = [patch for patch in unsaved if patch not in covered]
            if covered and (failure := saved_files.failure(files)):
                saving.cautions.append(f"{files.path} will not load at boot: {failure}.")
            elif covered and not files.enabled:
                saving.cautions.append(
                    f"The service {files.service} is not enabled, so {files.path} may not be"
                    " loaded at boot."
                )
        if problems or unsaved:
            headline = _PARTLY_SAVED if saving.edits else _NOT_SAVED
            saving.cautions.append(" ".join([headline, *(problems or [_SAVE_BY_HAND])]))
        return saving

    def _save_in_firewalld(self, repair: Repair, saving: Saving) -> list[str]:
        """Gives the reasons why the flow may still be blocked after a reload."""
        for edit in (e for each in repair.requests for e in each.persistent_edits or each.edits):
            if not self._node.is_pasted:
                held = firewalld_items.list_for(edit, self._firewalld)
                if held is None:
                    return [f"{firewalld_items.owner_of(edit)[1]} is not in {SOURCE}."]
                held[:] = firewalld_items.edited(edit, held)
            saving.edits.append({**edit, "tool": "firewalld", "scope": "permanent"})
            saving.places = [SOURCE]
        firewalld = self._node.facts.firewalld
        if firewalld.state != "running" and not firewalld.enabled:
            return []
        try:
            stored = storage.typed(self._firewalld, Configuration, SOURCE)
            boot = firewalld_boot.loaded(stored, repair.after, [repair.flow.family])
            blocker = _blocker(boot, repair, SOURCE)
        except (InputError, ValueError) as error:
            return [f"{SOURCE} cannot be read: {error}"]
        return [f"In {SOURCE}, {blocker} still blocks the flow."] if blocker else []

    def _add_edits(self, old: SavedFiles, new: SavedFiles, saving: Saving) -> None:
        read = next(each for each in self._node.facts.saved if each.path == old.path)
        # The node runs this command on the edited files. It loads nothing.
        test = ["nft", "--check", "--file", old.path] if old.service == "nftables" else []
        for path, text in new.texts.items():
            was, now = old.texts[path].split("\n"), text.split("\n")
            if was == now:
                continue
            place = {"tool": "file", "path": path}
            saving.edits += [{**edit, **place, "check": test} for edit in _line_edits(was, now)]
            saving.checks.append({**place, "sha256": chain_edits.digest(read.texts[path])})
            changes = list(unified_diff(was, now, n=1, lineterm=""))[3:]
            saving.diff += [f"@@ {path}"]
            saving.diff += ["  ..." if x[0] == "@" else f"{x[0]} {x[1:]}".rstrip() for x in changes]
            saving.places.append(path)


def _with_same_rules(
    files: SavedFiles, repair: Repair, patches: list[Patch]
) -> tuple[SavedFiles, list[Patch]]:
    """The files with the patches' rules, and the patches whose table the files load.

    The rules are the same so that the plan's effect holds after a reload, and an undo finds them.
    """
    segments, covered = repair.checks[0].segments, []
    for patch in patches:
        boot, pairs = saved_files.loaded(files, repair.after)
        for old, new in pairs:
            if not (old and old.is_version_of(patch.table) and file_patches.can_hold(files, patch)):
                continue
            covered.append(patch)
            if blockages := [b for b in check(boot, segments).blockages if b.place.table is new]:
                files = file_patches.patched(files, _for_saved_table(patch, blockages, repair))
    boot, pairs = saved_files.loaded(files, repair.after)
    if blocker := _blocker(boot, repair, *(new.source for _, new in pairs)):
        raise CannotRepairError(f"its rule {blocker} may still block the flow")
    return files, covered


def _blocker(boot: Ruleset, repair: Repair, *sources: str) -> Place | None:
    after = check(boot, repair.checks[0].segments)
    blockers = [each.place for each in after.blockages]
    blockers += [place for each in after.uncertainties for place in each.blockers]
    return next((place for place in blockers if place.table.source in sources), None)


def _for_saved_table(patch: Patch, blockages: list[Blockage], repair: Repair) -> Patch:
    """The same patch, at the first block of the same chain in the saved table."""
    family, for_pods, indexes = repair.flow.family, not repair.flow.is_between_nodes, []
    for segment, outcome, place in blockages:
        by_ufw = ufw.insertion_point(outcome, patch.openings, for_pods=for_pods)
        _, chain, index = by_ufw or placement.insertion_point(outcome, for_pods=for_pods)
        if chain == patch.chain:
            if blocking.is_deliberate(outcome, family, segment.hooks[-1]) and not repair.risks:
                raise CannotRepairError(f"its rule {place} blocks the flow, and looks deliberate")
            indexes.append(index)
    if not indexes:
        raise CannotRepairError(f"it blocks the flow in another place, {blockages[0].place}")
    patch = replace(patch, table=blockages[0].place.table, index=min(indexes))
    dead = patch.removed if patch.chains == [patch.chain] else None
    copies = (
        Place(patch.table, patch.chain, position)
        for position, rule in enumerate(patch.rules_below, patch.index + 1)
        if dead and blocking.is_same_rule(rule, dead, family)
    )
    return replace(patch, replaces=next(copies, None))


def _line_edits(old: list[str], new: list[str]) -> list[Edit]:
    """From the last line up, so that no edit changes how a later one counts copies of a line."""
    # A saved file may hold all of kube-proxy's rules, and comparing is quadratic.
    start = chain_edits.common_start(old, new)
    end = chain_edits.common_start(old[start:][::-1], new[start:][::-1])
    middles = old[start : len(old) - end], new[start : len(new) - end]
    lines, edits = list(old), []
    for tag, a, b, c, d in reversed(SequenceMatcher(None, *middles, autojunk=False).get_opcodes()):
        if tag == "equal":
            continue
        for index in reversed(range(start + a, start + b)):
            edits.append({"op": "delete", **(chain_edits.anchor(lines, index) or {})})
            del lines[index]
        for index, line in enumerate(middles[1][c:d], start + a):
            edits.append({"op": "insert", "rule": line, "before": chain_edits.anchor(lines, index)})
            lines.insert(index, line)
    return edits
