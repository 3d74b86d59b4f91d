"""Mistyped fields and values in the kubelet's configuration."""

import posixpath
import re
from collections.abc import Iterator

from kuberemedy.areas.node.model.facts import Facts, Place, Refusal
from kuberemedy.areas.node.model.machine import Fault, Machine, editing
from kuberemedy.kube.refusals import BOOLEANS
from kuberemedy.kube.spelling import closest, unquoted

KIND, API_VERSION = "KubeletConfiguration", "kubelet.config.k8s.io/v1beta1"
_USUAL_CONFIG = "/var/lib/kubelet/config.yaml"
_NO_LOGS = "the kubelet refuses the API server, and kubectl logs and exec fail"
# The kubelet starts without these. Each has what then fails.
NEEDED = {
    **dict.fromkeys(("authentication", "x509", "clientCAFile"), _NO_LOGS),
    "clusterDNS": "new pods cannot resolve Services' names",
    "staticPodPath": "no static pod runs",
}


def typos(refusal: Refusal, facts: Facts) -> dict[Place, str]:
    """Of the words that the refusal may be about, those with one reading."""
    readings = {place: _meant(place.text, refusal.message, facts) for place in refusal.places}
    return {place: meant for place, meant in readings.items() if meant and meant != place.text}


def _meant(word: str, message: str, facts: Facts) -> str | None:
    quoted = re.findall(r'"([^"]+)"', message)
    if "is not installed" in message:
        return facts.installed
    if "of type bool" in message:
        return None if word.lower() in BOOLEANS else closest(unquoted(word), BOOLEANS)
    if "of type int" in message:
        return unquoted(word) if unquoted(word).isdecimal() else None
    if "no such file" in message:
        return closest(word, [_USUAL_CONFIG]) if facts.exists.get(_USUAL_CONFIG) else None
    if "is registered for version" in message:
        # With both wrong, it is another program's file.
        right = dict(zip(quoted, (KIND, API_VERSION), strict=False))
        return right.get(word) if {KIND, API_VERSION} & set(quoted) else None
    # The kubelet quotes the value that it refuses, and then those that it takes.
    return closest(word, quoted[1:]) if [word] == quoted[:1] else None


def ignored(node: Machine) -> Iterator[Fault]:
    kubelet = node.kubelet
    for place in kubelet.ignored:
        name, meant = place.text, closest(place.text, NEEDED)
        # A misspelt staticPodPath has a finding of its own, on a node with manifests.
        if meant == "staticPodPath" and (name != meant or not any(node.facts.manifests.values())):
            meant = None
        remedy, repair = "Correct its spelling or its indentation, or remove it.", None
        if meant and meant != name:
            remedy = f"Write it as {meant}."
            repair = editing(f"write {name} as {meant}", place.becomes(meant))
        yield Fault(
            "node.field-ignored",
            name,
            f"The kubelet does not know the field {name} at that place in"
            f" {posixpath.basename(place.file)}, so {NEEDED.get(meant or '', 'it has no effect')}.",
            [str(place)],
            remedy,
            repair,
            is_error=bool(meant) and node.is_in_effect(place.file, kubelet.started),
        )
