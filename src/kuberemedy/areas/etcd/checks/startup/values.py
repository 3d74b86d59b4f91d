"""Values that etcd refuses, and values that it accepts though they were not meant."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kuberemedy.areas.etcd.checks.startup.bootstrap import QUOTES, is_unlisted_for_quotes
from kuberemedy.areas.etcd.model.startup import values
from kuberemedy.areas.etcd.model.startup.settings import Settings, Surroundings
from kuberemedy.kube.go.flags import Given
from kuberemedy.kube.spelling import has_quotes, unquoted
from kuberemedy.kube.staticpod.pod import Edit, depends_on
from kuberemedy.kube.staticpod.problems import Problem


def check(settings: Settings, surroundings: Surroundings) -> Iterator[Problem]:
    effective = list(settings.given.values())
    overridden = [
        one
        for one in settings.command_line.given
        if one not in effective and values.is_checked_when_parsed(one.flag, settings.version)
    ]
    for one in [*effective, *overridden]:
        why = values.why_refused(one.flag, one.value, settings.version)
        if why and not depends_on(one.value):
            yield _refused(settings, one, why, is_overridden=one in overridden)
    for flag in ("data-dir", "wal-dir", "name"):
        is_fatal_instead = (
            flag == "name" and surroundings.has_wal is False and is_unlisted_for_quotes(settings)
        )
        if has_quotes(settings.flags.get(flag, "")) and not is_fatal_instead:
            yield _keeps_quotes(settings, flag)
    if settings.is_on(flag := "force-new-cluster"):
        summary = f"{settings.named(flag)} is still set, so each start removes all other members."
        remedy = "Remove it as soon as the recovery is over, and before you add a member."
        fix = settings.edit(flag, None)
        fault = settings.problem("etcd.force-new-cluster", [flag], summary, remedy, fix)
        yield replace(fault, is_fatal=False)


def _refused(settings: Settings, one: Given, why: str, *, is_overridden: bool) -> Problem:
    meant = values.intended(one.flag, one.value, settings.version)
    # systemd knows no comment after a value.
    bare = re.split(r"\s+#", one.value)[0]
    if bare != one.value:
        why = "the comment is part of the value"
        is_refused = values.why_refused(one.flag, bare, settings.version)
        meant = values.intended(one.flag, bare, settings.version) if is_refused else bare
    remedy = f"Write {one.spelt}={meant}." if meant else "Correct the value."
    fix = settings.edit(one.flag, meant) if meant else None
    subject, name = settings.subject(one.flag), settings.named(one.flag)
    if is_overridden:
        remedy, subject, name = "Remove it. Another setting overrides it.", one.spelt, one.spelt
        fix = Edit(arguments={one.words[0]: []}) if len(one.words) == 1 else None
    elif one.flag == "version" and not one.words:
        remedy, fix = "Give the variable another name.", Edit(env={one.spelt: None})
    elif settings.config_file and meant:
        remedy = f"Write {one.spelt}: {meant}."
    why = QUOTES if has_quotes(one.value) else why
    summary = f"etcd refuses {one.value or 'an empty value'} for {name}, and exits: {why}."
    return Problem("etcd.flag-value", subject, summary, [one.shown], remedy, fix)


def _keeps_quotes(settings: Settings, flag: str) -> Problem:
    value = settings.value(flag)
    if flag == "name":
        effect, remedy = f"the member is called {value}", "Remove the quotes."
    else:
        effect = f"etcd keeps its data in a folder called {value}, not in {unquoted(value)}"
        remedy = "Find out which folder holds the real data, save it, and then remove the quotes."
    summary = f"The quotes in {settings.named(flag)} are part of the value, so {effect}."
    evidence, fix = settings.quoted(flag), settings.edit(flag, unquoted(value))
    return Problem("etcd.flag-value", f"--{flag}", summary, evidence, remedy, fix, is_fatal=False)
