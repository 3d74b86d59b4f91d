"""Traefik's static configuration. It has only one source: a file, flags, or variables."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass

from kuberemedy.areas.ingress.model.controllers.base import Controller
from kuberemedy.areas.ingress.model.exposures import Port, is_port
from kuberemedy.core.errors import InputError
from kuberemedy.kube import kinds, manifests
from kuberemedy.kube.objects import data_of, mappings, text


@dataclass(frozen=True)
class Static:
    # By dotted name, in lower case.
    values: dict[str, str]
    # "flags", "variables", or the file's name. Empty if it is a file that was not read.
    source: str
    # The same names, as they are written.
    written: tuple[str, ...] = ()

    def name_of(self, entry_point: str) -> str:
        """A route must spell it in the same case."""
        parts = (key.split(".") for key in self.written if key.lower().startswith("entrypoints."))
        return next((each[1] for each in parts if each[1].lower() == entry_point), entry_point)

    def has(self, section: str) -> bool:
        is_named = any(key == section or key.startswith(f"{section}.") for key in self.values)
        return is_named and self.values.get(section) != "false"

    def entry_points(self) -> dict[str, Port]:
        found = {}
        for key, value in self.values.items():
            parts = key.split(".")
            port, _, protocol = value.rpartition(":")[2].partition("/")
            is_address = is_port(port) and protocol.upper() in ("", "TCP", "UDP")
            if parts[::2] == ["entrypoints", "address"] and len(parts) == 3 and is_address:
                found[parts[1]] = Port(protocol.upper() or "TCP", int(port))
        return found

    def default_entry_points(self) -> list[str]:
        return [name for name in self.entry_points() if self.has(f"entrypoints.{name}.asdefault")]


def read(controller: Controller) -> Static:
    assert controller.workload is not None
    flags = {name.lower(): value for name, value in controller.flags.items()}
    mounts = [text(each, "mountPath") for each in mappings(controller.container, "volumeMounts")]
    reads_a_file = "configfile" in flags or any(path.startswith("/etc/traefik") for path in mounts)
    for volume in mappings(controller.workload.spec, "volumes") if reads_a_file else ():
        name = text(volume, "configMap", "name")
        holder = controller.objects.get(kinds.CONFIG_MAP, controller.object.namespace, name)
        data = data_of(holder)
        for file in ("traefik.yaml", "traefik.yml", "traefik.toml"):
            if file in data:
                return _from_file(text(data, file), file, f"{file} of {holder}")
    if "configfile" in flags:
        return Static({}, "")
    variables = {
        name.removeprefix("TRAEFIK_").replace("_", ".").lower(): value
        for name, value in controller.workload.environment(controller.container).items()
        if name.startswith("TRAEFIK_")
    }
    if variables and not flags:
        return Static(variables, "variables")
    return Static(flags, "flags", tuple(controller.flags))


def _from_file(content: str, file: str, source: str) -> Static:
    try:
        is_toml = file.endswith("toml")
        data = tomllib.loads(content) if is_toml else manifests.parse(content, source).documents[0]
    except (InputError, ValueError, IndexError):
        return Static({}, "")
    values = dict(_flattened(data, ""))
    return Static({key.lower(): value for key, value in values.items()}, source, tuple(values))


def _flattened(data: object, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(data, dict) and data:
        for key, value in data.items():
            yield from _flattened(value, f"{name}.{key}".lstrip("."))
    elif isinstance(data, list):
        yield name, ",".join(map(text, data))
    else:
        yield name, text(data)
