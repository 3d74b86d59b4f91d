"""What an upgrade would break in a node's kubelet and container runtime."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kuberemedy.areas.node.checks.kubelet import refuses_cgroup_v1
from kuberemedy.areas.node.model.facts import Facts, Kubelet
from kuberemedy.areas.node.model.machine import Machine
from kuberemedy.core import grouping, storage
from kuberemedy.core.area import Examination
from kuberemedy.core.findings import Fault, Finding
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.kube.health_facts import Attempt
from kuberemedy.kube.preflight import Target, allowed_lag, minor

# By minor version of Kubernetes, the oldest containerd that containerd's RELEASES.md supports.
_OLDEST_CONTAINERD = {26: (1, 6), 35: (1, 7), 36: (2, 2)}
_DROPPED_BY_KUBEADM = {"kubelet/--pod-infra-container-image"}


def upgrade(snapshot: Snapshot, target: Target) -> Examination:
    result, checked = Examination(), []
    for host, node in snapshot.nodes.items():
        if not node.facts.get("node"):
            continue
        facts = storage.typed(node.facts["node"], Facts, f"The node facts of {host}")
        if not facts.kubelet or facts.kubelet.gates is None:
            why = facts.unread or "the snapshot does not hold its feature gates; take a new one"
            summary = f"The kubelet's settings were not checked for {target}: {why}."
            result.findings.append(Finding.not_checked("preflight.not-judged", host, host, summary))
        if kubelet := facts.kubelet:
            faults = [*_arguments(kubelet, target), *_skew(kubelet, target)]
            faults += [*_cgroups(facts, kubelet, target), *_runtime(facts, kubelet, target)]
            result.findings += (each.finding(host) for each in faults)
            checked.append(host)
    if checked:
        hosts = grouping.hosts(checked)
        result.checked.append(f"The kubelet, cgroups and containerd of {hosts}, for {target}.")
    return result


def _arguments(kubelet: Kubelet, target: Target) -> Iterator[Fault]:
    names = dict.fromkeys((flag[2:] for flag in kubelet.flags if flag.startswith("--")), "")
    for fault in target.refused("kubelet", names, "the kubelet's unit or kubeadm-flags.env"):
        flag = fault.subject.partition("/")[2]
        if fault.subject in _DROPPED_BY_KUBEADM and flag in kubelet.flags_of_kubeadm:
            summary = f"kubelet {target} will exit on {flag}, if it is installed too early."
            remedy = (
                "Run `kubeadm upgrade` on the node before you install the new kubelet. It takes the"
                " flag out of kubeadm-flags.env."
            )
            fault = replace(fault, summary=summary, remedy=remedy, is_error=False)
        yield fault
    for gate in kubelet.gates or ():
        place = f"{gate.file}, line {gate.line}" if gate.line else "the kubelet's flags"
        yield from target.refused("kubelet", {"feature-gates": gate.text}, place)


def _skew(kubelet: Kubelet, target: Target) -> Iterator[Fault]:
    if (own := minor(kubelet.version)) and own < target.minor - allowed_lag(own):
        yield Fault(
            "preflight.version-skew",
            f"kubelet/{kubelet.version}",
            f"The kubelet {kubelet.version} will be more than {allowed_lag(own)} minor versions"
            f" behind an API server of {target}, so the two may not understand each other.",
            [],
            "First upgrade this kubelet to the version that the control plane has now.",
        )


def _cgroups(facts: Facts, kubelet: Kubelet, target: Target) -> Iterator[Fault]:
    if not facts.has_cgroup_v2 and refuses_cgroup_v1(kubelet, target.minor):
        yield Fault(
            "preflight.cgroup-version",
            "failCgroupV1",
            f"The node uses cgroup v1, which the kubelet {target} refuses, so it will exit.",
            kubelet.source("failCgroupV1"),
            "Boot the node with systemd.unified_cgroup_hierarchy=1. Until then, set"
            " `failCgroupV1: false` in the ConfigMap kube-system/kubelet-config.",
        )


def _runtime(facts: Facts, kubelet: Kubelet, target: Target) -> Iterator[Fault]:
    used = Machine("", facts, kubelet, Attempt()).containerd
    version = used.version if used else ""
    least = max((v for first, v in _OLDEST_CONTAINERD.items() if first <= target.minor), default=())
    if version and tuple(map(int, re.findall(r"\d+", version)[:2])) < least:
        yield Fault(
            "preflight.runtime-too-old",
            f"containerd/{version}",
            f"containerd {version} is not supported with Kubernetes {target}, so pods may fail.",
            [],
            f"Upgrade containerd to {'.'.join(map(str, least))} or later first.",
            # Older ones lack version 1 of CRI, the only one that the kubelet speaks.
            is_error=version.startswith(("1.4.", "1.5.")),
        )
