"""What the logs of the node's DNS pods say. Only lines about our own queries leave the node."""

import re
from typing import Dict, List

from ..staticpod import kubelet

_OWN_FAILURE = re.compile(r"plugin/errors: \d+ (?:\. NS|localhost\. A): .*(?:->|dial )")
_LAST_WORDS = re.compile(r"\[FATAL\]|Error during parsing|^plugin/\w+: |^panic: |plugin/ready: ")


def log_of(pod: str) -> List[str]:
    """Of the last start of that pod in kube-system."""
    uids = [uid for uid, name in kubelet.logged_pods().items() if name == "kube-system_" + pod]
    files = [path for uid in uids for path in kubelet.log_files(uid)]
    return kubelet.log_lines(files[-1]) if files else []


def failures(pod: str) -> List[str]:
    return list(filter(_OWN_FAILURE.search, log_of(pod)))


def last_words() -> Dict[str, str]:
    """By pod, the last line that says why it has exited, or is not ready."""
    names = (name.partition("kube-system_")[2] for name in kubelet.logged_pods().values())
    said = {name: list(filter(_LAST_WORDS.search, log_of(name))) for name in names if "dns" in name}
    return {name: lines[-1][:300] for name, lines in said.items() if lines}
