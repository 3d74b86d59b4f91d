"""Whether the API server can use the kubelets. It is asked for no line of a pod's log."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from http import HTTPStatus

from kuberemedy.core.area import Examination
from kuberemedy.core.findings import Finding, Outcome
from kuberemedy.core.probes import ApiProbe
from kuberemedy.core.wording import count, listed
from kuberemedy.kube import kinds, pod_causes
from kuberemedy.kube.objects import Object, Objects, is_ready, mapping, mappings, text

KINDS = (replace(kinds.POD, fields=("status.containerStatuses.containerID",)),)
# That many are sent at once, so dead kubelets cost one timeout.
_MOST_NODES = 16
# A pattern in the API server's answer, the cause, and the remedy. The last matches any.
_CAUSES = (
    (
        "no preferred addresses",
        "the Node has no address of a type in --kubelet-preferred-address-types",
        "Put InternalIP first in that flag, in each manifest of kube-apiserver.",
    ),
    (
        r"\(user=.*resource=nodes",
        "the kubelet forbids the API server's user",
        "Bind the ClusterRole system:kubelet-api-admin to that user. If it is system:anonymous,"
        " give the API server --kubelet-client-certificate and --kubelet-client-key.",
    ),
    (
        r"\(HTTP 401\)",
        "the kubelet refuses the API server's login",
        "Check the API server's --kubelet-client-certificate, and the kubelet's clientCAFile.",
    ),
    (
        "tls: internal error",
        "the kubelet has no serving certificate",
        "With serverTLSBootstrap, its request must be approved: see `kubectl get csr`.",
    ),
    (
        "x509: ",
        "it does not trust the kubelet's serving certificate",
        "Give the kubelet a certificate for its address, from --kubelet-certificate-authority.",
    ),
    (
        "dial tcp: lookup ",
        "it cannot resolve the node's name",
        "Put InternalIP first in --kubelet-preferred-address-types, or add the name to DNS.",
    ),
    (
        "dial |timed out|timeout|deadline exceeded|EOF|connection re",
        "it gets no answer",
        "Check that the Node's address is right, and that the API server can reach the kubelet's"
        " port, also through a proxy or a tunnel if it uses one.",
    ),
    (
        "",
        "the request for a pod's log ends in an error",
        "Look for that error in the logs of the node's kubelet and container runtime.",
    ),
)


def probes(objects: Objects) -> dict[Object, ApiProbe]:
    """By Node. A container has an id only if a real kubelet runs it."""
    found = {}
    for pod in objects.of(kinds.POD):
        for each in mappings(pod.status, "containerStatuses"):
            if text(each, "containerID") and "running" in mapping(each, "state"):
                found[text(pod.spec, "nodeName")] = pod, each
    nodes = [node for node in objects.of(kinds.NODE) if node.name in found and is_ready(node)]
    sample = nodes[:: math.ceil(len(nodes) / _MOST_NODES) or 1]
    return {node: pod_causes.log_probe(*found[node.name], lines=0) for node in sample}


def examine(objects: Objects, hosts: Mapping[Object, str | None], result: Examination) -> None:
    asked = {node: objects.answers.get(probe.key) for node, probe in probes(objects).items()}
    judged, reasons = 0, {}
    for node, answer in asked.items():
        if answer is None:
            continue
        # The API server adds this to what a kubelet has answered.
        is_relayed = "( pods/log " in answer.message
        is_refused = is_relayed and answer.status in (401, 403)
        if is_refused or answer.status == 0 or answer.status >= 500:
            result.findings.append(_unusable(hosts.get(node) or node.name, answer.message))
        elif answer.status != HTTPStatus.OK:
            reasons[node.name] = answer.message
            continue
        judged += 1
    if judged:
        result.checked.append(f"`kubectl logs`, for a pod on {count(judged, 'Node')}.")
    if reasons:
        name = f"`kubectl logs` on {listed(reasons, 3)}" if judged else "`kubectl logs`"
        result.account.append(Outcome("part", name, "not-checked", next(iter(reasons.values()))))


def _unusable(host: str, message: str) -> Finding:
    _, cause, remedy = next(each for each in _CAUSES if re.search(each[0], message))
    return Finding(
        id="health.kubelet-unreachable",
        severity="error",
        host=host,
        subject="kubelet",
        summary=f"The API server cannot use the kubelet, so kubectl logs and exec fail: {cause}.",
        evidence=[message],
        remedy=remedy,
    )
