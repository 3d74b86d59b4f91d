"""The scenarios of a release's life: with no failure, and with a failure at each hook."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from kuberemedy.areas.hooks.model import needs
from kuberemedy.areas.hooks.model.life import MISHAPS, Accident, Attempt, Life
from kuberemedy.areas.hooks.model.release import Key, Release
from kuberemedy.areas.hooks.model.versions import OPERATIONS, Helm

# The earlier operations, the operation itself, its title, and how a sentence about it begins.
_NORMAL = (
    ((), "install", "install", "`helm install`"),
    (("install",), "upgrade", "upgrade", "`helm upgrade`"),
    (("install", "upgrade"), "upgrade", "second upgrade", "The second `helm upgrade`"),
    (("install", "upgrade"), "rollback", "rollback", "`helm rollback`"),
    (("install",), "uninstall", "uninstall", "`helm uninstall`"),
    (
        ("install", "upgrade"),
        "uninstall",
        "uninstall after an upgrade",
        "After an upgrade, `helm uninstall`",
    ),
)
_OCCASIONAL = (
    (("install", "upgrade", "rollback"), "rollback", "second rollback", "A second `helm rollback`"),
    (("install", "uninstall"), "install", "install after an uninstall", "A second `helm install`"),
    (("install",), "test", "run of helm test", "`helm test`"),
    (("install", "test"), "test", "second run of helm test", "A second `helm test`"),
)
# With more hooks than this to wait for in one phase, most accidents are tried on a part.
_MOST_IN_FULL = 12
_EARLIER = {
    "install": (),
    "upgrade": ("install",),
    "rollback": ("install", "upgrade"),
    "uninstall": ("install",),
}


@dataclass(frozen=True)
class Subject:
    """A release as it is installed, and as it is once upgraded."""

    first: Release
    later: Release

    @classmethod
    def of(cls, release: Release) -> "Subject":
        return cls(release, release)

    @property
    def releases(self) -> list[Release]:
        return list(dict.fromkeys([self.first, self.later]))


@dataclass(frozen=True)
class Scenario:
    # A key in the JSON of `timeline`.
    title: str
    # How a sentence about its last operation begins.
    opening: str
    helm: Helm
    earlier: list[Attempt]
    last: Attempt
    # It happens in normal use, when nothing has gone wrong before.
    is_normal: bool = False
    accident: Accident | None = None


def every(subject: Subject, helm: Helm, *, goes_on: bool) -> Iterator[Scenario]:
    """Earlier operations always pass over their faults, since other scenarios report those."""
    past = _Past(subject, helm)
    pasts = {subject: past}
    for row in (*_NORMAL, *_OCCASIONAL):
        steps, operation, title, opening = row
        life, earlier = past.after(steps, operation)
        last = life.run(operation, goes_on=goes_on)
        yield Scenario(title, opening, helm, earlier, last, row in _NORMAL)
    for operation in ("install", "upgrade"):
        life, earlier = past.after(_EARLIER[operation], operation)
        last = life.run(operation, wait=True, goes_on=goes_on)
        title = f"{operation} with --wait or --atomic"
        yield Scenario(title, f"`helm {operation} --wait`", helm, earlier, last)
    for operation, accident, part in _accidents(subject, helm, may_narrow=goes_on):
        past = pasts[part] = pasts.get(part) or _Past(part, helm)
        for then in ("install", "uninstall") if operation == "install" else (operation,):
            life, earlier = past.after(_EARLIER[operation], operation)
            failed = life.run(operation, accident=accident)
            if failed.stop and failed.stop.verb == accident.mishap:
                what, earlier = "retry" if then == operation else then, [*earlier, failed]
                if failed.forgets_the_release:
                    what = "next uninstall"
                    earlier.append(life.run("install", goes_on=True))
                cause = f"{accident.hook} {accident.mishap} in {accident.phase}"
                title, opening = f"{what} after {cause}", f"If {cause}, the next `helm {then}`"
                last = life.run(then, goes_on=goes_on)
                yield Scenario(title, opening, helm, earlier, last, accident=accident)


class _Past:
    """Most scenarios begin alike, so each beginning is run once."""

    def __init__(self, subject: Subject, helm: Helm) -> None:
        self._subject = subject
        self._done: dict[tuple[str, ...], tuple[Life, list[Attempt]]] = {
            (): (Life(subject.first, helm), [])
        }

    def after(self, steps: tuple[str, ...], then: str) -> tuple[Life, list[Attempt]]:
        if steps not in self._done:
            life, attempts = self.after(steps[:-1], steps[-1])
            self._done[steps] = life, [*attempts, life.run(steps[-1], goes_on=True)]
        before, attempts = self._done[steps]
        life = before.copy()
        if then in ("upgrade", "rollback", "install"):
            life.release = self._subject.later if then == "upgrade" else self._subject.first
        return life, list(attempts)


def _accidents(
    subject: Subject, helm: Helm, *, may_narrow: bool
) -> Iterator[tuple[str, Accident, Subject]]:
    """Each with the objects on which it is to be tried.

    What a failure does to other hooks is at its worst for the first, after which the least exists,
    and for the last, which leaves the most. Those between can add only what is their own.
    """
    for operation, phases in OPERATIONS.items():
        release = subject.later if operation == "upgrade" else subject.first
        for phase in phases:
            awaited = (h.key for h in release.phase(phase, helm) if h.key.kind in helm.waits_for)
            keys = list(dict.fromkeys(awaited))
            is_long = may_narrow and len(keys) > _MOST_IN_FULL
            for key in keys:
                parts = [_around(subject, key)] if is_long else []
                if not is_long or key in (keys[0], keys[-1]):
                    parts.append(subject)
                yield from ((operation, Accident(phase, key, m), p) for p in parts for m in MISHAPS)


@lru_cache(maxsize=4096)
def _around(subject: Subject, key: Key) -> Subject:
    """One hook, and what it needs."""

    def part(release: Release) -> Release:
        own = release.makers(key)
        needed = (k for item in own for need in needs.of(item, release) for k in need.keys)
        makers = (item for each in needed for item in release.makers(each))
        return Release(release.name, list(dict.fromkeys([*own, *makers])))

    parts = [part(each) for each in subject.releases]
    return Subject(parts[0], parts[-1])
