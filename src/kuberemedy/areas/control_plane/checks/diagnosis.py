"""All that is wrong with one component."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from kuberemedy.areas.control_plane.checks import (
    arguments,
    differences,
    etcd,
    files,
    network,
    slips,
)
from kuberemedy.areas.control_plane.model.component import API_SERVER, Component
from kuberemedy.areas.control_plane.model.facts import Answer
from kuberemedy.core.findings import logged
from kuberemedy.kube import etcd_members
from kuberemedy.kube.refusals import is_protective
from kuberemedy.kube.staticpod import checks as static_pod
from kuberemedy.kube.staticpod.manifest import ManifestError
from kuberemedy.kube.staticpod.problems import Problem

MISSING = "control-plane.manifest-missing"
_REFUSAL = r'manifest file" err="(.*)" path='


def diagnose(
    own: Component,
    broken: Sequence[ManifestError],
    ask: Callable[[list[str]], Answer],
    members: Mapping[str, etcd_members.Facts],
) -> list[Problem]:
    invalid = (static_pod.invalid("control-plane.manifest-invalid", each) for each in broken)
    found = [replace(_named(own, each), is_fatal=not own.file) for each in invalid]
    # A recovery of etcd has stopped it, and has a finding of its own.
    if own.host in members and members[own.host].holds(own.name):
        return []
    if own.container is None:
        return found or list(_missing(own))
    if own.container.doubt:
        summary = f"The arguments of {own.name} could not be read: {own.container.doubt}."
        id, subject = "control-plane.unreadable", own.subject("command")
        return [
            *found,
            Problem(id, subject, summary, [own.file], "Check them by hand.", is_unread=True),
        ]
    found += [*slips.in_the_yaml(own), *_strays(own), *slips.controllers(own)]
    if not own.is_settled:
        answer = ask(own.arguments)
        found += [*arguments.image(own, answer), *arguments.check(own, own.arguments, answer)]
    found += [*files.check(own), *network.probes(own), *network.port(own)]
    # A mistyped flag has a finding already, whose fix gives the right name.
    is_mistyped = not etcd.named(own) and any(f"--{etcd.FLAG}" in each.remedy for each in found)
    if own.name == API_SERVER and not is_mistyped:
        found += etcd.check(own, members)
    for last_resort in (differences.check, _not_running):
        if not (own.is_pasted or any(each.is_error for each in found)):
            found += last_resort(own)
    return found


def _named(own: Component, problem: Problem) -> Problem:
    return replace(problem, subject=own.subject(problem.subject))


def _missing(own: Component) -> Iterator[Problem]:
    # It may be a service of its own.
    if any(not each.pod_uid for each in own.facts.processes):
        return
    phase = own.name.removeprefix("kube-")
    remedy = (
        f"Put it back, or run `kubeadm init phase control-plane {phase} --config KUBEADM_CONFIG`."
    )
    yield Problem(
        MISSING,
        own.subject(f"{own.name}.yaml"),
        f"{own.node.folder} has no manifest for {own.name}, so it does not run, and {own.effect}.",
        [f"there is a copy in {path}" for path in own.facts.copies],
        remedy,
    )


def _strays(own: Component) -> Iterator[Problem]:
    runs = own.as_it_runs
    # Unless that flag is why it is down, the stray file is what protects the cluster now.
    lost = [name for name in runs.flags if is_protective(name) and name not in own.flags]
    lost = [n for n in lost if not any(w in own.facts.exit_reason for w in (n, runs.flags[n]))]
    for problem in static_pod.strays("control-plane.manifest-shadowed", own):
        risk = f"Only {posixpath.basename(runs.file)} has --{lost[0]}" if lost else ""
        yield replace(_named(own, problem), risk=risk)


def _not_running(own: Component) -> Iterator[Problem]:
    running = own.process.arguments if own.process else None
    changed = own.facts.changed.get(own.effective_file, 0)
    has_tried = any(pod.last_logged > changed for pod in own.pods)
    if not has_tried and (refusal := re.search(_REFUSAL, own.facts.kubelet_says)):
        error = ManifestError(own.file, None, refusal[1].replace('\\"', '"'))
        yield _named(own, static_pod.invalid("control-plane.manifest-invalid", error))
        return
    if own.is_up or not (own.process or has_tried):
        ignored = list(
            static_pod.not_in_effect("control-plane.manifest-not-in-effect", own, running)
        )
        yield from (_named(own, each) for each in ignored)
        if ignored:
            return
    # The health area reports an API server that is down.
    if not own.is_up and own.name != API_SERVER:
        reason = (
            own.process.problem if own.process else own.facts.exit_reason or "it is not running"
        )
        yield Problem(
            "control-plane.not-working",
            own.name,
            f"{own.name} does not work, so {own.effect}: {reason.rstrip('.')}.",
            [*filter(None, [own.facts.kubelet_says]), *logged(own.facts.log)],
            f"Read /var/log/pods/kube-system_{own.name}-* on the node.",
        )
