"""One step for each component: those that are down first, and one node at a time."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_

from ansible_collections.kuberemedy.k8s.plugins.module_utils.staticpod.manifest_files import digest

from kuberemedy.areas.control_plane.checks import etcd
from kuberemedy.areas.control_plane.checks.diagnosis import MISSING
from kuberemedy.areas.control_plane.model.component import API_SERVER, KINDS, Component
from kuberemedy.core.errors import NoRepairError
from kuberemedy.core.plan import Risk, Step, Unfixed, Verification
from kuberemedy.core.wording import listed, sentence
from kuberemedy.kube.go.urls import Url
from kuberemedy.kube.staticpod import pod_files
from kuberemedy.kube.staticpod import steps as static_pod
from kuberemedy.kube.staticpod.manifest import ManifestError
from kuberemedy.kube.staticpod.problems import Problem

_WAIT_SECONDS = 120
SECONDS = 2 * _WAIT_SECONDS + 300
_step = partial(Step, area="control-plane", kind="control_plane", undo="compensated")


@dataclass(frozen=True)
class Planner:
    components: Sequence[Component]
    # By host, why no manifest may be put back there.
    objections: Mapping[str, str]

    def plan(self, problems: Mapping[Component, list[Problem]]) -> tuple[list[Step], list[Unfixed]]:
        steps: list[Step] = []
        unfixed: list[Unfixed] = []
        for own in sorted(problems, key=lambda c: (not c.is_doomed, KINDS.index(type(c)))):
            is_restarted = any(each.is_error and _has_repair(each) for each in problems[own])
            errors = [each for each in problems[own] if each.is_error or each.stops_next_start]
            errors.sort(key=lambda each: not each.is_error)
            due = list(filter(_has_repair, errors)) if is_restarted else []
            try:
                if due:
                    steps.append(self._step(own, due, [e for e in errors if e not in due], steps))
            except (NoRepairError, ManifestError) as why:
                unfixed += (Unfixed(host=own.host, finding=p.key, reason=str(why)) for p in due)
        return steps, unfixed

    def _step(
        self, own: Component, due: list[Problem], others: list[Problem], earlier: Sequence[Step]
    ) -> Step:
        if others := [each for each in others if "disagree" not in each.id]:
            raise NoRepairError(f"It would still not start. Fix {others[0].key} by hand first.")
        if own.node.lost_addresses.keys() & own.flags.values():
            raise NoRepairError("It would still not work. Give the node its address first.")
        if own.node.folder.startswith("/var/lib/rancher/"):
            raise NoRepairError("RKE2 writes this manifest. Correct /etc/rancher/rke2/config.yaml.")
        if due[0].id == MISSING:
            return self._return(own, due[0])
        after = own.after(reduce(or_, (each.fix for each in due if each.fix is not None)))
        keys = [each.key for each in due]
        if own.is_pasted:
            return _by_hand(own, after, keys)
        is_etcd_down = own.node.etcd and not any(own.node.etcd.values()) and own.facts.kubelet_runs
        if own.name == API_SERVER and is_etcd_down and etcd.named(own) == etcd.named(after):
            raise NoRepairError("It cannot start while its etcd is down. Fix etcd first.")
        risks = [Risk(each.key, each.risk) for each in due if each.risk]
        spares = self._spares(own, earlier)
        if own.name == API_SERVER and not own.is_doomed and not spares:
            risks.append(Risk(keys[0], "This restarts the only API server that works"))
        # A pod that the kubelet keeps killing is up at times, so only a risk given ends the check.
        is_checked = own.name == API_SERVER and not risks and (spares or own.facts.kubelet_runs)
        step = self._common(own, after, keys, risks, _summary(own, after))
        action = "edit" if own.strays or own.as_written.text != after.text else "start"
        action = "correct" if own.is_refused else action
        more = {"action": action, "needs_one_of": spares if is_checked else None}
        is_probed = any(each.fix and each.fix.probes for each in due)
        return replace(
            step, change=step.change | more | {"https_probes": _probes(after) if is_probed else []}
        )

    def _common(
        self, own: Component, after: Component, keys: list[str], risks: list[Risk], summary: str
    ) -> Step:
        hosts = sorted({each.host for each in self.components})
        ran = own if own.is_refused or own.strays else own.as_written
        return _step(
            id=f"control-plane:{own.host}:{'+'.join(keys)}",
            runs_on="node",
            host=own.host,
            summary=summary,
            mends=keys,
            precondition=static_pod.precondition(own),
            change=static_pod.order(ran, after, _WAIT_SECONDS) | {"program": own.name},
            proofs=[Verification(description=f"the kubelet runs {own.name}, and it is healthy")],
            risks=risks,
            diff=static_pod.diff(own.as_written, after),
            most_seconds=SECONDS,
            shows_on=hosts,
            locks=hosts,
        )

    def _spares(self, own: Component, earlier: Sequence[Step]) -> list[str]:
        """The other API servers that work, or will once the earlier steps are made."""
        fixed = {s.host for s in earlier if s.change.get("program") == API_SERVER and not s.risks}
        others = (each for each in self.components if each.name == API_SERVER and each is not own)
        return [
            str(Url("https", address, int(each.port)))
            for each in others
            if (each.is_up or each.host in fixed) and each.port.isdecimal()
            if (address := each.flags.get("advertise-address"))
        ]

    def _return(self, own: Component, problem: Problem) -> Step:
        if objection := self.objections.get(own.host):
            raise NoRepairError(objection)
        path = posixpath.join(own.node.folder, f"{own.name}.yaml")
        here = [c.container.image for c in self.components if c.host == own.host and c.container]
        copies = sorted(own.facts.copies.items(), key=lambda pair: -pair[1].changed)
        written = own.regenerated
        for source, text in [*((source, copy.text) for source, copy in copies), ("", written.text)]:
            digests = {path: digest(""), **{name: copy.digest for name, copy in copies}}
            facts = replace(own.facts, manifests={path: text}, digests=digests)
            for back in replace(own, facts=facts).with_each_manifest()[0]:
                # `kubeadm upgrade` keeps the manifests of older versions.
                tag = back.container.image.rpartition(":")[2] if back.container else ""
                if not here or any(image.endswith(f":{tag}") for image in here):
                    return self._returning(
                        replace(back, strays=[source] if source else []), problem
                    )
        why = written.error or "it would write another version"
        raise NoRepairError(
            f"The node has no copy of this version, and kubeadm cannot help: {why}."
        )

    def _returning(self, back: Component, problem: Problem) -> Step:
        if back.strays:
            summary, diff = f"Move {back.strays[0]} back to {back.file}.", [f"- {back.strays[0]}"]
            reason = f"Someone may have moved it to {back.strays[0]} on purpose"
        else:
            summary, diff = f"Have kubeadm write {back.file} again.", []
            reason = (
                "It is written from kubeadm's stored configuration, so it lacks any flag that was"
                " added by hand or by a patch, also one for encryption or audit"
            )
        step = self._common(back, back, [problem.key], [Risk(problem.key, reason)], summary)
        more: dict[str, object] = {"action": "return", "needs_one_of": None, "https_probes": []}
        return replace(step, change=step.change | more, diff=[*diff, f"+ {back.file}"])


def _has_repair(problem: Problem) -> bool:
    return problem.fix is not None or problem.id == MISSING


def _probes(own: Component) -> list[str]:
    assert own.container is not None
    return [
        f"{Url('https', each.host or '127.0.0.1', each.port)}{each.path}"
        for each in own.container.probes
        if each.how == "http" and each.port
    ]


def _by_hand(own: Component, after: Component, keys: list[str]) -> Step:
    if pod_files.is_excerpt(own.file):
        raise NoRepairError("Edit it by hand, as the finding says.")
    return _step(
        id=f"control-plane:{own.host}:by-hand:{own.file}",
        runs_on="hand",
        host=own.host,
        summary=_summary(own, after),
        mends=keys,
        precondition={},
        change={},
        proofs=[],
        diff=static_pod.diff(own.as_written, after),
        cautions=["If nothing happens in a minute, restart the kubelet."],
        commands=static_pod.commands(own.as_written, after),
        undo_commands=static_pod.undo_commands(own),
    )


def _summary(own: Component, after: Component) -> str:
    parts = []
    if own.strays:
        parts.append(f"move {listed(map(posixpath.basename, own.strays))} out of the folder")
    if own.as_written.text != after.text:
        parts.append(f"edit {posixpath.basename(own.file)}")
    return sentence(listed([*parts, f"{'restart' if own.is_up else 'start'} {own.name}"]))
