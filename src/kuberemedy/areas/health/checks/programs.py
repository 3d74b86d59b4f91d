"""Kubelets, container runtimes and API servers, as each node tried its own."""

from collections.abc import Iterator
from http import HTTPStatus
from urllib.parse import urlsplit

from kuberemedy.core.findings import Finding, logged
from kuberemedy.kube.health_facts import ApiServer, Attempt, Facts


def of_the_kubelet(host: str, facts: Facts) -> Iterator[Finding]:
    if facts.kubelet and facts.kubelet.problem:
        yield Finding(
            id="health.kubelet-down",
            severity="error",
            host=host,
            subject="kubelet",
            summary=f"The kubelet is down, so no pod can start here: {_why(facts.kubelet)}.",
            evidence=logged(facts.kubelet.log),
            remedy="On the node, `journalctl -u kubelet` shows why. Fix the cause, and run"
            " `systemctl restart kubelet`.",
        )
    elif (used := facts.kubelets_server) and used.lease_problem:
        remedy = "Read the kubelet's log. If it hangs, run `systemctl restart kubelet`."
        if "forbids" in used.lease_problem:
            remedy = "Check that the API server's --authorization-mode includes Node."
        yield Finding(
            id="health.kubelet-silent",
            severity="error",
            host=host,
            subject="kubelet",
            summary="The kubelet runs, but does not report to the API server, so the node is"
            f" NotReady or soon will be: {used.lease_problem}.",
            evidence=logged(used.log),
            remedy=remedy,
        )
    if facts.runtime and facts.runtime.problem:
        yield Finding(
            id="health.runtime-down",
            severity="error",
            host=host,
            subject=facts.runtime.address,
            summary=f"The container runtime does not answer at {facts.runtime.address}, so no pod"
            f" can start on this node: {facts.runtime.problem}.",
            evidence=logged(facts.runtime.log),
            remedy="Restart the runtime's service on the node, such as containerd or crio. Its"
            " journal shows why it stopped.",
        )


def of_the_kubelets_server(host: str, server: ApiServer, working: set[str]) -> Finding:
    """`working` has the addresses at which other kubelets reach the API server."""
    if server.status == HTTPStatus.UNAUTHORIZED:
        return _refused(host, server, "the node gets no new pods")
    return Finding(
        id="health.kubelet-cut-off",
        severity="error",
        host=host,
        subject=server.address,
        summary=f"The kubelet cannot use the API server at {server.address}, so the node gets no"
        f" new pods: {server.problem.rstrip('.')}.",
        evidence=[f"other kubelets use {each}" for each in sorted(working - {server.address})[:3]],
        remedy=f"If that address is wrong, correct it in {server.kubeconfig or 'kubelet.conf'}."
        " Otherwise check the API server, its load balancer, and the network between them.",
    )


def _refused(host: str, server: ApiServer, effect: str) -> Finding:
    return Finding(
        id="health.login-refused",
        severity="error",
        host=host,
        subject=server.kubeconfig,
        summary=f"The API server at {server.address} refuses the login in {server.kubeconfig},"
        f" so {effect}: {server.problem}.",
        evidence=logged(server.log),
        remedy="Check whether its client certificate has expired, or comes from another CA.",
    )


def of_the_api_server(host: str, server: ApiServer) -> Iterator[Finding]:
    if server.status == HTTPStatus.UNAUTHORIZED:
        yield _refused(host, server, "kubectl fails with that file")
    elif server.problem:
        state = [] if server.is_running else stopped("kube-apiserver", host, server)
        yield Finding(
            id="health.api-server-down",
            severity="error",
            host=host,
            subject=f"tcp/{urlsplit(server.address).netloc.rpartition(':')[2]}",
            summary=f"The API server (kube-apiserver) at {server.address} does not work, so"
            f" requests to it fail: {_why(server)}.",
            evidence=[*state, *logged(server.log)],
            remedy="Fix any error of etcd, the kubelet or the runtime on this node first. Then read"
            " the log in /var/log/pods/kube-system_kube-apiserver-*.",
        )


def _why(attempt: Attempt) -> str:
    reason = attempt.exit_reason
    return (f"it exits with: {reason}" if reason else attempt.problem).rstrip(".")


def stopped(program: str, host: str, attempt: Attempt) -> list[str]:
    lack = f", and has no {program}.yaml in /etc/kubernetes/manifests"
    return [f"{host} runs no {program}{lack if attempt.lacks_manifest else ''}."]
