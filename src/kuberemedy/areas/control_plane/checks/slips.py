"""Slips of the hand: in the manifest's YAML, and in --controllers."""

import posixpath
from collections.abc import Iterator

from kuberemedy.areas.control_plane.model.component import Component
from kuberemedy.core.wording import listed
from kuberemedy.kube.staticpod.pod import Edit
from kuberemedy.kube.staticpod.problems import Problem

_NEEDED_CONTROLLERS = ("deployment", "replicaset", "daemonset", "endpointslice", "serviceaccount")


def in_the_yaml(own: Component) -> Iterator[Problem]:
    """The component's text has them corrected already, so their edit is empty."""
    effect = "cannot start" if own.is_refused else "does not run as it was meant to"
    for slip in own.slips:
        yield Problem(
            "control-plane.manifest-slip",
            own.subject(slip.subject),
            f"In {posixpath.basename(own.file)}, {slip.cause}, so {own.name} {effect}.",
            [f"{own.file}, line {slip.line}"],
            slip.remedy,
            Edit(),
            is_fatal=own.is_pasted or own.is_doomed or own.is_refused or slip.is_in_a_flag,
        )


def controllers(own: Component) -> Iterator[Problem]:
    value = own.flags.get("controllers", "*")
    items = {each.removesuffix("-controller"): each for each in value.split(",")}
    off = [n for n in _NEEDED_CONTROLLERS if f"-{n}" in items or not items.keys() & {"*", n}]
    if off:
        dropped = {"", "*", *(f"-{name}" for name in off)}
        right = ",".join(["*", *(item for name, item in items.items() if name not in dropped)])
        yield Problem(
            "control-plane.controllers-off",
            own.subject("--controllers"),
            f"--controllers turns off the {listed(off)} controllers, so workloads do not get their"
            " pods or addresses.",
            [f"{own.file}: --controllers={value}"],
            f"Set --controllers={right}.",
            Edit(flags={"controllers": right}),
            risk="Someone may have turned them off on purpose",
        )
