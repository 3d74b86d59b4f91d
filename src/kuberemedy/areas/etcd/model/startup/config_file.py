"""The file that --config-file names. Most keys are flags' names, but the types are strict."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from kuberemedy.core.errors import InputError
from kuberemedy.kube.edits import Edit
from kuberemedy.kube.go.flags import Given
from kuberemedy.kube.go.values import TRUE
from kuberemedy.kube.yaml import editing
from kuberemedy.kube.yaml.tree import Reader, YamlError

_SECTIONS = {"client-transport-security": "", "peer-transport-security": "peer-"}
_IN_SECTIONS = (
    "auto-tls", "ca-file", "cert-file", "client-cert-auth", "client-cert-file", "client-key-file",
    "key-file", "trusted-ca-file",
)  # fmt: skip
_SOCKET_OPTIONS = {"reuse-port": "socket-reuse-port", "reuse-address": "socket-reuse-address"}
_LISTS = ("cipher-suites", "log-outputs")
# Keys that some releases read, and that have no bearing on whether etcd starts.
_UNJUDGED = (
    "allowed-cn", "allowed-hostname", "discovery-config", "experimental-snapshot-catch-up-entries",
    "skip-client-san-verification",
)  # fmt: skip
_FLAGS_ONLY = re.compile(
    rf"(peer-)?({'|'.join(_IN_SECTIONS)})|.*-(crl-file|allowed-.*|san-verification)"
    r"|socket-reuse-.*|raft-.*-timeout|config-file|version"
)


@dataclass
class ConfigFile:
    given: list[Given] = field(default_factory=list)
    # Why etcd cannot read it at all.
    error: str = ""
    # Keys whose values have the wrong type, each with the flag, the right type and the value.
    mistyped: list[tuple[str, str, str, object]] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)


def parse(text: str, kinds: Mapping[str, str]) -> ConfigFile:
    try:
        content = _content(text)
    except YamlError as error:
        return ConfigFile(error=f"line {error.line}: {error.cause}" if error.line else error.cause)
    except InputError as error:
        return ConfigFile(error=str(error).partition("\n")[0])
    if not isinstance(content, dict):
        return ConfigFile(error="it is not a mapping of keys to values")
    file = ConfigFile()
    for key, flag, value in _entries(content, file):
        if value is None or key.rpartition(".")[2] in _UNJUDGED:
            continue
        if kinds.get(flag, "ignored") == "ignored":
            file.ignored.append(key)
        elif isinstance(read := _as_flag_value(flag, kinds, value), _Needs):
            file.mistyped.append((key, flag, read.what, value))
        elif read or kinds[flag] != "urls":
            file.given.append(Given(flag, read, key))
    return file


def edited(text: str, name: str, flags: Mapping[str, str | None], kinds: Mapping[str, str]) -> str:
    """Raises InputError unless the rest of the file stays as it is."""
    for flag, value in flags.items():
        keys = {each: (key, old) for key, each, old in _entries(_content(text), ConfigFile())}
        key, old = keys.get(flag) or (_key_of(flag), None)
        new = None if value is None else _typed(flag, kinds, value)
        text = editing.edited(text, name, 0, [Edit([*key.split(".")], old, new)])
    return text


def _content(text: str) -> Any:
    root = next(iter(Reader(text, "it")), None)
    return (root and root.plain()) or {}


def _key_of(flag: str) -> str:
    sections = {
        p + inner: f"{name}.{inner}" for name, p in _SECTIONS.items() for inner in _IN_SECTIONS
    }
    return sections.get(flag, flag)


def _typed(flag: str, kinds: Mapping[str, str], value: str) -> object:
    if flag in _LISTS:
        return value.split(",")
    if kinds[flag] == "bool":
        return value in TRUE
    if kinds[flag] in ("string", "urls"):
        return value
    if kinds[flag] == "duration" or not value.isdecimal():
        raise InputError(f"Write the value for {flag} by hand.")
    return int(value)


def _entries(content: dict[object, object], file: ConfigFile) -> Iterator[tuple[str, str, object]]:
    """Each key, with its flag if it has one."""
    for key, value in ((str(key), value) for key, value in content.items()):
        name = key.lower()
        if name not in (*_SECTIONS, "socket-options"):
            yield key, "" if _FLAGS_ONLY.fullmatch(name) else name, value
        elif isinstance(value, dict):
            flags = _SOCKET_OPTIONS
            if name in _SECTIONS:
                flags = {inner: _SECTIONS[name] + inner for inner in _IN_SECTIONS}
            for inner, item in value.items():
                yield f"{key}.{inner}", flags.get(str(inner).lower(), ""), item
        elif value is not None:
            file.mistyped.append((key, _SECTIONS.get(name, "") + "cert-file", "a mapping", None))


@dataclass(frozen=True)
class _Needs:
    what: str


def _as_flag_value(flag: str, kinds: Mapping[str, str], value: object) -> str | _Needs:
    kind = kinds[flag]
    # It became a list when its plural came.
    if flag in _LISTS or (flag == "log-output" and "log-outputs" in kinds):
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return ",".join(value)
        return _Needs("a list")
    if kind == "bool":
        return str(value).lower() if isinstance(value, bool) else _Needs("true or false, unquoted")
    if kind in ("string", "urls"):
        is_text = not isinstance(value, int | float | list | dict)
        return str(value) if is_text else _Needs("one string, in quotes if it looks like a number")
    if isinstance(value, bool) or not isinstance(value, int):
        return _Needs("a number of nanoseconds" if kind == "duration" else "a plain whole number")
    return f"{value}ns" if kind == "duration" else str(value)
