"""Flags, variables and the configuration file: where they conflict, and what cannot be seen."""

from collections.abc import Iterator
from dataclasses import replace

from kuberemedy.areas.etcd.model.startup import releases, values
from kuberemedy.areas.etcd.model.startup.releases import Trait
from kuberemedy.areas.etcd.model.startup.settings import Settings, Surroundings, is_security_flag
from kuberemedy.core.wording import listed
from kuberemedy.kube.spelling import closest
from kuberemedy.kube.staticpod.pod import Edit, depends_on
from kuberemedy.kube.staticpod.problems import Problem

_UNSEEN = "etcd.setting-unseen"
_BOOTSTRAP_FLAGS = {"initial-cluster", "initial-cluster-token"}


def check(settings: Settings, surroundings: Surroundings) -> Iterator[Problem]:
    if settings.config_file:
        yield from _file(settings, settings.config_file, surroundings)
        yield from _overridden(settings)
    else:
        yield from _set_twice(settings)
        yield from _unread_variables(settings)
    yield from _unseen(settings)


def ignored(subject: str, summary: str, evidence: list[str], remedy: str) -> Problem:
    return Problem("etcd.setting-ignored", subject, summary, evidence, remedy, is_fatal=False)


def _file(settings: Settings, path: str, surroundings: Surroundings) -> Iterator[Problem]:
    flag, file = settings.spelt("config-file"), settings.file
    evidence = [f"{flag}={path}"]
    if file is None and not depends_on(path) and surroundings.file_exists(path) is False:
        summary = f"{flag} names {path}, which etcd cannot find, so it exits."
        remedy = "Put the file there, and mount its folder in the container."
        yield Problem("etcd.file-missing", flag, summary, evidence, remedy)
    elif file is None:
        summary = f"With {flag}, etcd takes all its settings from {path}, a file that was not read."
        remedy = "Diagnose the node itself, so that the file can be read."
        yield Problem(_UNSEEN, flag, summary, evidence, remedy, depends_on=f"what is in {path}")
    elif file.error:
        summary = f"{flag} names {path}, which does not parse, so etcd exits."
        yield Problem("etcd.flag-syntax", flag, summary, [file.error], "Correct the file's YAML.")
    else:
        for key, name, needed, value in file.mistyped:
            summary = f"In {path}, {key} (for --{name}) must be {needed}, so etcd exits."
            remedy, evidence = f"Make it {needed}.", [f"{path}: {key}"]
            fix = _retyped(settings, name, value)
            yield Problem("etcd.flag-value", f"--{name}", summary, evidence, remedy, fix)
        if file.ignored:
            yield ignored(
                flag,
                f"etcd ignores {listed(file.ignored)} in {path}, the file that {flag} names.",
                [f"{path}: {key}" for key in file.ignored],
                "Correct or remove each such key. Certificates belong under"
                " client-transport-security and peer-transport-security.",
            )


def _retyped(settings: Settings, flag: str, value: object) -> Edit | None:
    is_list_of_urls = isinstance(value, list) and settings.kinds[flag] == "urls"
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    if not (is_list_of_urls or isinstance(value, str)) or settings.kinds[flag] == "duration":
        return None
    meant = values.intended(flag, text, settings.version)
    return settings.edit(flag, meant) if meant else None


def _overridden(settings: Settings) -> Iterator[Problem]:
    given = [*settings.command_line.given, *settings.variables.values()]
    if lost := [one for one in given if one.flag != "config-file" and one.value]:
        flag = settings.spelt("config-file")
        summary = f"Because {flag} is set, etcd ignores {listed(one.spelt for one in lost)}."
        remedy = f"Move the settings that you need into {settings.config_file}. Remove the others."
        yield ignored(flag, summary, [one.shown for one in lost], remedy)


def _set_twice(settings: Settings) -> Iterator[Problem]:
    is_fatal = Trait.REFUSES_FLAG_AND_VARIABLE.of(settings.version)
    for flag, variable in settings.variables.items():
        one = settings.given.get(flag)
        if one is None or not one.words:
            continue
        agree = variable.value in (one.value, "")
        if agree and not is_fatal:
            continue
        effect = "etcd exits, even if they are equal" if is_fatal else "etcd ignores the variable"
        is_risky = is_security_flag(flag) or flag in ("data-dir", "wal-dir", "force-new-cluster")
        yield Problem(
            "etcd.flags-conflict" if is_fatal else "etcd.setting-ignored",
            one.spelt,
            f"{one.spelt} and {variable.spelt} are both set, so {effect}.",
            [one.shown, variable.shown],
            f"Keep one. If the variable is only there for $({variable.spelt}), rename it.",
            is_fatal=is_fatal,
            fix=Edit(env={variable.spelt: None}) if agree or not is_risky else None,
        )


def _unread_variables(settings: Settings) -> Iterator[Problem]:
    """Only likely typos, because many variables that begin with ETCD_ are not for etcd."""
    if settings.version is None or not releases.is_covered(settings.version):
        return
    for one in settings.variables.values():
        if one.value and not settings.takes(one):
            why = values.why_refused(one.flag, one.value, settings.version)
            summary = f"etcd ignores the variable {one.spelt}, for --{one.flag}: {why}."
            yield ignored(one.spelt, summary, [one.shown], "Correct the value.")
    names = {releases.variable(flag): flag for flag in settings.kinds}
    for name, value in settings.env.items():
        if name in names or not name.upper().startswith("ETCD") or not value:
            continue
        flag = name.removeprefix("ETCD_").lower().replace("_", "-")
        meant = None if releases.spans_of(flag) else closest(name, names)
        if meant and not settings.is_set(names[meant]):
            why, remedy = f"it looks like {meant}, for --{names[meant]}", f"Rename it to {meant}."
        elif releases.spans_of(flag) and name.isupper():
            why, remedy = f"this version has no --{flag}", "Remove it."
        else:
            continue
        yield ignored(
            name, f"etcd ignores the variable {name}: {why}.", [f"{name}={value}"], remedy
        )


def _unseen(settings: Settings) -> Iterator[Problem]:
    remedy = "Diagnose the node itself, or write the value out."
    users: dict[str, list[str]] = {}
    for flag, value in settings.flags.items():
        for source in depends_on(value):
            users.setdefault(source, []).append(flag)
    for source, flags in users.items():
        summary = f"{listed(f'--{flag}' for flag in flags)} could not be checked without {source}."
        fault = settings.problem(_UNSEEN, flags, summary, remedy)
        yield replace(fault, depends_on=source, is_bootstrap=set(flags) <= _BOOTSTRAP_FLAGS)
    for mistake in settings.command_line.mistakes:
        if mistake.kind == "hidden":
            source = listed(depends_on(mistake.words[0]))
            summary = f"An argument could not be checked without {source}."
            yield Problem(_UNSEEN, source, summary, [*mistake.words], remedy, depends_on=source)
