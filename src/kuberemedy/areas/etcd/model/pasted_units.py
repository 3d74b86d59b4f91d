"""A service's unit and its environment file, given as files."""

import re
from collections.abc import Iterator, Mapping

from ansible_collections.kuberemedy.k8s.plugins.module_utils.host import services

from kuberemedy.areas.etcd.model.facts import Process, View
from kuberemedy.kube.staticpod.pod import unknown

_UNIT = re.compile(r"(?m)^[ \t]*ExecStart=[-@+!]*\S*/etcd(?:\s|\Z)")


def is_unit(text: str) -> bool:
    return "[Service]" in text and bool(_UNIT.search(text))


def is_environment_file(text: str) -> bool:
    if "ETCD_" not in text:
        return False
    lines = [line.strip() for line in text.splitlines() if line.strip()[:1] not in ("", "#", ";")]
    settings = [line for line in lines if re.match(r"ETCD_[A-Z_]+=", line)]
    return len(settings) > 1 and all(re.match(r"\w+=", line) for line in lines)


def processes(texts: Mapping[str, str]) -> Iterator[tuple[str, Process | None]]:
    """By the file's name, how etcd would start. None for a unit whose variables were not given."""
    variables = {name: text for name, text in texts.items() if is_environment_file(text)}
    units = {name: text for name, text in texts.items() if is_unit(text)}
    # A file that was copied off its node rarely keeps its path, so only one pair can be matched.
    if len(units) == len(variables) == 1:
        yield min(variables), _process(*units.values(), *variables.values())
        return
    for name, text in units.items():
        yield name, None if services.setting(text, "EnvironmentFile") else _process(text, "")
    for name, text in variables.items():
        yield name, _process("EnvironmentFile=it\nExecStart=etcd", text)


def _process(unit: str, variables: str) -> Process:
    unit = services.with_specifiers(unit, "etcd", unknown("hostname"))
    arguments = services.command(unit, lambda _: variables)[0][1:]
    env = services.environment(unit, lambda _: variables)[0]
    # Kubespray names it in the file's first line.
    version = "".join(re.findall(r"\A\s*#.* etcd v?(3\.\d+\.\d+)", variables))
    return Process(arguments, env, view=View(version=version))
