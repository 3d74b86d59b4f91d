"""From a snapshot to findings and a plan, over all areas. Nothing here touches a live system."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from shlex import quote

from kuberemedy.core.area import Examination
from kuberemedy.core.findings import Finding, Report
from kuberemedy.core.plan import Plan
from kuberemedy.core.snapshot import UNSETTLED, Node, NodeChange, Snapshot
from kuberemedy.core.traffic import Shared
from kuberemedy.inputs import pastes
from kuberemedy.kube import manifests, view
from kuberemedy.planning import account, areas, prerequisites, ranking, silencing, traffic


def make_plan(
    snapshot: Snapshot, only: Iterable[str] = (), silences: Sequence[silencing.Silence] = ()
) -> Plan:
    names = areas.names(only)
    by_area = _examined(snapshot, names)
    examined = by_area.values()
    findings = [*node_findings(snapshot.nodes), *(f for each in examined for f in each.findings)]
    findings += snapshot.access
    findings += view.findings(snapshot.cluster, (k for a in areas.every(names) for k in a.kinds))
    kept = account.of(snapshot, by_area, findings)
    plan = Plan(
        findings=ranking.ranked([*findings, *kept.findings]),
        assumptions=[*_pastes(snapshot), *(text for e in examined for text in e.assumptions)],
        checked=[text for each in examined for text in each.checked],
        account=kept.outcomes,
        tables=[table for each in examined for table in each.tables],
        steps=[step for each in examined for step in each.steps],
        unmended=[item for each in examined for item in each.unmended],
        areas=names,
        variables=snapshot.variables,
        hosts=[name for name, node in snapshot.nodes.items() if node.selected],
        files=snapshot.files,
        server=snapshot.cluster.server if snapshot.cluster else "",
    )
    plan = silencing.applied(plan, silences)
    plan = prerequisites.linked(plan, prerequisites.obstacles_in(snapshot, plan))
    return prerequisites.with_witnesses(plan, {n: each.witnesses for n, each in by_area.items()})


def _examined(snapshot: Snapshot, names: Sequence[str]) -> dict[str, Examination]:
    tried = traffic.measured(snapshot, names)
    predictions = traffic.predicted(snapshot, [each for each in tried if not each.has_passed])
    found: dict[str, Examination] = {}
    for name in names:
        area = areas.load(name)
        errors = [f for each in found.values() for f in each.findings if f.severity == "error"]
        shared = Shared(tried, predictions, errors)
        own = area.examine_with(snapshot, shared) if area.examine_with else area.examine(snapshot)
        gone = set(own.replaces)
        for each in found.values() if gone else ():
            each.findings = [f for f in each.findings if (f.host, f.key) not in gone]
            each.steps = [s for s in each.steps if gone.isdisjoint((s.host, k) for k in s.mends)]
        found[name] = own
    return found


def _pastes(snapshot: Snapshot) -> Iterator[str]:
    for each in snapshot.documents:
        if each.is_cleaned and manifests.kinds_in(each.text):
            yield (
                f"{each.name} is taken to be a paste. The text around its manifests was ignored,"
                " and no file will be edited. Kubernetes would not read the file as it is."
            )
        if (line := pastes.first_retyped_line(each.text)) and manifests.kinds_in(each.text):
            yield (
                f"{each.name}, line {line}: the curly quotes or long dashes were read as part of"
                " the manifest. If a mail or a ticket put them in, give the file itself."
            )


def report_of(plan: Plan) -> Report:
    return Report(**{each.name: getattr(plan, each.name) for each in fields(Report)})


def node_findings(nodes: Mapping[str, Node]) -> Iterator[Finding]:
    for name, node in nodes.items():
        if node.error:
            summary = f"The node could not be read, so nothing on it was checked: {node.error}"
            remedy = "Restore SSH and root access to the node. You can fix the other nodes now."
            yield Finding.not_checked("node.unreadable", name, name, summary, remedy)
        for change_id, problem in node.damaged.items():
            summary = f"{problem}, so that change cannot be checked or rolled back."
            remedy = "Move the file out of its folder. Other repairs work even if you do not."
            yield Finding.not_checked("node.journal-damaged", name, change_id, summary, remedy)
        for change in node.changes:
            if change.state in UNSETTLED:
                yield _unfinished(name, change)


def _unfinished(host: str, change: NodeChange) -> Finding:
    state = change.detail or "Its undo timer is not running."
    remedy = f"Undo it now with `kuberemedy rollback {quote(change.run)}`."
    if change.is_paused:
        state = change.detail or "It was interrupted, or is still being made."
        remedy = "Run `kuberemedy fix` to resume the change, or repair the node by hand."
    elif (left := change.seconds_left) and left > 0:
        state = f"The node will undo it in {left:.0f} s unless that run confirms it."
    summary = f"Run {change.run} left a change that is neither verified nor undone."
    finding = Finding.not_checked("node.change-unsettled", host, change.run, summary, remedy)
    return replace(finding, evidence=[*change.steps.values(), state])
