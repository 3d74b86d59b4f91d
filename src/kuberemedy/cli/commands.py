"""The commands that go through the API."""

import signal
import sys
from argparse import Namespace
from contextlib import nullcontext
from functools import partial
from typing import Any

from kuberemedy.api import Cluster
from kuberemedy.cli import signals, source
from kuberemedy.cli.progress import Progress
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Report
from kuberemedy.core.plan import Plan
from kuberemedy.engine.history import Run
from kuberemedy.inputs.discovery import Inventory
from kuberemedy.output import (
    metrics,
    render,
    render_history,
    render_inventory,
    render_preflight,
    terminal,
)


def run(arguments: Namespace) -> tuple[Report, list[str]]:
    progress = Progress(sys.stderr)
    is_for_metrics = arguments.command == "metrics"
    try:
        with metrics.failure_recorded(arguments.output) if is_for_metrics else nullcontext():
            cluster = source.cluster_of(arguments)
        result = _call(cluster, arguments, progress)
    finally:
        progress.clear()
    if isinstance(result, Inventory):
        return result, render_inventory.lines(result)
    if arguments.command == "snapshot" and not result.findings:
        return result, result.checked
    shown = render_preflight.lines if arguments.command == "preflight" else render.result
    return result, shown(result, verbose=arguments.verbose)


def _call(cluster: Cluster, arguments: Namespace, progress: Progress) -> Report:
    if arguments.command == "report":
        wanted = {"run_id": arguments.run, "format": arguments.format}
        return cluster.report(arguments.output, **wanted, on_event=progress)
    if arguments.command == "diagnose":
        return cluster.diagnose(on_event=progress)
    if arguments.command == "metrics":
        return cluster.metrics(arguments.output, on_event=progress)
    if arguments.command == "preflight":
        change = {"programs": arguments.programs, "turn_on": arguments.turn_on}
        return cluster.preflight(
            arguments.to, **change, rulesets=arguments.ruleset, on_event=progress
        )
    if arguments.command == "inventory":
        return cluster.inventory(on_event=progress)
    if arguments.command == "status":
        return cluster.status(on_event=progress)
    if arguments.command == "snapshot":
        return cluster.snapshot(arguments.output, on_event=progress)
    if arguments.command == "backup":
        return cluster.backup(arguments.folder, keep=arguments.keep, on_event=progress)
    if arguments.command == "plan":
        plan = cluster.plan(on_event=progress)
        if arguments.output:
            plan.save(arguments.output)
        return plan
    return _change(cluster, arguments, progress)


def _change(cluster: Cluster, arguments: Namespace, progress: Progress) -> Report:
    with signals.cancelled_by_interrupt() as cancel:
        common: dict[str, Any] = {"on_event": progress, "cancel": cancel}
        common["approve"] = None if arguments.yes else partial(_ask, verbose=arguments.verbose)
        if arguments.command == "rollback":
            return cluster.rollback(arguments.run, **common)
        common.update(allow=arguments.allow, check=arguments.check)
        if arguments.command == "restore":
            return cluster.restore(arguments.snapshot, **common)
        common["undo_after"] = arguments.undo_after
        if arguments.command == "apply":
            return cluster.apply(Plan.load(arguments.plan), **common)
        return cluster.fix(**common)


def _ask(proposal: Plan | Run, *, verbose: bool) -> bool:
    if isinstance(proposal, Plan):
        lines, question = render.result(proposal, verbose=verbose), "Apply this plan?"
    else:
        lines, question = render_history.question(proposal), f"Undo run {proposal.id}?"
    terminal.write(["", *lines, ""], sys.stderr)
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    with signals.on_interrupt(signal.default_int_handler):
        try:
            answer = sys.stdin.readline()
        except KeyboardInterrupt:
            answer = "no"
    if not answer and not sys.stdin.isatty():
        print(file=sys.stderr)
        raise InputError("There is nobody to ask, so nothing was changed. Add --yes to go ahead.")
    return answer.strip().lower() in ("y", "yes")
