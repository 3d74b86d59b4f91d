"""A node's services, as systemd has them."""

import glob
import os
import re
import shlex
from contextlib import suppress
from typing import Any, Dict, List, Tuple

from ..agent.system import NodeError, read, run

_PROPERTIES = "LoadState,ActiveState,SubState,UnitFileState,WantedBy,RequiredBy"
_ASSIGNMENT = re.compile(r"""(?m)^[ \t]*(\w+)=[ \t]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|(.*))""")


def state(unit: str) -> Dict[str, Any]:
    """Empty where there is no systemd to ask."""
    try:
        shown = run(["systemctl", "show", "--property=" + _PROPERTIES, unit + ".service"])
    except NodeError:
        return {}
    found = dict(re.findall(r"(?m)^(\w+)=(.*)", shown))
    starters = (found.get("WantedBy", "") + " " + found.get("RequiredBy", "")).split()
    return {
        "is_missing": found.get("LoadState") == "not-found",
        "is_masked": found.get("LoadState") == "masked",
        # docker.service, for one, starts containerd.
        "is_disabled": found.get("UnitFileState") == "disabled"
        and not any(each.endswith(".service") for each in starters),
        "is_retrying": found.get("ActiveState") == "activating",
    }


def is_started(unit: str) -> bool:
    """Whether it runs, or systemd keeps trying to run it."""
    try:
        run(["systemctl", "is-active", unit])
    except NodeError:
        return bool(state(unit).get("is_retrying"))
    return True


def control(verb: str, *units: str) -> None:
    if verb == "restart":
        # After too many failed starts, systemd refuses another.
        with suppress(NodeError):
            run(["systemctl", "reset-failed", *units])
    run(["systemctl", verb, *units], seconds=120)


def definition(unit: str) -> Tuple[str, List[str]]:
    """The text of the unit and its drop-ins, and their paths. Empty if systemd does not say."""
    try:
        text = run(["systemctl", "cat", unit + ".service"])
    except NodeError:
        return "", []
    loaded = re.findall(r"(?m)^# (/\S+\.(?:service|conf))$", text)
    # systemd shows a new drop-in only after a reload. Of two with one name, that in /etc counts.
    own = glob.glob("/etc/systemd/system/{}.service.d/*.conf".format(unit))
    drop_ins = {os.path.basename(path): path for path in [*loaded[1:], *own]}
    paths = [*loaded[:1], *(drop_ins[name] for name in sorted(drop_ins))]
    return "\n".join(map(read, paths)), paths


def command(text: str) -> Tuple[List[str], List[str]]:
    """What a unit's text would run now, and the files that it takes variables from."""
    lines = re.findall(r"(?m)^[ \t]*(Environment|EnvironmentFile|ExecStart) *=(.*)", _joined(text))
    settings: Dict[str, List[str]] = {}
    for name, value in lines:
        # An empty value clears what came before it.
        settings[name] = [*settings.get(name, []), value.strip()] if value.strip() else []
    pairs = (each for line in settings.get("Environment", ()) for each in _words(line))
    variables = {name: value for name, _, value in (pair.partition("=") for pair in pairs)}
    files = [path.lstrip("-") for path in settings.get("EnvironmentFile", ())]
    for path in files:
        assigned = _ASSIGNMENT.findall(_joined(read(path)))
        variables.update((name, "".join(forms)) for name, *forms in assigned)
    words = []
    for word in _words("".join(settings.get("ExecStart", [])[-1:]).lstrip("-@+!")):
        if re.fullmatch(r"\$\w+", word):
            words += _words(variables.get(word[1:], ""))
        else:
            words.append(re.sub(r"\$\{(\w+)\}", lambda name: variables.get(name[1], ""), word))
    return words, files


def _joined(text: str) -> str:
    return re.sub(r"\\\r?\n", " ", re.sub(r"(?m)^[ \t]*[#;].*\n?", "", text))


def _words(text: str) -> List[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()
