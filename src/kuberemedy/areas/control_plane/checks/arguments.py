"""Flags, feature gates and admission plugins that the component's own program refuses."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ansible_collections.kuberemedy.k8s.plugins.module_utils.host.refusals import named_in

from kuberemedy.areas.control_plane.checks import pasted
from kuberemedy.areas.control_plane.model.component import Component
from kuberemedy.areas.control_plane.model.facts import Answer
from kuberemedy.kube import refusals
from kuberemedy.kube.refusals import Correction, Refusal, Vocabulary
from kuberemedy.kube.spelling import unquoted
from kuberemedy.kube.staticpod import flags
from kuberemedy.kube.staticpod.pod import Edit
from kuberemedy.kube.staticpod.problems import Problem

_LISTS = ("enable-admission-plugins", "disable-admission-plugins", "authorization-mode")


def check(own: Component, arguments: list[str], answer: Answer) -> Iterator[Problem]:
    """Where the program could not be asked, its log names the first thing that it refused."""
    logged = [Refusal(**named_in(own.facts.exit_reason))] if not answer.known.flags else []
    known = answer.known if answer.known.flags else pasted.known_flags(own)
    for refusal in [*answer.refusals, *logged]:
        if refusal.kind == "gate":
            yield from _gate(own, arguments, refusal, answer.known)
        elif refusal.kind:
            yield from _flag(own, arguments, refusal, known)
    for flag in flags.find(arguments):
        if flag.name in _LISTS and (choices := answer.known.choices.get(flag.name)):
            yield from _choices(own, arguments, flag, choices)


def _flag(
    own: Component, arguments: list[str], refusal: Refusal, known: Vocabulary
) -> Iterator[Problem]:
    name = refusal.name
    written = [each for each in arguments if each.partition("=")[0].strip() == name]
    if not written:
        return
    evidence = [f"{own.file}: {written[0]}", _said(own, refusal)]
    if refusal.kind == "value":
        value = written[-1].partition("=")[2]
        meant = unquoted(value) if unquoted(value) != value else refusal.mistyped_boolean[1]
        edit = Edit(arguments={written[-1]: [f"{name}={meant}"]}) if meant else None
        remedy = f"Write it as {name}={meant}." if meant else f"Correct the value of {name}."
        cause, risk = f"refuses the value of {name}", ""
    else:
        given = [each.partition("=")[0] for each in arguments]
        fix = refusals.of_flag(name, known, given)
        edit, remedy, risk = _flag_edit(name, written, fix), fix.advice, fix.risk
        cause = f"does not know the flag {refusals.shown(name)}"
    about = name.partition(" ")[0]
    problem = own.problem("control-plane.flag-refused", about, cause, evidence, remedy, edit)
    yield replace(problem, risk=risk)


def _said(own: Component, refusal: Refusal) -> str:
    return refusal.message if own.is_pasted else f"It says: {refusal.message}"


def _flag_edit(name: str, written: list[str], fix: Correction) -> Edit | None:
    if fix.replacement is None:
        return None
    if not fix.replacement:
        is_plain = re.fullmatch(r"--[\w-]+", name)
        return (
            Edit(flags={name[2:]: None})
            if is_plain
            else Edit(arguments={each: [] for each in written})
        )
    ends = {each: "".join(each.partition("=")[1:]) for each in written}
    # The quotes were meant for a shell.
    ends = {each: end.rstrip("\"'") if name[0] in "\"'" else end for each, end in ends.items()}
    return Edit(arguments={each: [fix.replacement + end] for each, end in ends.items()})


def _gate(
    own: Component, arguments: list[str], refusal: Refusal, known: Vocabulary
) -> Iterator[Problem]:
    name = refusal.name
    for flag in (each for each in flags.find(arguments) if each.name == "feature-gates"):
        for item in flag.value.split(","):
            if item.partition("=")[0].rpartition(":")[2].strip() == name:
                fix = refusals.of_gate(item, refusal, known)
                new = fix.replacement
                yield own.problem(
                    "control-plane.gate-refused",
                    name,
                    f"refuses the feature gate {name}",
                    [f"{own.file}: {item}", f"It says: {refusal.message}"],
                    fix.advice,
                    None if new is None else Edit(items={(flag.name, item): new}),
                )
                return


def _choices(
    own: Component, arguments: list[str], flag: flags.Flag, choices: list[str]
) -> Iterator[Problem]:
    noun = "authorization mode" if flag.name == "authorization-mode" else "admission plugin"
    for item in (each for each in flag.value.split(",") if each and each not in choices):
        fix = refusals.of_choice(unquoted(item), choices)
        yield own.problem(
            "control-plane.plugin-refused",
            unquoted(item),
            f"does not know the {noun} {refusals.shown(item)}",
            [f"{own.file}: {' '.join(arguments[flag.start : flag.end])}"],
            fix.advice,
            Edit(items={(flag.name, item): fix.replacement}) if fix.replacement else None,
        )


def image(own: Component, answer: Answer) -> Iterator[Problem]:
    """The kubelet has had its chance to pull it once it has made the pod."""
    if answer.other_images is None or own.is_up or not (own.container and own.facts.kubelet_runs):
        return
    name = own.container.image
    yield Problem(
        "control-plane.image-missing",
        own.subject("image"),
        f"The image {name} is not on the node, so {own.name} does not start until it is pulled.",
        [f"the node has {each}" for each in answer.other_images],
        f"Correct the image in {own.file}, or load it on the node.",
    )
