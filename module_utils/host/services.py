"""A node's services, as systemd has them."""

import glob
import os
import re
import shlex
from contextlib import suppress
from typing import Any, Callable, Dict, List, Tuple

from ..agent.system import NodeError, output_of, read, run

_PROPERTIES = "LoadState,ActiveState,SubState,UnitFileState,WantedBy,RequiredBy,NRestarts"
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
        "has_failed": found.get("ActiveState") == "failed",
        "restarts": int(found.get("NRestarts") or 0),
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
        # It fails after the unit's own text, if a drop-in has been removed since the last reload.
        text = output_of(["systemctl", "cat", unit + ".service"], seconds=60)
    except NodeError:
        return "", []
    loaded = re.findall(r"(?m)^# (/\S+\.(?:service|conf))$", text)
    if not loaded:
        return "", []
    # systemd shows a new drop-in only after a reload. Of two with one name, that in /etc counts.
    own = glob.glob("/etc/systemd/system/{}.service.d/*.conf".format(unit))
    drop_ins = {os.path.basename(path): path for path in [*loaded[1:], *own]}
    paths = [*loaded[:1], *filter(os.path.exists, (drop_ins[name] for name in sorted(drop_ins)))]
    return "\n".join(map(read, paths)), paths


def command(text: str, read_file: Callable[[str], str] = read) -> Tuple[List[str], List[str]]:
    """What a unit's text would run now, and the files that it takes variables from."""
    variables, files = environment(text, read_file)
    words = []
    for word in _words("".join(setting(text, "ExecStart")[-1:]).lstrip("-@+!")):
        if re.fullmatch(r"\$\w+", word):
            words += _words(variables.get(word[1:], ""))
        else:
            words.append(re.sub(r"\$\{(\w+)\}", lambda name: variables.get(name[1], ""), word))
    return words, files


def environment(
    text: str, read_file: Callable[[str], str] = read
) -> Tuple[Dict[str, str], List[str]]:
    """The variables that a unit's text would set now, and the files that it takes them from."""
    pairs = (each for line in setting(text, "Environment") for each in _words(line))
    variables = {name: value for name, _, value in (pair.partition("=") for pair in pairs)}
    files = [path.lstrip("-") for path in setting(text, "EnvironmentFile")]
    for path in files:
        for name, double, single, plain in _ASSIGNMENT.findall(_joined(read_file(path))):
            variables[name] = double + single + plain.rstrip()
    return variables, files


def setting(text: str, name: str) -> List[str]:
    values: List[str] = []
    for value in re.findall(r"(?m)^[ \t]*{} *=(.*)".format(name), _joined(text)):
        # An empty value clears what came before it.
        values = [*values, value.strip()] if value.strip() else []
    return values


def with_specifiers(text: str, unit: str, hostname: str) -> str:
    """Those that name the unit or the host. Others stay as they are."""
    names = {"n": unit + ".service", "N": unit, "p": unit.partition("@")[0], "%": "%"}
    names.update(i=unit.partition("@")[2], H=hostname, l=hostname.partition(".")[0])
    return re.sub(r"%(.)", lambda found: names.get(found[1], found[0]), text)


def _joined(text: str) -> str:
    return re.sub(r"\\\r?\n", " ", re.sub(r"(?m)^[ \t]*[#;].*\n?", "", text))


def _words(text: str) -> List[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()
