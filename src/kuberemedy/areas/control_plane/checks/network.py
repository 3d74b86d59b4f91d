"""Probes, ports and addresses."""

from collections.abc import Iterator

from ansible_collections.kuberemedy.k8s.plugins.module_utils.host.components import PORTS

from kuberemedy.areas.control_plane.model.component import API_SERVER, Component
from kuberemedy.areas.control_plane.model.facts import Facts
from kuberemedy.core.wording import listed
from kuberemedy.kube.go.urls import WILDCARDS
from kuberemedy.kube.spelling import closest
from kuberemedy.kube.staticpod.pod import Edit, Probe
from kuberemedy.kube.staticpod.problems import Problem

_PATHS = ("/livez", "/readyz", "/healthz")
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def probes(own: Component) -> Iterator[Problem]:
    assert own.container is not None
    # Older versions serve probes on a plain port of their own.
    if not own.port.isdecimal() or own.port == "0" or own.flags.get("port", "0") != "0":
        return
    tried = [each for each in own.container.probes if each.how == "http"]
    tried = [
        p
        for p in tried
        if not (p.scheme == "http" and p.port in (8080, 10251, 10252) and own.is_settled)
    ]
    if tried and all(each.port == PORTS[own.name] != int(own.port) for each in tried):
        yield Problem(
            "control-plane.probe-misses",
            own.subject("--secure-port"),
            f"{own.name} listens on port {own.port} from --secure-port, but is probed on"
            f" {tried[0].port}, so the kubelet keeps restarting it.",
            [own.file],
            f"Set --secure-port={tried[0].port} again, or move the probes and every client too.",
            Edit(flags={"secure-port": str(tried[0].port)}),
            risk=f"Someone may have moved {own.name} to port {own.port} on purpose",
        )
        return
    for probe in tried:
        if wrong := _wrong_in(own, probe):
            effect = (
                "it never becomes Ready"
                if probe.kind == "readiness"
                else "the kubelet keeps restarting it"
            )
            yield Problem(
                "control-plane.probe-misses",
                own.subject(f"{probe.kind}Probe"),
                f"The {probe.kind}Probe of {own.name} has the wrong {listed(wrong)}, so {effect}.",
                [f"{own.file}: {probe.scheme}://{probe.host or ''}:{probe.port}{probe.path}"],
                f"Set its {listed(f'{key} to {value}' for key, value in wrong.items())}.",
                Edit(probes={(probe.kind, key): value for key, value in wrong.items()}),
            )
    if own.name == API_SERVER and tried and own.flags.get("anonymous-auth") == "false":
        yield Problem(
            "control-plane.probe-misses",
            own.subject("--anonymous-auth"),
            "The kubelet's probes have no login, and --anonymous-auth=false refuses them, so the"
            " kubelet keeps restarting kube-apiserver.",
            [own.file],
            "Use --authentication-config to allow anonymous requests to /livez and /readyz alone.",
        )


def _wrong_in(own: Component, probe: Probe) -> dict[str, str | int]:
    wrong: dict[str, str | int] = {}
    if probe.port != int(own.port):
        wrong["port"] = int(own.port)
    if probe.scheme != "https":
        wrong["scheme"] = "HTTPS"
    path = "/" + probe.path.lstrip("/").partition("?")[0].partition("/")[0]
    if path not in (*_PATHS, "/version"):
        usual = "/readyz" if probe.kind == "readiness" and own.name == API_SERVER else "/healthz"
        wrong["path"] = closest(path, _PATHS) or usual
    bound, advertised = own.flags.get("bind-address", "0.0.0.0"), own.flags.get("advertise-address")
    lost = own.node.lost_addresses
    if bound not in WILDCARDS and bound not in lost:
        is_reached = probe.host == bound or (probe.host == "localhost" and bound in _LOOPBACK)
        if not is_reached and (probe.host or bound in _LOOPBACK):
            wrong["host"] = bound
    elif probe.host in lost and probe.host not in (bound, advertised):
        wrong["host"] = advertised if advertised and advertised not in lost else "127.0.0.1"
    return wrong


def port(own: Component) -> Iterator[Problem]:
    holder = own.facts.listeners.get(own.port)
    if holder and holder.pid and holder.name != own.name[:15]:
        yield own.problem(
            "control-plane.port-taken",
            f"tcp/{own.port}",
            f"cannot listen on port {own.port}, which {holder.name} holds",
            [f"process {holder.pid} is {holder.name}"],
            f"Stop {holder.name}, or give it another port. Then restart the kubelet.",
        )


def addresses(node: Facts, components: list[Component]) -> Iterator[Problem]:
    """An address that only a probe has is that probe's fault."""
    used = {
        own.flags.get(name) for own in components for name in ("advertise-address", "bind-address")
    }
    for address, files in node.lost_addresses.items():
        if address in used:
            yield Problem(
                "control-plane.address-lost",
                address,
                f"The control plane is set up for the address {address}, which the node does not"
                " have, so clients and probes cannot reach it.",
                [f"it is in {path}" for path in files],
                f"Give the node {address} again, if you can. Otherwise change it in each of these"
                " files, in etcd's member list, and in the other nodes' kubeconfigs. `kuberemedy"
                " fix` then adds the new address to apiserver.crt.",
            )
