"""What module_utils/node/facts.py reports."""

from dataclasses import dataclass, field

from kuberemedy.kube import refusals
from kuberemedy.kube.refusals import Vocabulary


@dataclass(frozen=True)
class Place:
    """A text, and the line of a file that holds it. `line` is 0 if that was not found."""

    text: str = ""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.text}" if self.line else self.text

    def becomes(self, new: str) -> list["Edit"]:
        """An empty text removes it."""
        return [Edit(self.file, self.line, self.text, new)] if self.line and self.text else []


@dataclass(frozen=True)
class Edit:
    file: str
    # 0 adds a line at the end.
    line: int
    old: str
    new: str


@dataclass(frozen=True, kw_only=True)
class Refusal(refusals.Refusal):
    places: list[Place] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Kubelet:
    name: str
    version: str
    config: str
    is_json: bool
    # Empty for a kubelet that runs without an API server.
    kubeconfig: str
    # When its process started. 0 if there is none.
    started: float
    # By the configuration's name for it, each setting that is given there or by a flag.
    settings: dict[str, Place]
    refusals: list[Refusal]
    # The fields of its configuration that it does not know.
    ignored: list[Place] = field(default_factory=list)
    known: Vocabulary = field(default_factory=Vocabulary)
    flags: list[str] = field(default_factory=list)
    # Those of them that stand in kubeadm-flags.env.
    flags_of_kubeadm: list[str] = field(default_factory=list)
    # Each as NAME=VALUE. None in an older snapshot.
    gates: list[Place] | None = None
    # The API servers in its kubeconfig.
    servers: list[Place] = field(default_factory=list)

    def setting(self, name: str, default: str = "") -> str:
        return self.settings[name].text if name in self.settings else default

    def set(self, name: str, value: str) -> list[Edit]:
        if name in self.settings:
            return self.settings[name].becomes(value)
        can_add = self.config and not self.is_json
        return [Edit(self.config, 0, "", f"{name}: {value}")] if can_add else []

    def source(self, name: str) -> list[str]:
        return [f"{name} is set in {self.settings[name]}"] if name in self.settings else []


@dataclass(frozen=True, kw_only=True)
class Containerd:
    config: str
    started: float
    # Why it cannot load its configuration. The rest is then unknown.
    problem: str = ""
    version: str = ""
    socket: str = ""
    sandbox_image: str = ""
    uses_systemd: bool = False
    cri_off: list[Place] = field(default_factory=list)
    sandbox_places: list[Place] = field(default_factory=list)
    driver_places: list[Place] = field(default_factory=list)
    # These two are None if it could not be asked. The images are those that could be a sandbox.
    serves_cri: bool | None = None
    images: list[str] | None = None


@dataclass(frozen=True)
class Unit:
    is_missing: bool = False
    is_masked: bool = False
    is_disabled: bool = False
    # It has failed, and systemd is about to start it again.
    is_retrying: bool = False


@dataclass(frozen=True)
class Socket:
    # Without links.
    path: str
    problem: str


@dataclass(frozen=True)
class File:
    digest: str
    changed: float


@dataclass(frozen=True)
class Cni:
    folder: str = ""
    file: str = ""
    problem: str = ""
    # The programs that the file names, and that are not installed.
    missing: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Disk:
    folders: list[str]
    size: int
    free: int
    inodes: int
    free_inodes: int


@dataclass(frozen=True, kw_only=True)
class Facts:
    disks: list[Disk]
    read_only: list[str] = field(default_factory=list)
    # Why nothing else is known.
    unread: str = ""
    kubelet: Kubelet | None = None
    containerd: Containerd | None = None
    # The kubelet's, and that of each runtime that is installed.
    units: dict[str, Unit] = field(default_factory=dict)
    sockets: dict[str, Socket] = field(default_factory=dict)
    # The name servers in each file that exists.
    resolvers: dict[str, list[str]] = field(default_factory=dict)
    # The names of the manifests in the kubelet's folder, and in the usual one.
    manifests: dict[str, list[str]] = field(default_factory=dict)
    files: dict[str, File] = field(default_factory=dict)
    # Whether each of its certificates, keys and kubeconfigs is there.
    exists: dict[str, bool] = field(default_factory=dict)
    swap: list[str] = field(default_factory=list)
    swap_places: list[Place] = field(default_factory=list)
    has_cgroup_v2: bool = True
    has_systemd: bool = False
    has_ctr: bool = False
    # The kubelet on the PATH.
    installed: str = ""
    cni: Cni = field(default_factory=Cni)
    addresses: list[str] = field(default_factory=list)
    # The version in the manifest of the node's own API server.
    api_server: str = ""
    # A line of a log, if the sandbox image could not be pulled.
    pull_failure: str = ""
