"""A static pod, as its containers would be started."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

_UNKNOWN = re.compile("⟦([^⟧]*)⟧")


def unknown(source: str) -> str:
    """Stands, within an argument or a variable, for text that the manifest cannot show."""
    return f"⟦{source}⟧"


def depends_on(value: str) -> list[str]:
    return _UNKNOWN.findall(value)


@dataclass(frozen=True, kw_only=True)
class Mount:
    path: str
    # With any subPath. None unless the volume is a hostPath.
    host_path: str | None
    kind: str = "hostPath"
    read_only: bool = False


@dataclass(frozen=True, kw_only=True)
class Probe:
    kind: Literal["liveness", "readiness", "startup"]
    how: Literal["http", "tcp", "grpc", "exec"]
    # None is the pod's own address.
    host: str | None = None
    # A named port is resolved. None if the container has no port of that name.
    port: int | None = None
    path: str = ""
    scheme: Literal["http", "https"] = "http"
    command: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Container:
    name: str
    image: str
    # What the program gets after the kubelet and any `sh -c`, without the program's own name.
    arguments: list[str]
    # Empty where the image's entrypoint is used.
    program: str = ""
    env: dict[str, str] = field(default_factory=dict)
    # Why `arguments` may be wrong, such as a script that does more than start one program.
    doubt: str = ""
    working_dir: str = "/"
    mounts: list[Mount] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)

    def absolute(self, path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self.working_dir, path)).lstrip("/")

    def mount_of(self, path: str) -> Mount | None:
        inside = self.absolute(path) + "/"
        above = [m for m in self.mounts if inside.startswith(m.path.rstrip("/") + "/")]
        return max(above, key=lambda mount: len(mount.path), default=None)

    def host_path(self, path: str) -> str | None:
        mount = self.mount_of(path)
        if mount is None or mount.host_path is None:
            return None
        rest = posixpath.relpath(self.absolute(path), mount.path)
        return posixpath.normpath(posixpath.join(mount.host_path, rest))


@dataclass(frozen=True, kw_only=True)
class StaticPod:
    name: str
    namespace: str
    host_network: bool
    containers: list[Container]
    # The whole object. The kubelet replaces a pod when this changes.
    content: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class Edit:
    """A change to one container. Flags are named without dashes. None removes."""

    flags: dict[str, str | None] = field(default_factory=dict)
    # A whole argument, as the program gets it, and those that take its place.
    arguments: dict[str, list[str]] = field(default_factory=dict)
    # A variable that is removed stays in effect wherever `$(NAME)` used it.
    env: dict[str, str | None] = field(default_factory=dict)
    # Paths in the container, each with the host's folder to mount there.
    mounts: dict[str, str] = field(default_factory=dict)
    # The host's files to mount, read-only, at their own paths.
    files: tuple[str, ...] = ()
    # By a flag and one item of its list, what takes the item's place. Empty removes it.
    items: dict[tuple[str, str], str] = field(default_factory=dict)
    # By a probe's kind and a key of its httpGet, the new value.
    probes: dict[tuple[str, str], str | int] = field(default_factory=dict)
    # Flags that are set in the program's own configuration file, and not in the manifest.
    keys: dict[str, str | None] = field(default_factory=dict)

    def __or__(self, later: "Edit") -> "Edit":
        return Edit(
            flags=self.flags | later.flags,
            arguments=self.arguments | later.arguments,
            env=self.env | later.env,
            mounts=self.mounts | later.mounts,
            files=tuple(dict.fromkeys([*self.files, *later.files])),
            items=self.items | later.items,
            probes=self.probes | later.probes,
            keys=self.keys | later.keys,
        )

    def __bool__(self) -> bool:
        return self != Edit()
