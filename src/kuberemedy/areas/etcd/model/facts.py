"""What module_utils/etcd/facts.py reports. An old snapshot may lack any of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kuberemedy.kube import etcd_members
from kuberemedy.kube.etcd_members import Recovery, Store
from kuberemedy.kube.staticpod.facts import PathFacts, PodFacts


@dataclass(frozen=True)
class Listed(etcd_members.Entry):
    name: str = ""

    @property
    def has_started(self) -> bool:
        """A member publishes its name and its client URLs when it first starts."""
        return bool(self.name if self.client_urls is None else self.client_urls)

    def __str__(self) -> str:
        return self.name or ",".join(self.peer_urls)


def describe(entries: Sequence[Listed]) -> str:
    def one(entry: Listed) -> str:
        text = f"{entry.name}={','.join(entry.peer_urls)}"
        text += " (learner)" if entry.learner else ""
        return text if entry.has_started else f"{text} (never started)"

    return f"the cluster lists {', '.join(map(one, entries)) or 'no member'}"


@dataclass(frozen=True)
class View(etcd_members.View):
    members: Sequence[Listed] = field(default_factory=list)
    # By id, why a member's peer port does not answer this one.
    silent: dict[str, str] = field(default_factory=dict)
    # Those of them whose client port does answer.
    running: list[str] = field(default_factory=list)
    # The members whose revision shows that they hold other data.
    differing: list[str] = field(default_factory=list)
    version: str = ""
    leader: str = ""
    revision: int | None = None
    # The last entry of its log that it knows to be committed.
    committed: int = 0
    alarms: list[str] = field(default_factory=list)
    # In bytes: its database, the part of that in use, and its quota. 0 is unknown, or no quota.
    size: int = 0
    in_use: int = 0
    quota: int = 0
    keys: int | None = None
    # Keys that an API server does not make by itself: workloads, and all that is not Kubernetes'.
    work: int | None = None
    # The etcd section of the ConfigMap kubeadm-config.
    kubeadm: str = ""
    # An API server has written to it, and it does not have that ConfigMap.
    lacks_kubeadm: bool = False
    problem: str = ""
    # The problem is that its own client port refuses connections, or never answers.
    is_silent: bool = False

    @property
    def is_available(self) -> bool:
        """A full store fails the health check, but its member still votes."""
        return bool(self.healthy or (self.leader and set(self.alarms) == {"NOSPACE"}))


@dataclass(frozen=True)
class Process:
    arguments: list[str]
    env: dict[str, str] = field(default_factory=dict)
    pod_uid: str = ""
    # The service that runs it.
    unit: str = ""
    store: Store | None = None
    view: View = field(default_factory=View)

    @property
    def is_in_static_pod(self) -> bool:
        """The API server's UIDs have dashes."""
        return bool(self.pod_uid) and "-" not in self.pod_uid


@dataclass(frozen=True)
class DataPathFacts(PathFacts):
    has_database: bool = False
    # For a folder, the free bytes on its disk.
    free: int | None = None
    # For a certificate, whether its key is beside it.
    has_key: bool = False


@dataclass(frozen=True)
class Wal:
    # By the node's clock.
    begun: float = 0
    written: float = 0
    # If no etcd runs on the node, an entry that is known to be committed.
    committed: int = 0


@dataclass(frozen=True)
class Service:
    unit: str
    # The unit's file and then its drop-ins. `texts` has those and its environment files, by path.
    unit_files: list[str]
    texts: dict[str, str]
    # The environment files without which systemd does not start it.
    missing: list[str] = field(default_factory=list)
    lacks_program: bool = False
    user: str = ""
    hostname: str = ""
    working_dir: str = "/"
    # Empty unless it starts etcd's own program.
    version: str = ""
    is_started: bool = False
    is_disabled: bool = False
    log: str = ""


@dataclass(frozen=True)
class K3s:
    """The etcd inside k3s: its process if it runs, and otherwise its data and its log."""

    process: Process | None = None
    peer_urls: str = ""
    store: Store | None = None
    log: str = ""


@dataclass(frozen=True)
class ApiServer:
    manifests: list[str] = field(default_factory=list)
    # For each of its processes that is in no pod, the service that runs it, if any does.
    units: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Facts(PodFacts):
    problem: str = ""
    # By the path of the WAL's folder on the host.
    stores: dict[str, Store] = field(default_factory=dict)
    processes: list[Process] = field(default_factory=list)
    configs: dict[str, str] = field(default_factory=dict)
    paths: Mapping[str, DataPathFacts] = field(default_factory=dict)
    kubeadm: dict[str, str] = field(default_factory=dict)
    wals: dict[str, Wal] = field(default_factory=dict)
    # The mount points in /etc/fstab on which nothing is mounted.
    unmounted: list[str] = field(default_factory=list)
    services: list[Service] = field(default_factory=list)
    k3s: K3s | None = None
    api_server: ApiServer = field(default_factory=ApiServer)
    recoveries: list[Recovery] = field(default_factory=list)
    # For each address in its settings, the one that the node would send from.
    sources: dict[str, str] = field(default_factory=dict)
    # The node is part of a cluster, whether that works or not.
    is_joined: bool = False
    # By path, the `apiVersion` and `kind` of each other static pod that has a wrong one.
    mistyped: dict[str, dict[str, str]] = field(default_factory=dict)


@dataclass(frozen=True)
class StatedEtcd:
    has_wal: bool | None = None
    # As the cluster's other members report it.
    members: list[Listed] | None = None


@dataclass(frozen=True)
class Stated:
    """What --node-facts says of pasted manifests. None is unknown."""

    addresses: list[str] | None = None
    etcd: StatedEtcd = field(default_factory=StatedEtcd)
