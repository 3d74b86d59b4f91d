"""Everything that stops etcd from starting with given settings."""

from collections.abc import Iterator
from dataclasses import replace

from kuberemedy.areas.etcd.checks.startup import (
    bootstrap,
    combinations,
    listeners,
    sources,
    syntax,
    tls,
    values,
)
from kuberemedy.areas.etcd.model.startup import releases
from kuberemedy.areas.etcd.model.startup.settings import Settings, Surroundings
from kuberemedy.areas.etcd.model.startup.version import Version
from kuberemedy.kube.staticpod.problems import Problem

# An image that does not state its version is taken to be at least this one.
_OLDEST_LIKELY = Version(3, 4)


def faults(settings: Settings, surroundings: Surroundings) -> list[Problem]:
    """If the exact version is not known, each release that it may be is checked."""
    version = settings.version
    by_release = {
        release: _of_release(settings.under(release), surroundings)
        for release in releases.candidates(version)
    }
    if len(by_release) == 1:
        return by_release.popitem()[1]
    merged: dict[tuple[object, ...], Problem] = {}
    for release, found in reversed(by_release.items()):
        for fault in found if release >= (version or _OLDEST_LIKELY) else []:
            merged.setdefault(_key(fault), fault)
    keys = [set(map(_key, found)) for found in by_release.values()]
    doubt = f"which patch of etcd {version} it is" if version else "which version of etcd it is"
    return [
        fault
        if all(key in some for some in keys) and (version or not _may_be_a_new_flag(fault))
        else replace(fault, depends_on=fault.depends_on or doubt, fix=None)
        for key, fault in merged.items()
    ]


def upgrade_faults(settings: Settings, target: Version) -> Iterator[Problem]:
    """Warnings of what `target` would refuse, though the present version accepts it."""
    id, present, with_data = "etcd.upgrade-refuses", settings.version, Surroundings(has_wal=True)
    if present and present.major == target.major and target.minor - present.minor > 1:
        steps = [f"{target.major}.{minor}" for minor in range(present.minor + 1, target.minor + 1)]
        yield Problem(
            id,
            f"etcd {target}",
            f"An upgrade from etcd {present} to {target} skips a minor version, so the upgraded"
            " member will not be able to join the others.",
            [f"the image runs {present}"],
            f"Upgrade every member to {', then to '.join(steps)}.",
            is_fatal=False,
        )
    known = {_key(fault) for fault in faults(settings, with_data) if not fault.depends_on}
    # An upgrade to "3.5" goes to a late patch, and not to the first.
    for fault in faults(settings.under(releases.candidates(target)[-1]), with_data):
        is_likely = not fault.depends_on or fault.id == "etcd.flag-unknown"
        if fault.is_fatal and is_likely and _key(fault) not in known:
            summary = f"If you upgrade to {target}, this will happen: {fault.summary}"
            # No fix, because the present version may lack the flag that replaces this one.
            yield replace(fault, id=id, summary=summary, fix=None, is_fatal=False)


def _of_release(settings: Settings, surroundings: Surroundings) -> list[Problem]:
    checks = [syntax.check, sources.check, values.check]
    if settings.is_readable:
        checks += [combinations.check, listeners.check, tls.check, bootstrap.check]
    found: list[Problem] = []
    for fault in (fault for check in checks for fault in check(settings, surroundings)):
        if fault.is_bootstrap and surroundings.has_wal:
            continue
        if fault.is_bootstrap and surroundings.has_wal is None:
            doubts = filter(None, ["whether the data folder has a WAL", fault.depends_on])
            fault = replace(fault, depends_on=", and ".join(doubts))
        if fault not in found:
            found.append(fault)
    return found


def _key(fault: Problem) -> tuple[object, ...]:
    return fault.id, fault.subject, fault.is_fatal, *fault.evidence[:1]


def _may_be_a_new_flag(fault: Problem) -> bool:
    return fault.id == "etcd.flag-unknown" and fault.fix is None
