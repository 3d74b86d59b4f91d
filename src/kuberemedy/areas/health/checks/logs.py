"""Explains a pasted journal, a component's log, or an error from kubectl."""

import posixpath
import re
from dataclasses import astuple

from ansible_collections.kuberemedy.k8s.plugins.module_utils.host import logs

from kuberemedy.areas.health.checks.signs import DISTINCT, SIGNS
from kuberemedy.core.findings import Finding
from kuberemedy.core.snapshot import Document
from kuberemedy.inputs import pastes
from kuberemedy.kube import manifests
from kuberemedy.kube.staticpod.logs import unwrapped

_FIX = "`kuberemedy fix -i INVENTORY` checks the node, and repairs this where it can."
_MARGIN = r"^[^\w\n]{0,20}"
_IS_A_LOG = re.compile(
    r"\b(?:kubelet|containerd)(?:\[\d+\]: |\.service(?:: | - ))"
    r'|(?:\b[IWEF]\d{4} [\d:.]+ +\d+ |\{"ts":[\d.]+,"caller":"[\w.-]+/)(?:kubelet\w*|run|server'
    r"|controllermanager|leaderelection|authentication|instance|reflector|options|pod_workers|log)"
    r"\.go:"
    rf'|{_MARGIN}Error: (?:unknown flag: --|invalid argument ".{{0,200}}" for "--|"kube-)',
    re.MULTILINE,
)
_IS_KUBECTLS = re.compile(
    _MARGIN + r"(?:The connection to the server \S+ was refused|Unable to connect to the server: "
    r"|error: You must be logged in to the server)",
    re.MULTILINE,
)
# These may quote a distinct line, and other areas read them.
_OF_ANOTHER_AREA = re.compile(
    r'\| (?:etcdmain|embed|etcdserver)\b|"caller":"(?:etcdmain|embed|etcdserver)/|\betcd\[\d+\]: '
    r"|\*filter|-P INPUT |Chain \w+ \(|\bhook input |Status: active|rich rules:"
)
_IS_INFO = re.compile(r'I\d{4} |.*\{"ts":.*"v":\d')
# These reasons for an exit say too little, so the lines before them count too.
_IS_VAGUE = re.compile(r"^$|bootstrap-kubelet\.conf|Error creating leases")
_IS_UP = re.compile(r"(?:k3s|rke2) is up and running.*")
# A fault that is not fatal counts only if the log still shows it at its end.
_RECENT_LINES = 25


def is_log(text: str) -> bool:
    if "[debug] " in text or "level=DEBUG" in text or pastes.is_plain_save(text):
        return False
    return not manifests.kinds_in(text) and bool(
        _IS_A_LOG.search(text) or _IS_KUBECTLS.search(text) or _ends_distinctly(text)
    )


def _ends_distinctly(text: str) -> bool:
    end = "\n".join(text[-_RECENT_LINES * 1000 :].splitlines()[-_RECENT_LINES:])
    is_distinct = any(re.search(sign.pattern, end) for sign in DISTINCT)
    return is_distinct and not _OF_ANOTHER_AREA.search(text)


def redacted(text: str) -> str:
    """Only the lines that `explain` reads."""
    kept = logs.safe(logs.since_start(text.splitlines())[-2000:])
    return "\n".join(kept) if is_log("\n".join(kept)) else "\n".join(logs.safe(text.splitlines()))


def explain(document: Document) -> Finding:
    name = posixpath.basename(document.name)
    # k3s and RKE2 log many errors on their way up.
    text = _IS_UP.split(document.text)[-1]
    lines = logs.since_start([line for line, _ in unwrapped(text) if line])
    reason = logs.why_it_exited(lines)
    recent = logs.safe(lines[-_RECENT_LINES:])
    errors = [line for line in recent if not _IS_INFO.match(line)]
    program = "The kubelet" if re.search(r"\bkubelet\[\d+\]: ", document.text) else "The program"
    for sign in SIGNS:
        for line in [*reversed(errors), reason] if _IS_VAGUE.search(reason) else [reason]:
            if (found := re.search(sign.pattern, line)) and (reason or "stat" not in sign.pattern):
                subject, summary, remedy = map(found.expand, astuple(sign)[1:])
                if own := re.search(r" (k3s|rke2)\[\d+\]: ", document.text):
                    check = f"{own[1]} certificate check"
                    remedy = remedy.replace("kubeadm certs check-expiration", check)
                return _error(name, subject, summary.replace("The program", program), remedy, line)
    if reason or (reason := "".join(filter(_IS_KUBECTLS.search, recent))):
        return _error(name, name, f"{program} fails", "Follow the line of its log.", reason)
    summary = "The log does not end in a fault that kuberemedy knows, and may still show one."
    remedy = "Diagnose the cluster itself, with -i INVENTORY."
    return Finding.not_checked("health.log-unclear", name, name, summary, remedy)


def _error(name: str, subject: str, summary: str, remedy: str, line: str) -> Finding:
    return Finding(
        id="health.log-shows-fault",
        severity="error",
        host=name,
        subject=subject.removesuffix("/"),
        summary=f"{summary}.",
        evidence=[line],
        remedy=f"{remedy} {_FIX}",
    )
