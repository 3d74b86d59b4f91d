"""What keeps the API server from calling a webhook."""

from dataclasses import dataclass
from typing import Literal

from kuberemedy.kube.objects import Json


@dataclass(frozen=True)
class Fault:
    # `down` is certain, `unseen` could not be checked, and the others are warnings.
    state: Literal["down", "doubt", "expiring", "fragile", "unseen"]
    what: str
    remedy: str = ""
    # It would pass if the webhook's pods could start.
    wants_pods: bool = False
    # Nothing is left of what served it.
    is_orphan: bool = False
    # What mends it, where that can be known.
    ca_bundle: str = ""
    network_policy: Json | None = None
