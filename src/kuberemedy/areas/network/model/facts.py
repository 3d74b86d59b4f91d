"""What module_utils/network/facts.py reports, and what this area reads of the firewall's facts."""

from dataclasses import dataclass, field

from kuberemedy.core.traffic import ApiEndpoint


@dataclass(frozen=True, kw_only=True)
class Namespace:
    """One address in a network namespace on the node. It need not be a pod's."""

    address: str
    # The device of the node's route to it. Empty if there is none.
    device: str
    mtu: int = 0
    closed_port: int = 0
    has_rules: bool = False
    is_redirected: bool = False
    # From its resolv.conf. It has a domain if it uses the cluster's DNS.
    name_servers: list[str] = field(default_factory=list, compare=False)
    domain: str = ""


@dataclass(frozen=True)
class Listener:
    port: int
    # Empty if it listens on every address.
    address: str = ""


@dataclass(frozen=True)
class Line:
    """A line of a sysctl file. The name may be a pattern."""

    file: str
    line: int
    name: str
    value: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


@dataclass(frozen=True, kw_only=True)
class Resolver:
    # The kubelet's resolvConf, and where it is set. With no file, it cannot be edited.
    path: str
    file: str
    line: int
    digest: str
    kubeconfig: str
    servers: dict[str, list[str]]


@dataclass(frozen=True, kw_only=True)
class Facts:
    pods: list[Namespace] = field(default_factory=list)
    listeners: dict[str, Listener] = field(default_factory=dict)
    closed_port: int = 0
    sysctls: dict[str, int] = field(default_factory=dict)
    sysctl_files: list[Line] = field(default_factory=list)
    # The VXLAN devices that leave checksums to the network card.
    offloading: list[str] = field(default_factory=list)
    has_ethtool: bool = False
    # By device, the line of `tc qdisc` for a root qdisc that can hold packets back.
    qdiscs: dict[str, str] = field(default_factory=dict)
    # The devices that NetworkManager manages.
    managed: list[str] = field(default_factory=list)
    # The addresses that the plugin host-local has given out.
    leases: list[str] = field(default_factory=list)
    # By DNS pod, the last line of its log that says what is wrong.
    dns_logs: dict[str, str] = field(default_factory=dict)
    # The kubelet's clusterDomain and clusterDNS.
    domain: str = ""
    cluster_dns: list[str] = field(default_factory=list)
    # Only where CoreDNS has found a loop.
    resolver: Resolver | None = None


@dataclass(frozen=True)
class Dump:
    family: int
    text: str


@dataclass(frozen=True, kw_only=True)
class Wiring:
    """From the firewall's observer. The first four are the output of `ip -o`."""

    addresses: str = ""
    links: str = ""
    routes4: str = ""
    routes6: str = ""
    processes: dict[str, dict[str, str]] = field(default_factory=dict)
    api_endpoints: list[ApiEndpoint] = field(default_factory=list)
    flannel_networks: list[str] = field(default_factory=list)
    dumps: list[Dump] = field(default_factory=list)
    nftables: list[str] = field(default_factory=list)
