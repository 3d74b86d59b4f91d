"""Real Helm against a real API server, with a STAND-IN for the Job controller and the kubelet.

The stand-in ends a Job or a Pod at once: in success if the API server has all that it refers to,
and otherwise in failure. It shares no code with the model that it is used to test.
"""

import json
import os
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from kubernetes import client, config

from lab import programs
from lab.boxes import LabError

Json = dict[str, Any]
VERSIONS = ("3.9", "3.19", "4.2")
_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_PATHS = {
    "Job": ("/apis/batch/v1", "jobs"),
    "Pod": ("/api/v1", "pods"),
    "ServiceAccount": ("/api/v1", "serviceaccounts"),
    "ConfigMap": ("/api/v1", "configmaps"),
    "Secret": ("/api/v1", "secrets"),
    "PersistentVolumeClaim": ("/api/v1", "persistentvolumeclaims"),
    "Role": (_RBAC, "roles"),
    "RoleBinding": (_RBAC, "rolebindings"),
}
_REFERENCES = {
    "ServiceAccount": r'"serviceAccountName": "([^"]+)"',
    "ConfigMap": r'"configMap(?:Ref)?": \{"name": "([^"]+)"',
    "Secret": r'"secret(?:Ref)?": \{"(?:secretName|name)": "([^"]+)"',
    "PersistentVolumeClaim": r'"claimName": "([^"]+)"',
}
_MOMENT = "2020-01-01T00:00:00Z"


@cache
def program(version: str) -> Path:
    for found in programs.every("helm"):
        done = subprocess.run([found, "version", "--short"], capture_output=True, check=False)
        if done.stdout.decode().startswith((f"v{version}.", f"v{version}+")):
            return found
    raise LabError(f"the lab needs Helm {version}, which `make programs` fetches")


@dataclass
class Outcome:
    """Of one Helm command."""

    code: int
    log: str
    # The hooks that it made, in order, and those that exist afterwards, as (kind, name).
    created: list[tuple[str, str]]
    left: set[tuple[str, str]]


@dataclass
class _Watched:
    added: list[tuple[int, str, str]] = field(default_factory=list)
    hooks: set[tuple[str, str]] = field(default_factory=set)
    # The kind, the name and what is to befall it.
    accident: tuple[str, str, str] | None = None
    held: Json | None = None
    helm: subprocess.Popen[str] | None = None


class Bench:
    """Make it, and use it, in a thread that is inside the lab's network."""

    def __init__(self, kubeconfig: Path) -> None:
        self.kubeconfig = kubeconfig
        settings = client.Configuration()
        config.load_kube_config(str(kubeconfig), client_configuration=settings)
        self._host, settings.connection_pool_maxsize = settings.host, 32
        self._pool = client.rest.RESTClientObject(settings).pool_manager
        self._spaces: dict[str, _Watched] = {}
        for kind in _PATHS:
            threading.Thread(target=self._watch, args=(kind,), daemon=True).start()

    def namespace(self, name: str) -> None:
        self._spaces[name] = _Watched()
        self._call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})

    def helm(
        self,
        version: str,
        namespace: str,
        *arguments: str,
        accident: tuple[str, str, str] | None = None,
    ) -> Outcome:
        space = self._spaces[namespace]
        space.added, space.accident = [], accident
        home = str(self.kubeconfig.parent / f"helm-{version}")
        space.helm = subprocess.Popen(
            [program(version), *arguments, "-n", namespace, "--kubeconfig", self.kubeconfig],
            env={"HOME": home, "PATH": os.defpath, "GOGC": "400", "GOMAXPROCS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        log = space.helm.communicate()[0]
        if held := space.held:
            self._end(held, succeeded=True)
        space.held = space.accident = None
        left = self._settled(namespace)
        return Outcome(space.helm.returncode, log, [e[1:] for e in sorted(space.added)], left)

    def _settled(self, namespace: str) -> set[tuple[str, str]]:
        """The hooks that exist, once the watches have caught up with them."""
        hooks = [
            (kind, item["metadata"])
            for kind in _PATHS
            for item in self._call("GET", _path(kind, namespace))["items"]
            if _is_hook(item)
        ]
        if any("deletionTimestamp" in metadata for _, metadata in hooks):
            time.sleep(0.5)
            return self._settled(namespace)
        found = {(kind, metadata["name"]) for kind, metadata in hooks}
        for _ in range(200):
            time.sleep(0.05)
            if self._spaces[namespace].hooks == found:
                break
        return found

    def _watch(self, kind: str) -> None:
        # It ends with the lab.
        with suppress(Exception):
            for event in self._events(kind):
                item = event["object"]
                space = self._spaces.get(item["metadata"].get("namespace"))
                if space and _is_hook(item):
                    self._notice(space, event["type"], item)

    def _events(self, kind: str) -> Iterator[Json]:
        url = f"{self._host}{'/'.join(_PATHS[kind])}?watch=1&timeoutSeconds=7200"
        rest = b""
        for chunk in self._pool.request("GET", url, preload_content=False).read_chunked():
            *lines, rest = (rest + chunk).split(b"\n")
            yield from map(json.loads, lines)

    def _notice(self, space: _Watched, change: str, item: Json) -> None:
        kind, metadata = item["kind"], item["metadata"]
        if change == "DELETED" or "deletionTimestamp" in metadata:
            space.hooks.discard((kind, metadata["name"]))
        if change == "MODIFIED" and metadata.get("finalizers") and "deletionTimestamp" in metadata:
            # As the claims' controller does, a little later.
            path = _path(kind, metadata["namespace"], metadata["name"])
            threading.Timer(
                2, self._call, ("PATCH", path, {"metadata": {"finalizers": None}})
            ).start()
        if change != "ADDED":
            return
        space.added.append((int(metadata["resourceVersion"]), kind, metadata["name"]))
        space.hooks.add((kind, metadata["name"]))
        if kind not in ("Job", "Pod"):
            return
        can_run = self._can_run(item)
        is_meant = can_run and space.accident and space.accident[:2] == (kind, metadata["name"])
        mishap = space.accident[2] if space.accident and is_meant else ""
        if mishap in ("", "fails"):
            self._end(item, succeeded=can_run and not mishap)
            return
        space.held = item
        if mishap == "is interrupted" and space.helm:
            space.helm.kill()

    def _can_run(self, item: Json) -> bool:
        namespace = item["metadata"]["namespace"]
        pod = item["spec"] if item["kind"] == "Pod" else item["spec"]["template"]["spec"]
        written = json.dumps(pod)
        for kind, pattern in _REFERENCES.items():
            for name in re.findall(pattern, written):
                if self._call("GET", _path(kind, namespace, name))["kind"] != kind:
                    return False
        return "kubectl" not in written or any(
            self._call("GET", _path("Role", namespace, each["roleRef"]["name"]))["kind"] == "Role"
            for each in self._call("GET", _path("RoleBinding", namespace))["items"]
            if each["subjects"][0]["name"] == pod.get("serviceAccountName")
        )

    def _end(self, item: Json, *, succeeded: bool) -> None:
        status: Json = {"phase": "Succeeded" if succeeded else "Failed"}
        if item["kind"] == "Job":
            types = ("SuccessCriteriaMet", "Complete") if succeeded else ("FailureTarget", "Failed")
            status = {
                "startTime": _MOMENT,
                "conditions": [{"type": each, "status": "True"} for each in types],
                **({"completionTime": _MOMENT, "succeeded": 1} if succeeded else {"failed": 1}),
            }
        path = _path(item["kind"], item["metadata"]["namespace"], item["metadata"]["name"])
        self._call("PATCH", f"{path}/status", {"status": status})

    def _call(self, method: str, path: str, body: Json | None = None) -> Any:
        form = "merge-patch+json" if method == "PATCH" else "json"
        reply = self._pool.request(
            method,
            self._host + path,
            body=body and json.dumps(body),
            headers={"Content-Type": f"application/{form}"},
        )
        return json.loads(reply.data)


def _path(kind: str, namespace: str, name: str = "") -> str:
    base, plural = _PATHS[kind]
    return f"{base}/namespaces/{namespace}/{plural}/{name}".rstrip("/")


def _is_hook(item: Json) -> bool:
    return "helm.sh/hook" in item["metadata"].get("annotations", {})
