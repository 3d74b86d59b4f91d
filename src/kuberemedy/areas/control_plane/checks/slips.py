"""Slips of the hand that the kubelet and the program accept without a word."""

import re
from collections.abc import Iterator

from kuberemedy.areas.control_plane.model.component import Component
from kuberemedy.core.wording import listed
from kuberemedy.kube.staticpod import validation
from kuberemedy.kube.staticpod.problems import Problem

_FOLDED = re.compile(r"(--[\w-]+)\S* +-? ?(--[\w-]+)(?![^=\s])")
_NEEDED_CONTROLLERS = ("deployment", "replicaset", "daemonset", "endpointslice", "serviceaccount")


def in_the_yaml(own: Component) -> Iterator[Problem]:
    assert own.pod is not None
    is_fatal = own.is_pasted or own.is_doomed
    for written, meant in validation.misspelt_fields(own.pod.content):
        yield Problem(
            "control-plane.manifest-slip",
            own.subject(written),
            f"The kubelet ignores `{written}:` in the manifest, so {own.name} has no {meant}.",
            [own.file],
            f"Write it as `{meant}:`.",
            is_fatal=is_fatal,
        )
    for found in filter(None, map(_FOLDED.match, own.arguments)):
        yield Problem(
            "control-plane.manifest-slip",
            own.subject(found[2]),
            f"{found[2]} is read as part of the value of {found[1]}, so {own.name} gets neither"
            " as it was meant.",
            [f"{own.file}: {found.string}"],
            f"Give {found[2]} a line of its own, with the same indent and dash as the others.",
        )


def controllers(own: Component) -> Iterator[Problem]:
    value = own.flags.get("controllers", "*")
    items = {each.removesuffix("-controller") for each in value.split(",")}
    off = [n for n in _NEEDED_CONTROLLERS if f"-{n}" in items or not items & {"*", n}]
    if off:
        yield Problem(
            "control-plane.controllers-off",
            own.subject("--controllers"),
            f"--controllers turns off the {listed(off)} controllers, so workloads do not get their"
            " pods or addresses.",
            [f"{own.file}: --controllers={value}"],
            "Set --controllers=*,bootstrapsigner,tokencleaner, as kubeadm does.",
        )
