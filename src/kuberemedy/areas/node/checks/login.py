"""A kubelet that runs, but calls the wrong address, or under the wrong name."""

from collections.abc import Collection, Iterator

from kuberemedy.areas.node.model.machine import Fault, Machine, editing
from kuberemedy.kube.health_facts import ApiServer


def check(node: Machine, used: ApiServer | None, working: Collection[str]) -> Iterator[Fault]:
    """`working` has the addresses at which other kubelets reach the API server."""
    if used and used.refusal:
        yield from _name(node, used)
    elif used and used.problem and not used.status and used.address not in working:
        yield from _port(node, used, working)


def _name(node: Machine, used: ApiServer) -> Iterator[Fault]:
    kubelet, right = node.kubelet, used.user.removeprefix("system:node:")
    is_flagged = "hostnameOverride" in kubelet.settings
    edits = kubelet.set("hostnameOverride", right) if is_flagged else []
    risk = f"The node will be {right} again, and someone may have renamed it on purpose"
    yield Fault(
        "node.name-mismatch",
        kubelet.name,
        f"The kubelet calls its Node {kubelet.name}, but its certificate is for {right}, so the API"
        " server refuses it.",
        [*kubelet.source("hostnameOverride"), used.refusal],
        f"Give the kubelet --hostname-override={right}"
        f"{'' if is_flagged else ', or the node its old host name'}, and restart it. To rename a"
        " node, reset it and join it again.",
        editing(f"set --hostname-override to {right}", edits, risk=risk),
        stops_kubelet=True,
    )


def _host(address: str) -> str:
    return address.partition("//")[2].rpartition(":")[0]


def _port(node: Machine, used: ApiServer, working: Collection[str]) -> Iterator[Fault]:
    """Another host may be a load balancer that is down, so only another port or scheme counts."""
    right = [each for each in working if _host(each) == _host(used.address)]
    places = [each for each in node.kubelet.servers if each.text == used.address]
    if len(right) == len(places) == 1:
        risk = f"{used.address} may be a load balancer that is down"
        yield Fault(
            "node.server-address",
            used.address,
            f"{used.kubeconfig} names the API server {used.address}, which does not answer, while"
            f" other kubelets use {right[0]}.",
            [str(places[0])],
            f"Set its server to {right[0]}, and restart the kubelet.",
            editing(f"set the server to {right[0]}", places[0].becomes(right[0]), risk=risk),
        )
