"""The firewall area's variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from kuberemedy.areas.firewall.model import fields
from kuberemedy.core import variables
from kuberemedy.core.errors import InputError

Plugin = Literal["calico", "flannel", "cilium", "none"]
Mode = Literal["bgp", "ipip", "vxlan", "geneve", "wireguard", "direct"]
Role = Literal["control-plane", "etcd", "worker"]

NODE_VARIABLES = ("kuberemedy_node_address", "ip", "ip6", "ansible_host")
KUBESPRAY_POD_CIDR = "kube_pods_subnet"


class ExtraFlow(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    name: str
    protocol: str | int = "tcp"
    ports: str | int | list[str | int] = ""
    # Groups, hosts and networks. The default is every node.
    sources: str | list[str] = msgspec.field(name="from", default_factory=list)
    destinations: str | list[str] = msgspec.field(name="to", default_factory=list)


@dataclass(frozen=True)
class Settings:
    cni: Plugin | None = None
    cni_modes: list[Mode] = field(default_factory=list)
    pod_cidr: list[str] = field(default_factory=list)
    node_cidrs: list[str] = field(default_factory=list)
    control_plane_cidrs: list[str] = field(default_factory=list)
    node_roles: list[Role] = field(default_factory=list)
    load_balancer_cidrs: list[str] = field(default_factory=list)
    api_port: int | None = None
    extra_flows: list[ExtraFlow] = field(default_factory=list)
    skip_flows: list[str] = field(default_factory=list)
    open_nodeports_to: list[str] = field(default_factory=list)
    open_kubelet_to_pods: bool = False
    narrow_moved_rules: bool = True
    firewalld_accept_pod_network: bool = False

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "Settings":
        fallback = {"kuberemedy_pod_cidr": given.get(KUBESPRAY_POD_CIDR)}
        settings = variables.read(cls, {**fallback, **given})
        cidrs = ("pod_cidr", "node_cidrs", "control_plane_cidrs", "load_balancer_cidrs")
        for name in (*cidrs, "open_nodeports_to"):
            try:
                fields.networks(getattr(settings, name), 4)
            except ValueError as error:
                raise InputError(f"{variables.PREFIX}{name}: {error}.") from None
        if settings.api_port is not None and not 0 < settings.api_port <= fields.DPORT.top:
            raise InputError(f"kuberemedy_api_port: {settings.api_port} is not a port.")
        return settings
