"""The layouts of `kubectl cluster-info dump` and of troubleshoot's support bundles."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from kuberemedy.core.errors import InputError
from kuberemedy.core.snapshot import Document, SkippedFile
from kuberemedy.kube import manifests
from kuberemedy.kube.objects import Json, mappings, text, texts

_START = re.compile(r"^==== START logs for container (\S+) of pod (\S+) ====\n", re.MULTILINE)
# Each list begins a line. With `-o yaml`, `---` stands before all but the first.
_LIST_START = re.compile(r"^(?:\{$|apiVersion: \S+\nitems:)", re.MULTILINE)
_FIRST_LIST = re.compile(r'\{\s+"kind": "NodeList"|apiVersion: v1\nitems:')
_IN_A_LIST = re.compile(r'^ *"?(?:kind|items)"?[^\S\n]*:', re.MULTILINE)
_LOG_ERROR = re.compile(r"(?:Request log|Create log request) error: (.*)")
_KUBELET_ERROR = re.compile(r":10250\b|\berror on the server\b|tls: |no route to host")
_CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")

_RESOURCES = re.compile(r"(?:^|/)cluster-resources/(.+)")
_POD_LOG = re.compile(r"pods/logs/([^/]+/[^/]+?)(?:/([^/]+?))?(?:-previous)?\.log")
_HIDDEN = "***HIDDEN***"
# It is put in without quotes, and YAML takes a value that begins with `*` for an alias.
_BARE_HIDDEN = re.compile(r"(?<!\S)(?=\*{3}HIDDEN)")
# Older releases wrote these as arrays, with no kind.
_KINDS = {
    "nodes": ("v1", "Node"),
    "namespaces": ("v1", "Namespace"),
    "pods": ("v1", "Pod"),
    "services": ("v1", "Service"),
    "events": ("v1", "Event"),
    "deployments": ("apps/v1", "Deployment"),
    "statefulsets": ("apps/v1", "StatefulSet"),
    "replicasets": ("apps/v1", "ReplicaSet"),
    "jobs": ("batch/v1", "Job"),
}
_NO_OBJECTS = ("auth-cani-list", "groups", "resources", "image-pull-secrets", "license")
_VITAL = re.compile(r"(?:nodes|pods|services|deployments|daemonsets|.*webhook.*)-errors\.json")


@dataclass(frozen=True)
class _Log:
    name: str
    # NAMESPACE/NAME
    pod: str
    container: str
    text: str


@dataclass
class Bundles:
    """Collects what the bundles hold. Which logs count is known only when all pods are."""

    # The caller's own lists.
    documents: list[Document]
    skipped: list[SkippedFile]
    is_used: bool = False
    _logs: list[_Log] = field(default_factory=list)
    _has_log_error: bool = False

    def take(self, name: str, content: str, real_name: str = "", *, is_named: bool = False) -> bool:
        """False if the file has no layout of a bundle's. `real_name` is where a link leads."""
        if (inside := _RESOURCES.search(real_name or name)) and not is_named:
            is_taken = self._of_troubleshoot(name, inside[1], content)
        else:
            is_taken = self._of_kubectl(name, content)
        self.is_used |= is_taken
        return is_taken

    @property
    def logs_waiting(self) -> int:
        return len(self._logs)

    def logs(self) -> list[Document]:
        """Every log has old errors, so that of a container which is ready would mislead."""
        logs, self._logs = self._logs, []
        lists = (each for each in self.documents if logs and "Pod" in _kinds_in(each.text))
        ready = {
            (pod.key, text(status, "name"))
            for each in lists
            for pod in manifests.read(each.text, each.name)
            for status in mappings(pod.status, "containerStatuses")
            if status.get("ready") is True
        }
        quiet = [log for log in logs if (log.pod, log.container) in ready]
        self.skipped += (SkippedFile(log.name, "its pod is ready") for log in quiet)
        # In a folder, troubleshoot links to each log from a second place.
        return list(
            {log.text: Document(log.name, log.text) for log in logs if log not in quiet}.values()
        )

    def _of_kubectl(self, name: str, content: str) -> bool:
        if "==== START" not in content and not _is_stream(content):
            return False
        if "\r" in content or " \n" in content:
            content = "\n".join(line.rstrip() for line in re.split(r"\r\n?|\n", content))
        if not (_START.match(content) or _FIRST_LIST.search(content, 0, 1000)):
            return False
        at = 0
        while start := _START.search(content, at):
            self._add_lists(name, content, at, start.start())
            # A log that ends in no line break has the mark on its last line.
            mark = f"==== END logs for container {start[1]} of pod {start[2]} ====\n"
            end = content.find(mark, start.end())
            if end < 0:
                end = len(content)
                self._add_damage(name)
            label = f"{name}, log of {start[2]} ({start[1]})"
            self._add_log(_Log(label, start[2], start[1], content[start.end() : end]))
            at = end + len(mark)
        self._add_lists(name, content, at, len(content))
        return True

    def _add_lists(self, name: str, content: str, begin: int, end: int) -> None:
        starts = [each.start() for each in _LIST_START.finditer(content, begin, end)]
        # A prompt may stand before the first list, but not the rest of another.
        is_headless = _IN_A_LIST.search(content, begin, starts[0] if starts else end)
        if is_headless or content.find("==== START", begin, end) >= 0:
            self._add_damage(name)
        for start, stop in zip(starts, [*starts[1:], end], strict=False):
            piece = content[start:stop]
            label = f"{name}, list {len(self.documents) + 1}"
            # kubectl's own errors and the next prompt may follow it.
            last = r"\}" if piece[0] == "{" else r"kind: \w*List\nmetadata:.*(?:\n  .*)*"
            if whole := re.search(f"^{last}$", piece, re.MULTILINE):
                self.documents.append(Document(label, piece[: whole.end()] + "\n"))
            if not whole or _IN_A_LIST.search(piece, whole.end()):
                self._add_damage(name)

    def _add_damage(self, name: str) -> None:
        why = "the dump is cut short or damaged; make it again, into a file"
        if (damage := SkippedFile(f"a part of {name}", why, True)) not in self.skipped:
            self.skipped.append(damage)

    def _add_log(self, log: _Log) -> None:
        if failure := _LOG_ERROR.match(log.text):
            is_news = bool(_KUBELET_ERROR.search(failure[1])) and not self._has_log_error
            self._has_log_error |= is_news
            why = "kubectl could not get this log"
            if is_news:
                why += " from the kubelet; check the nodes with `kuberemedy diagnose -i NODE,`"
            self.skipped.append(SkippedFile(log.name, why, is_news))
        elif log.container in _CONTROL_PLANE and log.pod.startswith("kube-system/"):
            self._logs.append(log)
        else:
            self.skipped.append(SkippedFile(log.name, "it is no log of the control plane"))

    def _of_troubleshoot(self, name: str, inside: str, content: str) -> bool:
        topic = inside.partition("/")[0].removesuffix(".json")
        if log := _POD_LOG.fullmatch(inside):
            self._add_log(_Log(name, log[1], log[2] or "", content))
        elif inside.endswith("-errors.json"):
            why = "troubleshoot could not collect these objects; the file says why"
            has_errors = content.strip() not in ("", "null", "[]", "{}")
            self.skipped.append(SkippedFile(name, why, has_errors and bool(_VITAL.match(inside))))
        elif topic in _NO_OBJECTS and inside.endswith(".json"):
            self.skipped.append(SkippedFile(name, "it holds no API objects"))
        elif topic in _KINDS and inside.endswith(".json"):
            return self._add_objects(name, topic, content)
        elif _HIDDEN in content and manifests.kinds_in(content):
            self._add_redacted(name, content)
        else:
            return False
        return True

    def _add_redacted(self, name: str, content: str) -> None:
        if not name.endswith(".json"):
            content = _BARE_HIDDEN.sub("_", content)
        try:
            manifests.read(content, name)
        except InputError:
            why = "troubleshoot's redaction has made it invalid; give these objects unredacted"
            self.skipped.append(SkippedFile(name, why, True))
        else:
            self.documents.append(Document(name, content))

    def _add_objects(self, name: str, topic: str, content: str) -> bool:
        try:
            found = json.loads(content)
        except (ValueError, RecursionError):
            return False
        if not isinstance(found, list) and not mappings(found, "items"):
            return False
        version, kind = _KINDS[topic]
        items = mappings(found) or mappings(found, "items")
        kept = [item for item in items if not _has_hidden_flags(item)]
        if len(kept) < len(items):
            why = "troubleshoot has hidden some flags of its static pods; give their manifests"
            self.skipped.append(SkippedFile(f"{name}, static pods", why, True))
        if isinstance(found, list) or len(kept) < len(items):
            listing = {"apiVersion": version, "kind": f"{kind}List", "items": kept}
            content = json.dumps(listing, indent=1)
        self.documents.append(Document(name, content))
        return True


def _is_stream(content: str) -> bool:
    """A dump of namespaces with no pod has no log. A file of manifests has no list of lists."""
    return bool(
        _FIRST_LIST.search(content, 0, 1000)
        and re.search(r'\n\}\r?\n\{\s+"kind": "\w+List', content)
    )


def _kinds_in(content: str) -> Iterator[str]:
    return (kind.removesuffix("List") for kind in manifests.kinds_in(content))


def _has_hidden_flags(item: Json) -> bool:
    """A hidden address would look like a mistake in the manifest."""
    return any(
        _HIDDEN in word
        for container in mappings(item, "spec", "containers")
        if text(container, "name") in _CONTROL_PLANE
        for word in (*texts(container, "command"), *texts(container, "args"))
    )
