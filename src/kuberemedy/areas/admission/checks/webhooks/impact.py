"""The requests that a cluster needs, and which of them a webhook receives."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from kuberemedy.areas.admission.checks.webhooks.backends import Backend
from kuberemedy.areas.admission.model import kinds as own
from kuberemedy.areas.admission.model import placement
from kuberemedy.areas.admission.model.matching import Request, User, Webhook
from kuberemedy.areas.admission.model.matching.requests import Operation
from kuberemedy.areas.admission.model.terminating import terminating
from kuberemedy.kube import kinds, pod_roles, workloads
from kuberemedy.kube.objects import Object, Objects, mappings, text, texts
from kuberemedy.kube.workloads import Workload

NAMESPACED = (
    *kinds.WORKLOADS,
    kinds.POD,
    kinds.SERVICE,
    kinds.CONFIG_MAP,
    kinds.SECRET,
    kinds.SERVICE_ACCOUNT,
    kinds.INGRESS,
    kinds.NETWORK_POLICY,
    own.VOLUME_CLAIM,
    own.REPLICA_SET,
    own.JOB,
    own.CRON_JOB,
)
_CONTROLLERS = {"DaemonSet": "daemon-set", "StatefulSet": "statefulset"}
_KUBELET = User("system:node:any", ("system:nodes", "system:authenticated"))


@dataclass(frozen=True)
class Impact:
    """A request that the cluster needs, and that a webhook may block."""

    topic: Literal["own", "peer", "system", "leases", "control"]
    what: str
    request: Request
    is_certain: bool = True
    # For pods: how many of them are not ready.
    missing: placement.Missing = "some"


def vital(objects: Objects) -> list[Impact]:
    """The requests that matter whichever webhook receives them."""
    found = []
    for role, each in pod_roles.of(objects):
        what, missing = f"the pods of {role} ({each.object})", placement.missing(each)
        found += [Impact("system", what, r, missing=missing) for r in pod_start(each)]
    if not found and not objects.server:
        request = Request.of("CREATE", kinds.POD, "kube-system", labels={"k8s-app": "kube-dns"})
        what = "the pods of kube-system (usually DNS and the network plugin)"
        found.append(Impact("system", what, request))
    leader = User("system:kube-controller-manager")
    for what, namespace, name, user in (
        ("the Leases for leader election", "kube-system", "kube-controller-manager", leader),
        ("the Leases that are the nodes' heartbeats", "kube-node-lease", None, _KUBELET),
    ):
        request = Request.of("UPDATE", own.LEASE, namespace, name, labels={}, user=user)
        found.append(Impact("leases", what, request))
    for what, kind in (
        ("authorization checks (subjectaccessreviews)", own.ACCESS_REVIEW),
        ("authentication checks (tokenreviews)", own.TOKEN_REVIEW),
        ("the registration of nodes", kinds.NODE),
    ):
        found.append(Impact("control", what, Request.of("CREATE", kind, labels={}, user=_KUBELET)))
    for part in ("", "status"):
        request = Request.of("UPDATE", kinds.NODE, labels={}, subresource=part, user=_KUBELET)
        found.append(Impact("control", "the updates that keep nodes Ready", request))
    return found


def own_pods(backend: Backend) -> list[Impact]:
    return [
        Impact("own", f"its own pods ({each.object})", request, missing="all")
        for each in backend.workloads
        for request in pod_start(each)
    ]


def received(webhook: Webhook, impacts: list[Impact], objects: Objects) -> list[Impact]:
    """Those that the webhook may receive: each once, and by a certain request if there is one."""
    found: dict[str, Impact] = {}
    for each in impacts:
        holds, known = webhook.receives(each.request, objects).holds, found.get(each.what)
        if holds is not False and (not known or (holds and not known.is_certain)):
            found[each.what] = replace(each, is_certain=bool(holds))
    return list(found.values())


def stuck_namespaces(webhook: Webhook, objects: Objects) -> Iterator[Object]:
    """The terminating namespaces that cannot be emptied while the webhook is down."""
    for namespace in terminating(objects):
        user = User.service_account("kube-system", "namespace-controller")
        items = [(kind, item) for kind in NAMESPACED for item in objects.of(kind, namespace.name)]
        requests = [Request.about("DELETE", kind, item, user) for kind, item in items]
        # Removing a finalizer is an update.
        requests += [
            Request.about("UPDATE", kind, item)
            for kind, item in items
            if texts(item.body, "metadata", "finalizers")
        ]
        if workloads.every(objects, namespace.name) and not objects.server:
            requests.append(Request.of("DELETE", kinds.POD, namespace.name, labels={}, user=user))
        status = " ".join(text(c, "message") for c in mappings(namespace.status, "conditions"))
        is_blamed = f'"{webhook.name}"' in status
        if is_blamed or any(webhook.receives(r, objects).holds for r in requests):
            yield namespace


def pod_start(workload: Workload) -> list[Request]:
    """The requests that start a pod: it is created, bound to a node, and reported ready."""
    creator = f"{_CONTROLLERS.get(workload.object.kind, 'replicaset')}-controller"
    stages: list[tuple[Operation, str, User]] = [
        ("CREATE", "", User.service_account("kube-system", creator)),
        ("CREATE", "binding", User("system:kube-scheduler")),
        ("UPDATE", "status", _KUBELET),
    ]
    namespace, labels = workload.object.namespace, workload.labels
    return [
        Request.of(verb, kinds.POD, namespace, labels=labels, subresource=part, user=user)
        for verb, part, user in stages
    ]
