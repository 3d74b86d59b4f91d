"""A kube-proxy or CoreDNS that cannot read the API server goes on with what it last knew."""

import re
from dataclasses import dataclass

from kuberemedy.areas.network.model.results import Results, Watch

# client-go doubles its pause after each failure, up to 30 s, and then adds as much again at most.
_LONGEST_PAUSE = 65
# An API server that has just started forbids every request for a moment.
_LEAST_ATTEMPTS, _LEAST_SECONDS = 3, 5
_SERVERS = {
    "kube-proxy": "Correct `server` in the ConfigMap kube-system/kube-proxy. Then {delete}.",
    "coredns": "Check that no NetworkPolicy or firewall keeps the pod from the API server.",
}
# A pattern in the error, the cause, and the remedy.
_REFUSALS = (
    (
        "is forbidden",
        "the API server forbids its requests",
        "Give its ServiceAccount the permission that the error names. With kubeadm, `kubeadm init"
        " phase addon {program}` writes its RBAC rules again, and also resets its ConfigMap.",
    ),
    (
        "Unauthorized|provide credentials",
        "the API server refuses its token",
        "For a new token, {delete}. Other pods' tokens may be refused too, as after a change of"
        " sa.key.",
    ),
    (
        # An expired certificate has a finding of its own.
        "x509: certificate (signed by unknown|is valid for)",
        "it does not trust the API server's certificate",
        "Check that the certificate is for that address. If the CA was changed, {delete}.",
    ),
    ("dial tcp: lookup ", "it cannot resolve the API server's name", "{server}"),
)


@dataclass(frozen=True)
class Failure:
    pod: str
    cause: str
    evidence: str
    remedy: str


def failures(results: Results, host: str, program: str) -> list[Failure]:
    """One for each pod of that program on the host."""
    answer, own = results.answers.get(host), results.cluster.health.get(host)
    # A node that is cut off from the API server has a finding of its own.
    if not answer or (own and own.kubelets_server and own.kubelets_server.problem):
        return []
    found = (_failure(each) for each in answer.watches if each.program == program)
    return list({each.pod: each for each in found if each}.values())


def _failure(watch: Watch) -> Failure | None:
    known = [each[1:] for each in _REFUSALS if re.search(each[0], watch.error)]
    if watch.cannot_connect:
        cause, remedy = "it cannot connect to the API server", "{server}"
    elif known and _goes_on(watch.ages):
        cause, remedy = known[0]
    else:
        return None
    delete = f"run `kubectl -n kube-system delete pod {watch.pod}`"
    server = _SERVERS[watch.program].format(delete=delete)
    remedy = remedy.format(program=watch.program, delete=delete, server=server)
    return Failure(watch.pod, cause, f"{watch.pod} logged: {watch.error}", remedy)


def _goes_on(ages: list[float]) -> bool:
    """False once another attempt would have been due: that one has succeeded."""
    if len(ages) < _LEAST_ATTEMPTS or ages[0] - ages[-1] < _LEAST_SECONDS:
        return False
    return ages[-1] <= min(4 * (ages[-2] - ages[-1]), _LONGEST_PAUSE)
