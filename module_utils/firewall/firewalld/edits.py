"""Changes firewalld, running and permanent, in one process and without a reload.

An edit is {"scope": "runtime" or "permanent", "op": "add" or "remove", "what": a key of
items.LISTS, "zone" or "policy": NAME (neither for direct items), "value": ...}. Its value is as
`facts.observe` gives it. To undo a batch, apply the inverse of what `due` or `apply` returned:
that leaves out what was there before. For "allow_flush", see `checks.check_flush`.
"""

import copy
import os
from contextlib import ExitStack, contextmanager
from typing import Dict, Iterator, List

from ...agent.system import NodeError, locked_folder
from . import dry_run, empty, files, items, store
from .checks import check, check_binding, check_flush
from .daemon import Daemon
from .items import DIRECT_FIELDS, Configuration, Edit, described, inverse


def due(edits: List[Edit]) -> List[Edit]:
    """The edits that `apply` would make. Raises NodeError if they are known to fail."""
    with Daemon() as daemon:
        return _Batch(edits, daemon).due


def apply(edits: List[Edit]) -> List[Edit]:
    """Makes all the edits or none, and returns those that changed something."""
    try:
        with ExitStack() as stack:
            # Without the lock, two batches that both rewrite a file would lose an edit.
            if os.path.isdir(files.LOCAL):
                stack.enter_context(locked_folder(files.LOCAL))
            batch = _Batch(edits, stack.enter_context(Daemon()))
            batch.perform()
            return batch.due
    except OSError as error:
        raise NodeError("firewalld's files cannot be changed: {}".format(error)) from None


perform = undo = apply


def prepare(edits: List[Edit], _checks: List[Edit]) -> List[Edit]:
    """Leaves out what is there already, so that an undo never removes the operator's own items."""
    return inverse(due(edits))


def obstacles(edits: List[Edit]) -> List[str]:
    try:
        due(edits)
    except NodeError as error:
        return [str(error)]
    return []


def packets_accepted(edits: List[Edit]) -> None:
    """firewalld's rules have no counters. Raises if a reload has removed the edits."""
    if due(edits):
        raise NodeError("something has removed the change from the running firewalld")


class _Batch:
    def __init__(self, edits: List[Edit], daemon: Daemon) -> None:
        self._daemon = daemon
        for edit in edits:
            check(edit)
            self._check_state(edit)
        self._edits = edits
        before = {scope: self._read(scope) for scope in {edit["scope"] for edit in edits}}
        self._expected = copy.deepcopy(before)
        self.due = [
            p for edit in edits for p in self._simulate(edit, self._expected[edit["scope"]])
        ]
        stored = self._in("permanent")
        if any(edit["what"] in DIRECT_FIELDS for edit in stored):
            self._check_reload(before["permanent"], self._expected["permanent"])
        self._rewrites = store.rewrites(stored)

    def _in(self, scope: str) -> List[Edit]:
        return [edit for edit in self.due if edit["scope"] == scope]

    def _simulate(self, edit: Edit, configuration: Configuration) -> List[Edit]:
        """Makes an edit in a configuration's data, and returns the parts that changed it."""
        held = items.list_for(edit, configuration)
        if held is None:
            if edit["op"] == "add":
                raise NodeError(
                    "cannot {}: no zone or policy has that name".format(described(edit))
                )
            return []
        parts = items.narrowed(edit, held)
        for part in parts:
            check_binding(part, configuration)
            check_flush(part, configuration, self._daemon)
            held[:] = items.edited(part, held)
        return parts

    def _check_state(self, edit: Edit) -> None:
        """A removal is allowed whenever its result is known, so that an undo can finish."""
        state, is_runtime = self._daemon.state, edit["scope"] == "runtime"
        if edit["op"] == "add":
            is_possible = state == "running" if is_runtime else state != "absent"
        else:
            is_possible = state != "silent" or not is_runtime
        if not is_possible:
            raise NodeError("cannot {}: {}".format(described(edit), self._daemon.detail))

    def _read(self, scope: str) -> Configuration:
        if scope == "runtime":
            return self._daemon.editable() if self._daemon.answers else empty.configuration()
        found, damaged = files.configuration()
        for edit in self._edits:
            path = files.local_path(*items.owner_of(edit))
            if edit["scope"] == scope and path in damaged:
                raise NodeError(damaged[path])
        return found

    def _check_reload(self, before: Configuration, after: Configuration) -> None:
        """An item that was invalid before does not stop the batch, which may fix another item."""
        failing = self._failing(after)
        known = self._failing(before) if failing else {}
        for item, reason in failing.items():
            if item not in known:
                raise NodeError("{} would fail firewalld's next reload: {}".format(item, reason))

    def _failing(self, permanent: Configuration) -> Dict[str, str]:
        tried = copy.deepcopy(permanent)
        dry_run.annotate(tried, self._daemon)
        return {
            described({"what": what, "value": item}): item["invalid"]
            for what, item in items.direct_items(tried["direct"])
            if item["invalid"]
        }

    def perform(self) -> None:
        tried: List[Edit] = []
        written: List[store.Rewrite] = []
        is_unchecked = self._daemon.state != "running" and any(
            edit["op"] == "add" and edit["what"] not in DIRECT_FIELDS
            for edit in self._in("permanent")
        )
        known = store.config_errors() if is_unchecked else []
        doing = ""
        try:
            for edit in self._in("runtime"):
                doing = described(edit)
                tried.append(edit)
                self._daemon.perform(edit)
            for rewrite in self._rewrites:
                doing = "change " + rewrite.path
                written.append(rewrite)
                rewrite.perform(self._daemon)
            doing = "change firewalld"
            for problem in store.config_errors() if is_unchecked else []:
                if problem not in known:
                    raise NodeError(problem)
            self._read_back()
        except (NodeError, OSError) as error:
            message = "cannot {}: {}".format(doing, " ".join(str(error).split()))
            left = self._revert(tried, written)
            if left:
                message += "; and the undo failed too: " + "; ".join(left)
            raise NodeError(message) from None

    def _read_back(self) -> None:
        found = {scope: self._read(scope) for scope in {edit["scope"] for edit in self.due}}
        for edit in self.due:
            wanted, actual = (
                items.narrowed(edit, items.list_for(edit, each[edit["scope"]]) or [])
                for each in (self._expected, found)
            )
            if bool(wanted) != bool(actual):
                raise NodeError(
                    "firewalld reported success, but did not {}".format(described(edit))
                )

    def _revert(self, tried: List[Edit], written: List[store.Rewrite]) -> List[str]:
        """Goes on past a failure, and returns the failures."""
        failures: List[str] = []

        @contextmanager
        def attempt() -> Iterator[None]:
            try:
                yield
            except (NodeError, OSError) as error:
                failures.append(str(error))

        for rewrite in reversed(written):
            with attempt():
                rewrite.revert(self._daemon)
        with attempt():
            # The call that failed may have taken effect, so the daemon is asked what is there.
            running = self._read("runtime") if tried else {}
            for edit in inverse(tried):
                with attempt():
                    for part in self._simulate(edit, running):
                        self._daemon.perform(part)
        return failures
