"""The code that runs both here and on a control-plane node."""

from ansible_collections.kuberemedy.k8s.plugins.module_utils.ingress import port_probe
from ansible_collections.kuberemedy.k8s.plugins.module_utils.kube import (
    api_dry_runs,
    api_lookups,
    api_reading,
    api_transport,
    cluster_ca,
    redaction,
)

__all__ = [
    "api_dry_runs",
    "api_lookups",
    "api_reading",
    "api_transport",
    "cluster_ca",
    "port_probe",
    "redaction",
]
