"""What module_utils/control_plane/facts.py and probes.py report."""

from dataclasses import dataclass, field

from kuberemedy.kube.refusals import Refusal, Vocabulary
from kuberemedy.kube.staticpod.facts import PodFacts


@dataclass(frozen=True)
class Process:
    arguments: list[str]
    pod_uid: str
    started: float
    # Empty if it passes its own health check.
    problem: str


@dataclass(frozen=True)
class Listener:
    pid: str = ""
    name: str = ""


@dataclass(frozen=True)
class Copy:
    text: str
    digest: str
    changed: float


@dataclass(frozen=True)
class ComponentFacts(PodFacts):
    processes: list[Process] = field(default_factory=list)
    # These two are only of a component that is down.
    log: list[str] = field(default_factory=list)
    exit_reason: str = ""
    # Where it has no process: why the kubelet starts none, from the kubelet's log.
    kubelet_says: str = ""
    # By path on the host: `file`, `empty`, `folder`, `other` or `absent`.
    files: dict[str, str] = field(default_factory=dict)
    # For each path that is absent, the names in its folder.
    neighbours: dict[str, list[str]] = field(default_factory=dict)
    listeners: dict[str, Listener] = field(default_factory=dict)
    # Where the manifest is missing: its copies elsewhere on the node.
    copies: dict[str, Copy] = field(default_factory=dict)


@dataclass(frozen=True)
class Facts:
    problem: str = ""
    folder: str = ""
    components: dict[str, ComponentFacts] = field(default_factory=dict)
    # Whether each URL of --etcd-servers accepts a connection.
    etcd: dict[str, bool] = field(default_factory=dict)
    # By path on the host, a short digest of each key in the file.
    fingerprints: dict[str, list[str]] = field(default_factory=dict)
    # Each with the files that hold it.
    lost_addresses: dict[str, list[str]] = field(default_factory=dict)
    # Parts of kubeadm's configuration, by file. The ConfigMap's name is empty.
    kubeadm: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Answer:
    """What a component's own program said of some arguments, or what kubeadm said."""

    # Why it could not be asked.
    error: str = ""
    # From kubeadm: the manifest that it would write.
    text: str = ""
    # From kubeadm: the files of the node that it has made, or that this manifest names.
    files: list[str] = field(default_factory=list)
    # If its image is not on the node: the program's images that are.
    other_images: list[str] | None = None
    known: Vocabulary = field(default_factory=Vocabulary)
    refusals: list[Refusal] = field(default_factory=list)
