"""A kubelet's configuration that was given as a file. No kubelet can be asked about it."""

import posixpath
import re
from collections.abc import Iterator

from kuberemedy.areas.node.checks import fields
from kuberemedy.areas.node.checks.fields import API_VERSION, KIND
from kuberemedy.areas.node.checks.kubelet import USUAL_MANIFESTS
from kuberemedy.areas.node.model.machine import Fault
from kuberemedy.core.errors import InputError
from kuberemedy.core.snapshot import Document
from kuberemedy.kube import manifests
from kuberemedy.kube.spelling import closest

# The fields on which a node's start depends, each with the values that it takes.
_FIELDS: dict[str, type | tuple[str, ...]] = {
    "cgroupDriver": ("cgroupfs", "systemd"),
    "clusterDNS": list,
    "clusterDomain": str,
    "containerRuntimeEndpoint": str,
    "failCgroupV1": bool,
    "failSwapOn": bool,
    "featureGates": dict,
    "maxPods": int,
    "resolvConf": str,
    "rotateCertificates": bool,
    "staticPodPath": str,
}
_TYPES = {bool: "true or false", int: "a number", str: "a text", list: "a list", dict: "a mapping"}
_USUAL = {
    "staticPodPath": (USUAL_MANIFESTS,),
    "resolvConf": ("/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"),
    "containerRuntimeEndpoint": (
        "unix:///run/containerd/containerd.sock",
        "unix:///var/run/containerd/containerd.sock",
    ),
}


def is_configuration(text: str) -> bool:
    """Not the ConfigMap that holds one, or kubeadm's file of several documents."""
    kinds = manifests.kinds_in(text)
    return len(kinds) == 1 and (
        kinds == {KIND} or bool(re.search(r"(?m)^apiVersion: kubelet\.", text))
    )


def check(document: Document) -> Iterator[Fault]:
    name = posixpath.basename(document.name)

    def refused(why: str, subject: str = name) -> Fault:
        summary = f"The kubelet refuses {name} ({why}), so it exits."
        return Fault("node.kubelet-config", subject, summary, [], "Correct the file.")

    try:
        given = next(filter(None, manifests.parse(document.text, name).documents), None)
    except InputError as error:
        yield refused(str(error).rstrip("."))
        return
    if not isinstance(given, dict):
        yield refused("it is not a mapping")
        return
    for key, right in (("apiVersion", API_VERSION), ("kind", KIND)):
        if given.get(key) != right:
            yield refused(f"{key} must be {right}", key)
    for key, value in given.items():
        takes = _FIELDS.get(key)
        if takes is None and (meant := closest(str(key), _FIELDS)):
            summary = f"The kubelet does not know the field {key}, so it has no effect."
            remedy, is_needed = f"Write it as {meant}.", meant in fields.NEEDED
            yield Fault("node.field-ignored", key, summary, [], remedy, is_error=is_needed)
        elif isinstance(takes, tuple) and value not in takes:
            yield refused(f"{key} must be {' or '.join(takes)}", key)
        elif isinstance(takes, type) and value is not None and type(value) is not takes:
            yield refused(f"{key} must be {_TYPES[takes]}", key)
        elif isinstance(value, str):
            yield from _mistyped_path(key, value)


def _mistyped_path(key: str, value: str) -> Iterator[Fault]:
    usual = _USUAL.get(key, ())
    if value.rstrip("/") not in usual and (meant := closest(value, usual)):
        summary = f"{key} is {value}, which looks like a typo, so pods would not start."
        yield Fault("node.kubelet-config", key, summary, [], f"Write it as {meant}.")
