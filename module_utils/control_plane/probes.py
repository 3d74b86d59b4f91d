"""Asks a component's own program about arguments, and kubeadm for a manifest. Nothing starts."""

import glob
import os
import re
import uuid
from typing import Any, Dict, List

from ..agent.system import NodeError, output_of
from ..host import refusals
from ..staticpod import placeholders
from ..staticpod.facts import PATH
from ..staticpod.program import Program
from . import kubeadm

_SECONDS = 30
_KUBEADMS = ("etcd/*", "*ca.*", "sa.*", "apiserver.*", "*-client.*")


def regenerate(program: str) -> Dict[str, Any]:
    text = kubeadm.manifest(program)
    made = (path for each in _KUBEADMS for path in glob.glob("/etc/kubernetes/pki/" + each))
    paths = {*PATH.findall(text), *made}
    return {
        "text": placeholders.redact(text, Program(program)),
        "files": sorted(filter(os.path.isfile, paths)),
    }


def ask(image: str, program: str, arguments: List[str]) -> Dict[str, Any]:
    """The container has no network and no mounts, and is removed at once."""

    def say(words: List[str]) -> str:
        name = "kuberemedy-" + uuid.uuid4().hex
        run = ["ctr", "--namespace", "k8s.io", "run", "--rm", "--read-only", "--"]
        return output_of([*run, image, name, program, *words], _SECONDS)

    help_text = say(["--help"])
    if re.match(r'ctr: image ".*": not found', help_text):
        listed = output_of(["ctr", "--namespace", "k8s.io", "images", "ls", "--quiet"], _SECONDS)
        return {"other_images": [each for each in listed.split() if program + ":" in each]}
    known = refusals.known(help_text)
    if not known["flags"]:
        raise NodeError(help_text.strip().rpartition("\n")[2][:300])
    # First, so that no flag can take it for its value.
    found = refusals.every(lambda rest: say(["--version", *rest]), arguments)
    return {"known": known, "refusals": found}
