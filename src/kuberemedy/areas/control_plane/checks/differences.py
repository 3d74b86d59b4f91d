"""Flags of a failing component that differ from what kubeadm would write for this cluster."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kuberemedy.areas.control_plane.model.component import API_SERVER, Component
from kuberemedy.core.findings import logged
from kuberemedy.kube.refusals import is_protective
from kuberemedy.kube.staticpod.pod import Edit
from kuberemedy.kube.staticpod.problems import Problem


def as_kubeadm_has_it(own: Component, flag: str, problem: Problem) -> Problem:
    """With the repair that sets kubeadm's value."""
    usual = own.usual_flags[flag]
    return replace(
        problem,
        remedy=f"Set --{flag}={usual}, as kubeadm's configuration has it.",
        fix=Edit(flags={flag: usual}),
        risk=f"This sets --{flag}={usual}, and someone may have changed that on purpose",
    )


def check(own: Component) -> Iterator[Problem]:
    """People change flags for good reasons too, so only a difference with a sign against it counts.

    The signs: the reason for the exit names it, its file is gone from the flags, or it names
    another of kubeadm's files.
    """
    has_tried = own.process or own.facts.exit_reason
    if not has_tried or (own.name == API_SERVER and not any(own.node.etcd.values())):
        return
    words = re.findall(r"[\w./:-]*\w", own.facts.exit_reason)
    files = own.regenerated.files
    for flag, usual in own.usual_flags.items():
        value = own.flags.get(flag)
        is_named = flag in words or f"--{flag}" in words or value in words
        is_mixed_up = usual in files and (value is None or value in files)
        if value == usual or not (is_named or is_mixed_up):
            continue
        state = f"has no --{flag}" if value is None else f"has --{flag}={value}"
        problem = Problem(
            "control-plane.flag-differs",
            own.subject(f"--{flag}"),
            f"{own.name} does not work, and {state} where kubeadm would write {usual}.",
            [own.file, *logged(own.facts.log)],
            f"Correct --{flag} by hand.",
        )
        may_weaken = is_protective(flag) and value is not None and usual not in files
        yield problem if may_weaken else as_kubeadm_has_it(own, flag, problem)
