"""What a node found when it tried its own programs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kuberemedy.core import storage
from kuberemedy.core.snapshot import Node


@dataclass(frozen=True, kw_only=True)
class Attempt:
    address: str = ""
    # Empty if it worked.
    problem: str = ""
    log: list[str] = field(default_factory=list)
    # What the program gave as the reason, if it has exited.
    exit_reason: str = ""
    # Of a static pod.
    lacks_manifest: bool = False


@dataclass(frozen=True, kw_only=True)
class ApiServer(Attempt):
    is_running: bool = False
    kubeconfig: str = ""
    # The HTTP status of a request with that kubeconfig, if one was answered.
    status: int = 0
    # Why that kubeconfig could not be used.
    untried: str = ""
    # For a kubelet's: who it is to the server, and a line of its log if it asks as another Node.
    user: str = ""
    refusal: str = ""
    # Why the kubelet does not renew its Lease, though its login works.
    lease_problem: str = ""
    # Why that could not be told.
    lease_unread: str = ""


@dataclass(frozen=True, kw_only=True)
class Facts:
    """A part is None if the node does not hold it."""

    hostname: str = ""
    addresses: list[str] = field(default_factory=list)
    # Until then a kubelet is expected to fail.
    is_joined: bool = False
    kubelet: Attempt | None = None
    runtime: Attempt | None = None
    # A request to the API server that the kubelet's kubeconfig names.
    kubelets_server: ApiServer | None = None
    api_server: ApiServer | None = None
    # The scheduler and the controller manager, where they should run and do not.
    stopped: dict[str, Attempt] = field(default_factory=dict)
    # The same two, where they run: a failed request, if that is how their log ends.
    struggling: dict[str, list[str]] = field(default_factory=dict)


def of(nodes: Mapping[str, Node]) -> dict[str, Facts]:
    return {
        host: storage.typed(node.facts["health"], Facts, f"The health facts of {host}")
        for host, node in nodes.items()
        if "health" in node.facts
    }


def servers_in_use(nodes: Mapping[str, Facts]) -> set[str]:
    """The addresses at which kubelets reach the API server."""
    tried = (each.kubelets_server for each in nodes.values())
    return {each.address for each in tried if each and not each.problem}
