"""What the Jinja filters for webhooks and Kyverno compute."""

import json
from typing import Any

from kuberemedy import sources, storage
from kuberemedy.admission import area
from kuberemedy.admission.kyverno import availability, installations
from kuberemedy.errors import InputError
from kuberemedy.findings import by_urgency
from kuberemedy.kube import view
from kuberemedy.snapshot import Document, Snapshot


def findings(value: object, as_cluster: bool = False) -> Any:
    return storage.plain(by_urgency(area.examine(_snapshot(value, as_cluster)).findings))


def high_availability(value: object) -> dict[str, Any]:
    found = installations.of(view.of(_snapshot(value, False)).objects)
    if len(found) != 1:
        raise InputError(f"The input must hold one Kyverno installation, and has {len(found)}.")
    return {"helm_values": availability.values(found[0]), "quotas": availability.quotas(found[0])}


def _snapshot(value: object, as_cluster: bool) -> Snapshot:
    parts = value if isinstance(value, list) else [value]
    content = "\n---\n".join(p if isinstance(p, str) else json.dumps(p, indent=1) for p in parts)
    if not area.AREA.recognises(content):
        raise InputError("The input holds no Kubernetes object.")
    return Snapshot(
        taken=sources.now(),
        documents=[Document("The input", content)],
        variables={"kuberemedy_as_cluster": as_cluster},
    )
