"""What an area asks the engine to try, after the nodes and the API server have been read."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class ApiProbe:
    """It is sent from where the API server was read, and changes nothing.

    A write is always sent as a dry run, and PUT sends the stored object back. GET gives the end of
    a pod's log, or the finalizers in a list. CONNECT tries the port that its body names.
    """

    method: Literal["POST", "PUT", "DELETE", "GET", "CONNECT"]
    path: str
    body: dict[str, Any] | None = None

    @property
    def key(self) -> str:
        return _key(f"{self.method} {self.path}", self.body)


@dataclass(frozen=True)
class NodeProbe:
    """A call of `function(**parameters)` on one node. It must leave the node as it was.

    The dictionary that it returns is in `Node.probes[key]`, unless the node could not be read.
    """

    host: str
    # Under module_utils/, such as `network.probes.connect`.
    function: str
    parameters: dict[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return _key(self.function, self.parameters)


Probe = ApiProbe | NodeProbe


def _key(name: str, content: dict[str, Any] | None) -> str:
    """A snapshot holds the keys, and must not hold what was sent."""
    if not content:
        return name
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    return f"{name} {digest[:16]}"
