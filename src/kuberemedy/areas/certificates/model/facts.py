"""What module_utils/certificates/facts.py reports. Certificates are PEM text."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Stored:
    pem: str = ""
    # Whether its private key `matches`, `differs` or is `missing`. Empty if that is unknown.
    key: str = ""
    changed: float = 0


@dataclass(frozen=True, kw_only=True)
class Kubeconfig(Stored):
    # Why it was not read. The rest is then empty.
    problem: str = ""
    server: str = ""
    server_name: str = ""
    ca: str = ""
    # What its server presents in a handshake.
    served: str = ""
    # False for a login with a token or a plugin.
    has_certificate: bool = False
    # Where its certificate is. Empty if it is embedded.
    file: str = ""


@dataclass(frozen=True, kw_only=True)
class Facts:
    files: dict[str, Stored]
    kubeconfigs: dict[str, Kubeconfig]
    # What the node's own API server presents: to clients, and to itself.
    served: str = ""
    loopback: str = ""
    # The kubelet's answer to a request with the API server's client certificate.
    kubelet_status: int = 0
    # The API server's URL, and the range of its Services. Empty if it has no manifest here.
    api_server: str = ""
    service_range: str = ""
    addresses: list[str] = field(default_factory=list)
    # By program, when its process started. 0 if there is none.
    started: dict[str, float] = field(default_factory=dict)
    # By program, a recent line of its log that shows a refused login.
    refusals: dict[str, str] = field(default_factory=dict)
    # The certificates that static pods' flags name.
    named_files: list[str] = field(default_factory=list)
    node_name: str = ""
    rotates: bool = False
    has_openssl: bool = False
