"""Explains a pasted error of an admission webhook or a conversion webhook."""

import re
from collections.abc import Collection, Iterator

from kuberemedy.areas.admission.checks.reporting import finding
from kuberemedy.areas.admission.model.calls import TIMED_OUT
from kuberemedy.core.findings import Finding
from kuberemedy.core.snapshot import Document
from kuberemedy.kube import manifests
from kuberemedy.kube.shared import redaction

_START = re.compile(
    r"failed\s+calling\s+(?:admission\s+)?webhook\s+\\*[\"\u201c]([\w.-]+)"
    r"|conversion\s+webhook\s+for\s+([\w.-]+)/\w+,\s+Kind=(\w+)\s+failed"
)
_SERVICE = re.compile(r"https://([\w-]+)\.([\w-]+)\.svc")
_URL = re.compile(r'Post "?https://([\w.:\[\]-]+)')
_OR_NO_POD = ", or its Service has no ready pod"
# Another area reads these, and takes out what it does not need.
_OF_HELM = re.compile(r"\[debug\] |level=DEBUG|(INSTALLATION|UPGRADE) FAILED")
_OF_A_LOG = re.compile(r"\b[IWEF]\d{4} [\d:.]+ |\w\[\d+\]: ")
_PODS = "`kubectl -n {namespace} get pods` shows the state of the webhook's pods."
_GONE = "If the product was uninstalled, save its webhook configuration and delete it."
# A pattern, the cause, and the remedy. The first that matches wins.
_CAUSES = (
    (r'service "[^"]+" not found', "its Service does not exist", _GONE),
    ("no endpoints available", "its Service has no ready pod", _PODS),
    (
        "no service port",
        "its Service does not have the port that is called",
        "Set clientConfig.service.port to the Service's port.",
    ),
    (
        "Address is not allowed",
        "the control plane of EKS does not call pod addresses outside the VPC",
        "Run the webhook with hostNetwork: true, or give pods addresses of the VPC.",
    ),
    (
        "certificate has expired",
        "its certificate has expired, or a clock is wrong",
        "Reissue the certificate, and restart the webhook's pods.",
    ),
    (
        "unknown authority|unable to load root cert",
        "its certificate is not signed by the CA in its caBundle",
        "Set caBundle to the CA that signed the serving certificate.",
    ),
    (
        "x509: ",
        "its certificate is not valid for the name that is called",
        "Reissue the certificate with SERVICE.NAMESPACE.svc as a DNS SAN.",
    ),
    (
        "HTTP response to HTTPS|not look like a TLS",
        "the port that is called does not speak TLS",
        "Set the Service's targetPort to the webhook's HTTPS port.",
    ),
    (
        "connection refused",
        f"nothing listens on its port{_OR_NO_POD}",
        f"{_PODS} If they are ready, check the Service's targetPort.",
    ),
    (
        "no such host",
        "the API server cannot resolve its name",
        "Correct clientConfig.url. For a Service, use clientConfig.service.",
    ),
    (
        "No agent available",
        "no Konnectivity agent carries the API server's calls",
        "Fix the konnectivity-agent pods in kube-system.",
    ),
    (
        f"{TIMED_OUT}|no route to host",
        "no answer comes from it",
        "Allow the control plane to reach the pod's port in firewalls, security groups and"
        f" NetworkPolicies. {_PODS}",
    ),
    (
        "could not find the requested resource",
        "it does not serve the path that is called",
        "Correct the path in clientConfig, or install the configuration of the version that runs.",
    ),
    (r"\bEOF\b|connection reset|tls: ", "it closes the connection", f"Read its log. {_PODS}"),
    ("", "the call fails", _PODS),
)


def recognises(content: str) -> bool:
    return "webhook" in content and bool(_START.search(content)) and not manifests.kinds_in(content)


def redacted(content: str) -> str:
    """kubectl quotes the whole object before its error."""
    if _OF_HELM.search(content):
        return content
    logged = [line for line in content.splitlines() if _OF_A_LOG.search(line)]
    own = (each for each in _errors(content).values() if not any(each in s for s in logged))
    return "".join(f"{line}\n\n" for line in own) + "\n".join(logged)


def findings(document: Document, answering: Collection[str]) -> Iterator[Finding]:
    """`answering` has the webhooks that have just answered a dry run."""
    for name, error in _errors(document.text).items():
        cause, remedy = explained(error)
        if error.startswith("conversion"):
            yield _of_a_conversion(name, error, cause, remedy)
            continue
        summary = f"The API server cannot call the webhook {name}, so it refuses the request"
        remedy += " `kuberemedy fix --kubeconfig FILE` finds the webhook, and can unblock requests."
        if name in answering:
            summary, remedy = f"The webhook {name} answers now. Earlier a call failed", ""
        yield finding(
            "admission.webhook-call-failed",
            "info" if name in answering else "error",
            name,
            f"{summary}: {cause}.",
            remedy,
            [redaction.of_text(error)],
        )


def _of_a_conversion(kind: str, error: str, cause: str, remedy: str) -> Finding:
    summary = (
        f"The API server cannot call the conversion webhook of {kind}, so those objects cannot be"
        f" read or deleted: {cause}."
    )
    # It has no configuration of its own that could be deleted.
    remedy = "Install the product again, or restore that Service." if remedy == _GONE else remedy
    remedy += " Do not set the CRD's conversion strategy to None: that converts nothing."
    evidence = [redaction.of_text(error)]
    return finding("admission.conversion-down", "error", kind, summary, remedy, evidence)


def explained(error: str, *, has_pods: bool = False) -> tuple[str, str]:
    """A clause in which "it" is the webhook, and the remedy. `has_pods`: they are seen as ready."""
    service, url = _SERVICE.search(error), _URL.search(error)
    cause, remedy = next(each[1:] for each in _CAUSES if re.search(each[0], error))
    if has_pods or (url and not service):
        cause = cause.removesuffix(_OR_NO_POD)
    if service:
        cause = cause.replace("its Service", f"its Service {service[2]}/{service[1]}")
    elif url and _PODS in remedy:
        remedy = f"Check that the server at {url[1]} runs, and that the API server can reach it."
    return cause, remedy.format(namespace=service[2] if service else "NAMESPACE")


def _errors(content: str) -> dict[str, str]:
    """The last one of each webhook. A terminal or a mail may have wrapped its line."""
    found = {}
    for start in _START.finditer(content):
        first, *later = content[start.start() : start.end() + 600].split("\n")
        for line in later[:4]:
            is_whole = any(re.search(each[0], first) for each in _CAUSES[:-1])
            if is_whole or not line.strip() or _OF_A_LOG.search(line) or _START.search(line):
                break
            first += f" {line}"
        name = start[1] or f"{start[3]}.{start[2]}"
        found[name] = " ".join(re.sub(r"\\+\"|[\u201c\u201d]", '"', first).split())
    return found
