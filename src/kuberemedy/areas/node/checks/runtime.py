"""The container runtime, and what the kubelet and the runtime must agree on."""

import posixpath
from collections.abc import Iterator

from kuberemedy.areas.node.model.facts import Containerd
from kuberemedy.areas.node.model.machine import Fault, Machine, Repair, editing
from kuberemedy.kube.preflight import minor

# From this version on, the kubelet takes the cgroup driver of containerd 2.
_ASKS_FOR_THE_DRIVER_SINCE = 31


def check(node: Machine) -> Iterator[Fault]:
    yield from _socket(node)
    if own := node.containerd:
        if own.problem:
            yield from _cri(node, own) if own.cri_off else [_unloadable(own)]
        else:
            for each in (_cri, _cgroup_driver, _sandbox_image):
                yield from each(node, own)
    yield from _cni(node)


def _socket(node: Machine) -> Iterator[Fault]:
    facts, path = node.facts, node.socket
    if not facts.containerd or node.runtime or not facts.sockets[path].problem:
        return
    # cri-dockerd is a runtime of its own, and may only be stopped.
    if "dockerd" in facts.units and "cri-dockerd" in path:
        return
    right = f"unix://{facts.containerd.socket}"
    place = node.kubelet.settings.get("containerRuntimeEndpoint")
    risk = "Docker's containers stay, and each pod starts again" if "docker" in path else ""
    edits = node.kubelet.set("containerRuntimeEndpoint", right) if facts.containerd.socket else []
    yield Fault(
        "node.runtime-socket",
        path,
        f"The kubelet looks for the container runtime at {path}, where none listens, so it cannot"
        " run pods.",
        [*([str(place)] if place else []), f"containerd's socket is {facts.containerd.socket}"],
        f"Set containerRuntimeEndpoint to {right}, and restart the kubelet.",
        editing(f"set the runtime's endpoint to {right}", edits, risk=risk),
        is_error=node.has_read("containerRuntimeEndpoint"),
        stops_kubelet=True,
    )


def _unloadable(own: Containerd) -> Fault:
    effect = "will exit at its next start" if own.started else "exits"
    return Fault(
        "node.runtime-config",
        own.config,
        f"containerd cannot load {own.config}, so it {effect}.",
        [own.problem],
        "Correct the file until `containerd config dump` works, and restart containerd.",
        is_error=not own.started,
        stops_kubelet=not own.started,
    )


def _cri(node: Machine, own: Containerd) -> Iterator[Fault]:
    if own.cri_off:
        is_off = not (own.serves_cri or (own.problem and own.started))
        effect = "the kubelet cannot run pods" if is_off else "its next start will stop all pods"
        yield Fault(
            "node.cri-disabled",
            "cri",
            f"containerd's CRI plugin is turned off, so {effect}.",
            [f"disabled_plugins in {place}" for place in own.cri_off],
            "Take `cri` out of disabled_plugins, and restart containerd.",
            editing("turn CRI on", [e for p in own.cri_off for e in p.becomes("")], "containerd"),
            is_error=is_off,
            stops_kubelet=is_off,
        )
    elif own.serves_cri is False:
        is_old = not node.is_in_effect(own.config, own.started)
        yield Fault(
            "node.cri-disabled",
            "cri",
            "containerd runs without its CRI plugin, so the kubelet cannot run pods.",
            [f"{own.config} has changed since containerd started"] if is_old else [],
            "Restart containerd. If CRI stays off, look for `failed to load plugin` in its log.",
            Repair("", ["containerd"]) if is_old else None,
            stops_kubelet=True,
        )


def _cgroup_driver(node: Machine, own: Containerd) -> Iterator[Fault]:
    kubelet, facts = node.kubelet, node.facts
    is_asked = (minor(kubelet.version) or 0) >= _ASKS_FOR_THE_DRIVER_SINCE
    # The kubelet takes any other word for cgroupfs.
    kubelets = "systemd" if kubelet.setting("cgroupDriver") == "systemd" else "cgroupfs"
    runtimes = "systemd" if own.uses_systemd else "cgroupfs"
    if kubelets == runtimes or own.cri_off or (is_asked and not own.version.startswith("1.")):
        return
    right = "systemd" if facts.has_systemd else "cgroupfs"
    risk = "Every pod on the node starts again"
    if kubelets != right:
        remedy = f"Set the kubelet's cgroupDriver to {right}, and restart it."
        repair = editing(
            f"set cgroupDriver to {right}", kubelet.set("cgroupDriver", right), risk=risk
        )
    else:
        value = str(right == "systemd").lower()
        remedy = f"Set SystemdCgroup = {value} in runc's options in {own.config}, and restart it."
        edits = own.driver_places[0].becomes(value) if len(own.driver_places) == 1 else []
        repair = editing(f"set SystemdCgroup to {value}", edits, "containerd", risk)
    # On cgroup v1, systemd leaves alone the cgroups that runc makes behind its back.
    is_harmless = kubelets == right == "systemd" and not facts.has_cgroup_v2
    is_read = node.has_read("cgroupDriver") and node.is_in_effect(own.config, own.started)
    is_error = is_read and not is_harmless
    effect = "pods fail, or keep restarting" if is_error else "pods may fail after a restart"
    yield Fault(
        "node.cgroup-driver",
        "cgroupDriver",
        f"The kubelet's cgroup driver is {kubelets} and containerd's is {runtimes}, so {effect}.",
        [*kubelet.source("cgroupDriver"), *(f"SystemdCgroup in {p}" for p in own.driver_places)],
        remedy,
        repair,
        is_error=is_error,
    )


def _sandbox_image(node: Machine, own: Containerd) -> Iterator[Fault]:
    wanted, failure = own.sandbox_image, node.facts.pull_failure
    if own.images is None or not wanted or not own.serves_cri:
        return
    if any(name.endswith(wanted.rpartition("@")[2]) for name in own.images):
        return
    others = [name for name in own.images if "@" not in name]
    remedy = f"Load {wanted} on the node, or correct the sandbox image in {own.config}."
    edits = [e for p in own.sandbox_places for e in p.becomes(others[-1])] if others else []
    state = "cannot be pulled, so no new pod can start"
    if not failure:
        state = "is not on the node, so new pods will fail if it cannot be pulled"
    yield Fault(
        "node.sandbox-image",
        wanted,
        f"containerd's sandbox image {wanted} {state}.",
        [*filter(None, [failure]), *(f"the node has {name}" for name in others)],
        remedy,
        editing(f"use the sandbox image {others[-1]}", edits, "containerd") if edits else None,
        is_error=bool(failure),
    )


def _cni(node: Machine) -> Iterator[Fault]:
    cni = node.facts.cni
    for program in cni.missing[:1] if node.kubelet.kubeconfig else ():
        yield Fault(
            "node.cni-config",
            program,
            f"The network plugin's program {program} does not exist, so no new pod can start.",
            [f"{cni.file} names it"],
            "Install the CNI plugins into that folder. If the plugin's pod copies them there,"
            " delete that pod on this node. If the plugin was uninstalled, move"
            f" {cni.file} out of its folder.",
        )
    # Other runtimes have folders of their own, and a kubelet with no cluster needs no network.
    if not (node.kubelet.kubeconfig and node.containerd) or (cni.file and not cni.problem):
        return
    name = posixpath.basename(cni.file)
    state = (
        f"The first file in {cni.folder}, {name}, is not JSON"
        if name
        else f"{cni.folder} has no CNI configuration"
    )
    yield Fault(
        "node.cni-config",
        cni.file or cni.folder,
        f"{state}, so the node is NotReady and its new pods get no network.",
        [cni.problem] if cni.problem else [],
        "Delete the network plugin's pod on this node, which writes the file as it starts. If there"
        " is no such pod, install a network plugin.",
    )
