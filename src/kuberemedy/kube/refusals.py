"""What a Kubernetes program refuses among its arguments, and what may be done about it."""

import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from kuberemedy.core.wording import listed
from kuberemedy.kube import retired
from kuberemedy.kube.spelling import closest, unquoted

# Authentication, authorisation, admission, audit and encryption.
_PROTECTS = re.compile(
    r"(?i)auth|admis|audi|encr|oidc|token|tls|cert|(^|-)ca(file|-|$)|key(?!word)|kms"
    r"|requestheader|service-?account|anonymous|security|seccomp|apparmor|rbac|password"
)
_DASHES = "-\u2010\u2011\u2012\u2013\u2014\u2212"
_NEAR = 0.85
BOOLEANS = ("true", "false")


@dataclass(frozen=True, kw_only=True)
class Refusal:
    # In the program's own words.
    message: str
    # `flag`, `value` or `gate`. Empty if the message names no argument.
    kind: str = ""
    # As it is written, without its value.
    name: str = ""

    @property
    def mistyped_boolean(self) -> tuple[str, str | None]:
        """A value that had to be true or false, and the one that it is a typo of."""
        word = "".join(re.findall(r'ParseBool: parsing "(\w+)"', self.message)[:1])
        return word, closest(word, BOOLEANS)


@dataclass(frozen=True)
class Vocabulary:
    """From the program's --help. It is empty if the program could not be asked."""

    flags: list[str] = field(default_factory=list)
    gates: list[str] = field(default_factory=list)
    # By flag, the items that its list may have.
    choices: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Correction:
    advice: str
    # What takes its place. Empty removes it, and None leaves it to the operator.
    replacement: str | None = None
    # Why that needs --allow.
    risk: str = ""


def shown(written: str) -> str:
    """With a word on what is wrong, where the eye would miss it."""
    if any(dash in written for dash in _DASHES[1:]):
        return f"{written}, which has a long dash"
    return f"'{written}', which has a space" if " " in written else written


def is_protective(name: str) -> bool:
    return bool(_PROTECTS.search(name))


def of_flag(written: str, known: Vocabulary, given: Collection[str]) -> Correction:
    """`given` has the flags that are written, with their dashes."""
    bare = unquoted(written)
    name, _, value = bare.lstrip(_DASHES + " ").partition(" ")
    if not known.flags:
        return Correction(f"Correct or remove {written}. The program's --help lists its flags.")
    if written == f"--{name}" and name in known.flags:
        return Correction(f"Remove {written}, which this version does not have yet.")
    exact = (each for each in (name, name.removeprefix("experimental-")) if each in known.flags)
    if meant := next(exact, None) or closest(name, known.flags):
        if f"--{meant}" in given:
            return Correction(f"--{meant} is set too. Keep the right value, and remove {written}.")
        flag = f"--{meant}={value.strip()}" if value else f"--{meant}"
        return Correction(f"Write it as {flag}.", flag)
    if bare[:1] not in _DASHES:
        return Correction(f"Remove {written}, or join it to its flag with =.")
    if name in retired.FLAGS or f"--{retired.SUCCESSORS.get(name)}" in given:
        return Correction(f"Remove {written}.", "")
    unset = [each for each in known.flags if f"--{each}" not in given]
    if near := difflib.get_close_matches(name, unset, 3, _NEAR):
        return Correction(f"It may mean {listed((f'--{each}' for each in near), last='or')}.")
    return _kept(written) if is_protective(name) else _unknown(written, name, known.flags)


def _unknown(written: str, name: str, flags: list[str]) -> Correction:
    """One that shares a word with a real flag may be a wrong name for a setting that is needed."""
    related = [each for each in flags if _stems(each) & _stems(name)]
    if not related:
        return Correction(f"Remove {written}.", "")
    near = listed((f"--{n}" for n in difflib.get_close_matches(name, related, 3, 0)), last="or")
    advice = f"If it stands for a flag such as {near}, write that. Otherwise remove it."
    return Correction(advice, "", f"This removes {written}, which may stand for {near}")


def _stems(name: str) -> set[str]:
    return set(re.findall(r"(?<![a-z])[a-z]{4}", name.lower()))


def of_gate(item: str, refusal: Refusal, known: Vocabulary) -> Correction:
    """`item` is the gate with its value, and so is the replacement."""
    name, (word, boolean) = refusal.name, refusal.mistyped_boolean
    if word:
        right = boolean and boolean.join(item.rsplit(word, 1))
        return Correction(f"Set {name} to {boolean or 'true or false'}.", right)
    if name in retired.GATES:
        return Correction(f"Remove the feature gate {name}. The feature is always on now.", "")
    if name not in known.gates and (meant := closest(name, known.gates)):
        return Correction(f"Write it as {meant}.", item.replace(name, meant))
    if not known.gates:
        return Correction(f"Correct or remove the feature gate {name}.")
    return (
        _kept(name) if is_protective(name) else Correction(f"Remove the feature gate {name}.", "")
    )


def of_choice(item: str, choices: Collection[str]) -> Correction:
    """For an admission plugin or an authorization mode."""
    meant = closest(item, choices)
    if meant and not meant.startswith("AlwaysA"):
        return Correction(f"Write it as {meant}.", meant)
    return _kept(item)


def _kept(name: str) -> Correction:
    return Correction(
        f"Replace {name} by hand with what this version has instead. It protects the cluster, so"
        " kuberemedy does not remove it."
    )
