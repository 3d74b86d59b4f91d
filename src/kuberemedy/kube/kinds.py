"""The kinds of API object that several areas read."""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

from kuberemedy.core.kinds import Kind


def under(prefix: str, paths: str | Iterable[str]) -> tuple[str, ...]:
    listed = paths.split() if isinstance(paths, str) else paths
    return tuple(f"{prefix}.{path}" for path in listed)


def _in_containers(paths: str) -> tuple[str, ...]:
    return (*under("containers", paths), *under("initContainers", paths))


# Of a pod's spec: the other objects that it refers to.
REFERENCES = (
    "serviceAccountName",
    "serviceAccount",
    "imagePullSecrets",
    *under("volumes", "name configMap secret persistentVolumeClaim"),
    *under("volumes.projected.sources", "configMap secret"),
    *_in_containers("name envFrom env.name env.valueFrom"),
)
OF_A_POD = (
    *REFERENCES,
    *("affinity", "hostNetwork", "nodeName", "nodeSelector", "priorityClassName", "tolerations"),
    *("automountServiceAccountToken", "schedulingGates", "topologySpreadConstraints"),
    *_in_containers("image command args env.value ports resources restartPolicy"),
    *_in_containers("volumeMounts.name volumeMounts.mountPath"),
)


def of_a_template(paths: Iterable[str], at: str = "spec.template") -> tuple[str, ...]:
    return (*under(f"{at}.metadata", "labels annotations"), *under(f"{at}.spec", paths))


_OF_A_WORKLOAD = (
    *under("spec", "replicas selector strategy updateStrategy paused"),
    *of_a_template(OF_A_POD),
    "status",
)
_WHOLE = ("spec", "status")

CONFIG_MAP = Kind("ConfigMap", "configmaps", fields=("data",))
NAMESPACE = Kind("Namespace", "namespaces", namespaced=False, fields=_WHOLE)
NODE = Kind(
    "Node",
    "nodes",
    namespaced=False,
    fields=("spec", *under("status", "addresses conditions")),
)
_OF_A_CONTAINER = (
    *("name", "ready", "restartCount", "state.waiting", "state.running"),
    *under("state.terminated", "exitCode reason message"),
    *under("lastState.terminated", "exitCode reason message startedAt finishedAt"),
)
POD_STATUS = (
    *under("status", "conditions hostIP phase podIP reason message"),
    *under("status.containerStatuses", _OF_A_CONTAINER),
    *under("status.initContainerStatuses", _OF_A_CONTAINER),
)
POD = Kind("Pod", "pods", fields=(*under("spec", OF_A_POD), *POD_STATUS))
EVENT = Kind(
    "Event",
    "events",
    fields=(*under("involvedObject", "kind name uid"), "reason", "message", "lastTimestamp"),
    is_optional=True,
)
SECRET = Kind("Secret", "secrets", fields=("data", "stringData", "type"))
SERVICE = Kind("Service", "services", fields=_WHOLE)
SERVICE_ACCOUNT = Kind("ServiceAccount", "serviceaccounts", fields=("imagePullSecrets",))
# Only read from files. A live cluster has EndpointSlices for all of them.
ENDPOINTS = Kind("Endpoints", "endpoints", fields=("subsets",))
ENDPOINT_SLICE = Kind(
    "EndpointSlice",
    "endpointslices",
    "discovery.k8s.io",
    fields=("addressType", "endpoints", "ports"),
)
DAEMON_SET = Kind("DaemonSet", "daemonsets", "apps", fields=_OF_A_WORKLOAD)
DEPLOYMENT = Kind("Deployment", "deployments", "apps", fields=_OF_A_WORKLOAD)
STATEFUL_SET = Kind("StatefulSet", "statefulsets", "apps", fields=_OF_A_WORKLOAD)
INGRESS = Kind("Ingress", "ingresses", "networking.k8s.io", fields=("spec",))
INGRESS_CLASS = Kind("IngressClass", "ingressclasses", "networking.k8s.io", False, ("spec",))
NETWORK_POLICY = Kind("NetworkPolicy", "networkpolicies", "networking.k8s.io", fields=("spec",))
DEFINITION = Kind(
    "CustomResourceDefinition",
    "customresourcedefinitions",
    "apiextensions.k8s.io",
    namespaced=False,
    fields=(
        *under("spec", "group names scope version versions.name versions.served"),
        *under("spec.conversion", "strategy webhook.clientConfig.service"),
        "status.storedVersions",
    ),
    is_optional=True,
)

# The network plugins' own policies. Only their existence matters.
PLUGIN_POLICIES = tuple(
    Kind(kind, f"{kind.lower()[:-1]}ies", group, namespaced, fields=("kind",), is_optional=optional)
    for kind, group, namespaced, optional in (
        ("CiliumNetworkPolicy", "cilium.io", True, False),
        ("CiliumClusterwideNetworkPolicy", "cilium.io", False, False),
        ("NetworkPolicy", "crd.projectcalico.org", True, False),
        ("GlobalNetworkPolicy", "crd.projectcalico.org", False, False),
        ("NetworkPolicy", "crd.antrea.io", True, True),
        ("ClusterNetworkPolicy", "crd.antrea.io", False, True),
        ("AdminNetworkPolicy", "policy.networking.k8s.io", False, False),
        ("BaselineAdminNetworkPolicy", "policy.networking.k8s.io", False, True),
        ("ClusterNetworkPolicy", "policy.networking.k8s.io", False, True),
    )
)

WORKLOADS = (DEPLOYMENT, DAEMON_SET, STATEFUL_SET)
# The fields of a Kind that list what is kept.
_LISTS = [each.name for each in fields(Kind) if each.default == ()]


def merged(wanted: Iterable[Kind]) -> list[Kind]:
    """Each kind once, with all that any area wants of it."""
    found: dict[str, Kind] = {}
    for kind in wanted:
        other = found.get(kind.resource, kind)
        both: dict[str, Any] = {
            name: tuple(sorted({*getattr(kind, name), *getattr(other, name)})) for name in _LISTS
        }
        if not (kind.fields and other.fields):
            both["fields"] = ()
        found[kind.resource] = replace(
            kind,
            **both,
            is_optional=kind.is_optional and other.is_optional,
            namespace=kind.namespace if kind.namespace == other.namespace else "",
        )
    return list(found.values())
