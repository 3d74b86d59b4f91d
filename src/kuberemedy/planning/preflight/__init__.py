"""What an upgrade or a new firewall would break. Each area's part is in its preflight.py."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module

from kuberemedy.core.area import Examination
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Fault, Finding, Report
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.wording import listed
from kuberemedy.inputs.documents import read_document
from kuberemedy.kube import kinds, view
from kuberemedy.kube.objects import mappings, text
from kuberemedy.kube.preflight import Target, known_versions, minor
from kuberemedy.planning import analysis, areas, ranking, silencing

# The areas that have an `upgrade` function.
UPGRADED = ("node", "certificates", "etcd", "control-plane")
_FIREWALL = "firewall"


@dataclass(frozen=True)
class Change:
    version: str | None
    programs: str | None
    service: str | None
    rulesets: Sequence[str]

    def __post_init__(self) -> None:
        if not (self.version or self.service or self.rulesets):
            raise InputError("preflight needs --to VERSION, --turn-on FIREWALL or --ruleset FILE.")
        if self.programs and not self.version:
            raise InputError("--programs goes with --to VERSION.")
        if self.service and self.rulesets:
            raise InputError("Give --turn-on or --ruleset, not both.")
        if self.version:
            Target.of(self.version, None)
        for path in filter(None, [self.programs, *self.rulesets]):
            if not os.path.exists(path):
                raise InputError(f"There is no {path}.")

    @property
    def is_of_a_firewall(self) -> bool:
        return bool(self.service or self.rulesets)

    def areas(self, only: Sequence[str]) -> list[str]:
        """An upgrade needs a cluster that works, so it takes every area."""
        if only and self.is_of_a_firewall and _FIREWALL not in areas.names(only):
            raise InputError("A new firewall needs the firewall area, which --only leaves out.")
        return list(only) if self.version else [_FIREWALL]


def report(
    snapshot: Snapshot, change: Change, only: Sequence[str], silences: Sequence[silencing.Silence]
) -> Report:
    if change.is_of_a_firewall and not snapshot.nodes:
        raise InputError("A new firewall is checked against the nodes: give -i, or a snapshot.")
    now = analysis.make_plan(snapshot, change.areas(only))
    parts = []
    if change.version:
        parts += _upgrade(snapshot, Target.of(change.version, change.programs), now.areas)
    if change.is_of_a_firewall:
        files = [read_document(path) for path in change.rulesets]
        module = import_module("kuberemedy.areas.firewall.preflight")
        parts.append(module.examine(snapshot, change.service, files))
    found = [*_in_the_way(now.findings), *(f for part in parts for f in part.findings)]
    plan = replace(
        now,
        findings=ranking.ranked(_merged(found)),
        checked=[line for part in parts for line in part.checked],
        assumptions=[*now.assumptions, *(line for part in parts for line in part.assumptions)],
        account=[*now.account, *dict.fromkeys(each for part in parts for each in part.account)],
        tables=[],
    )
    return analysis.report_of(silencing.applied(plan, silences))


def _in_the_way(diagnosis: Sequence[Finding]) -> Iterator[Finding]:
    for each in diagnosis:
        if each.id.endswith(".kubeadm-config"):
            yield replace(each, severity="error")
        elif each.unchecked or each.severity == "error" or each.id.startswith("certificates."):
            yield each


def _merged(findings: Sequence[Finding]) -> list[Finding]:
    """A flag may be both in a manifest and in kubeadm's configuration."""
    found: dict[tuple[str | None, str, str], Finding] = {}
    for each in findings:
        first = found.setdefault(key := (each.host, each.key, each.summary), each)
        more = [line for line in each.evidence if line not in first.evidence]
        found[key] = replace(first, evidence=[*first.evidence, *more])
    return list(found.values())


def _upgrade(snapshot: Snapshot, target: Target, chosen: Sequence[str]) -> list[Examination]:
    modules = (
        areas.MODULES[name].removesuffix("area") + "preflight"
        for name in UPGRADED
        if name in chosen
    )
    parts = [import_module(module).upgrade(snapshot, target) for module in modules]
    own = Examination([each.finding(None) for each in _skew(snapshot, target)])
    span = f"1.{known_versions()[0]} to 1.{known_versions()[-1]}"
    own.checked.append(f"With a table of the flags and feature gates of Kubernetes {span}.")
    if target.programs:
        own.checked.append(f"With the programs in {target.programs.folder}, in place of the table.")
    if not any(part.checked for part in parts):
        summary = f"No kubelet, static pod or etcd was read, so none was checked for {target}."
        own.findings.append(_not_judged("nodes", summary, "Give -i INVENTORY, or the manifests."))
    if target.unjudged:
        summary = (
            f"kuberemedy knows Kubernetes {span}, so for {target} it could not fully check"
            f" {listed(target.unjudged)}."
        )
        remedy = f"Put the programs of {target} in a folder, and add --programs FOLDER."
        own.findings.append(_not_judged(str(target), summary, remedy))
    return [*parts, own]


def _not_judged(subject: str, summary: str, remedy: str) -> Finding:
    return Finding.not_checked("preflight.not-judged", None, subject, summary, remedy)


def _skew(snapshot: Snapshot, target: Target) -> Iterator[Fault]:
    proxy = view.of(snapshot).objects.get(kinds.DAEMON_SET, "kube-system", "kube-proxy")
    for container in mappings(proxy and proxy.spec, "template", "spec", "containers")[:1]:
        if (own := minor(text(container, "image"))) and own < target.minor - 3:
            summary = (
                f"kube-proxy 1.{own} will be more than three minor versions behind an API server"
                f" of {target}, so Services may fail."
            )
            yield Fault(
                "preflight.version-skew", "kube-proxy", summary, [], "Upgrade kube-proxy first."
            )
