"""What areas tell each other about packets: one sends them, and another knows the rules."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from kuberemedy.core.findings import Finding

# Other containers and virtual machines are attached to these devices, but no pods.
OTHER_ENGINE = re.compile(r"docker|br-[\da-f]{12}|(cni-)?podman|nerdctl|virbr|lx[cd]br")


@dataclass(frozen=True)
class ApiEndpoint:
    """The server of a kubeconfig. It has no addresses if the node could not resolve its name."""

    host: str
    port: int
    addresses: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Connection:
    """One that was tried. Each address is a node's own, or that of a pod on the node."""

    # What it is for. The figure of a report has one grid for each title.
    title: str
    sender: str
    # Empty if the destination is on no node of the inventory.
    receiver: str
    source: str
    destination: str
    # The IP protocol's number. One that has no ports has the port 0.
    protocol: int
    port: int
    is_from_pod: bool = False
    has_passed: bool
    # A listener took it. Otherwise an answer may have come from a rule that rejects.
    is_accepted: bool = False


@dataclass(frozen=True)
class Prediction:
    """What the rules of a connection's two ends do to it."""

    passage: Literal["passes", "blocked", "unknown"] = "unknown"
    # The node that blocks it, and the rule.
    host: str = ""
    rule: str = ""
    # The rule drops nothing, but sends the packets elsewhere.
    is_diverted: bool = False


@dataclass(frozen=True)
class Shared:
    connections: Sequence[Connection] = ()
    # For the connections that failed.
    predictions: Mapping[Connection, Prediction] = field(default_factory=dict)
    # Those of the areas that were examined earlier.
    errors: Sequence[Finding] = ()
