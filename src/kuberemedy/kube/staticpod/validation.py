"""Why the kubelet would refuse a manifest. It ignores fields that it does not know."""

import json
import re
from collections.abc import Iterator
from typing import Any

from kuberemedy.kube.spelling import closest
from kuberemedy.kube.yaml.tree import Node

Problem = tuple[Node, str]

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
# The Kubernetes client's parse_quantity accepts more than the kubelet: 1K, 1_000 and NaN.
_QUANTITY = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?\d+)?")
_FIELD_PATH = re.compile(
    r"metadata\.(name|namespace|uid|(labels|annotations)\['.+'\])"
    r"|spec\.(nodeName|host|serviceAccountName)|status\.(host|pod)IPs?"
)
MIRROR = "kubernetes.io/config.mirror"
PROBES = ("liveness", "readiness", "startup")
HANDLERS = ("httpGet", "tcpSocket", "grpc", "exec")
_PORT = (int, str)
_PROBE = {
    "httpGet": {"host": str, "path": str, "port": _PORT, "scheme": str},
    "tcpSocket": {"host": str, "port": _PORT},
    "grpc": {"port": int},
    "exec": {"command": [str]},
    **dict.fromkeys(("initialDelaySeconds", "periodSeconds", "timeoutSeconds"), int),
    **dict.fromkeys(("failureThreshold", "successThreshold"), int),
}
_CONTAINER = {
    **dict.fromkeys(("name", "image", "workingDir", "imagePullPolicy"), str),
    "command": [str],
    "args": [str],
    "env": [{"name": str, "value": str, "valueFrom": {"fieldRef": {"fieldPath": str}}}],
    "envFrom": [{}],
    "ports": [{"name": str, "containerPort": int, "hostPort": int, "protocol": str}],
    "resources": {"requests": {}, "limits": {}},
    "securityContext": {"privileged": bool, "runAsUser": int, "runAsGroup": int},
    "volumeMounts": [
        {"name": str, "mountPath": str, "subPath": str, "subPathExpr": str, "readOnly": bool}
    ],
    **{f"{kind}Probe": _PROBE for kind in PROBES},
}
_POD = {
    **dict.fromkeys(("apiVersion", "kind"), str),
    "metadata": {"name": str, "namespace": str, "labels": {"*": str}, "annotations": {"*": str}},
    "spec": {
        "containers": [_CONTAINER],
        "initContainers": [_CONTAINER],
        "hostNetwork": bool,
        "priority": int,
        "priorityClassName": str,
        "restartPolicy": str,
        "volumes": [{"name": str, "hostPath": {"path": str, "type": str}}],
    },
}
_NAMES = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a mapping",
}
CHOICES = {
    "restartPolicy": "Always OnFailure Never",
    "imagePullPolicy": "Always IfNotPresent Never",
    "scheme": "HTTP HTTPS",
    "protocol": "TCP UDP SCTP",
    "type": "DirectoryOrCreate Directory FileOrCreate File Socket CharDevice BlockDevice",
}
_API_VOLUMES = ("configMap", "secret", "persistentVolumeClaim", "ephemeral", "csi")
_API_SOURCES = ("configMap", "secret", "serviceAccountToken", "clusterTrustBundle")


def is_mirror(root: Node) -> bool:
    return root["metadata"]["annotations"][MIRROR].value is not None


def misspelt_fields(node: Node, schema: Any = _POD) -> Iterator[tuple[Node, str, str]]:
    """Each value with its key, and with the field that was meant and is therefore not set."""
    if isinstance(schema, list):
        for item in node.items:
            yield from misspelt_fields(item, schema[0])
    elif isinstance(node.value, dict) and isinstance(schema, dict):
        for key, child in node.value.items():
            if key in schema:
                yield from misspelt_fields(child, schema[key])
            elif (meant := closest(str(key), schema.keys() - node.value.keys())) and child.value:
                yield child, key, meant


def problems(root: Node) -> Iterator[Problem]:
    """Only the first can be relied on: each check takes the earlier ones as passed."""
    if root.value is None:
        yield root, "there is no pod in the file's first document"
    if root["kind"].value != "Pod":
        yield root["kind"], f"kind must be Pod, and is {root['kind'].text or 'missing'}"
    if root["apiVersion"].value != "v1":
        yield root["apiVersion"], "apiVersion must be v1"
    yield from _types(root, _POD, "")
    spec = root["spec"]
    yield from _metadata(root["metadata"])
    if not spec["containers"].items:
        yield spec["containers"], "spec.containers is missing or empty"
    containers = spec["initContainers"].items + spec["containers"].items
    yield from _names(containers, "container")
    yield from _names(spec["volumes"].items, "volume")
    for volume in spec["volumes"].items:
        yield from _volume(volume)
    for container in containers:
        yield from _container(container, spec)
        yield from _env(container)
        yield from _mounts(container, spec)
    if not is_mirror(root):
        for node, name in _api_references(spec, containers):
            if node.value:
                yield node, f"from Kubernetes 1.34, a static pod may not use {name}"


def _types(node: Node, shape: Any, path: str) -> Iterator[Problem]:
    if node.value is None:
        return
    wanted = (type(shape),) if isinstance(shape, list | dict) else shape
    wanted = wanted if isinstance(wanted, tuple) else (wanted,)
    if type(node.value) not in wanted:
        cause = f"{path} must be {_NAMES[wanted[0]]}, and is {_NAMES[type(node.value)]}"
        hint = f": put {json.dumps(node.plain())[:60]} in quotes" if shape is str else ""
        if shape is str and isinstance(node.value, dict):
            hint = ": YAML reads a colon and a space as one. Write --flag=value, or use quotes"
        yield node, cause + hint
    elif isinstance(shape, list):
        for index, item in enumerate(node.items):
            yield from _types(item, shape[0], f"{path}[{index}]")
    elif isinstance(shape, dict):
        for key, child in node.value.items():
            if key in shape or "*" in shape:
                yield from _types(child, shape.get(key, str), f"{path}.{key}".lstrip("."))
            choices = CHOICES[key].split() if key in shape and key in CHOICES else None
            if choices and child.text and child.text not in choices:
                yield child, f"{path}.{key} must be one of {', '.join(choices)}"


def _metadata(metadata: Node) -> Iterator[Problem]:
    if not metadata["name"].text:
        yield metadata["name"], "metadata.name is missing"
    if not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", metadata["name"].text):
        yield metadata["name"], "metadata.name must be lower-case letters, digits, - and ."
    if not re.fullmatch(f"({_LABEL})?", metadata["namespace"].text):
        yield metadata["namespace"], "metadata.namespace must be lower-case letters, digits and -"


def _names(nodes: list[Node], what: str) -> Iterator[Problem]:
    names = [node["name"].text for node in nodes]
    for index, (node, name) in enumerate(zip(nodes, names, strict=True)):
        if not re.fullmatch(_LABEL, name) or len(name) > 63:
            yield node["name"], f"a {what} needs a name of lower-case letters, digits and -"
        if name in names[:index]:
            yield node["name"], f"two {what}s are named {name}"


def _volume(volume: Node) -> Iterator[Problem]:
    name, path = volume["name"].text, volume["hostPath"]["path"]
    if sum(isinstance(child.value, dict) for child in volume.children) > 1:
        yield volume, f"the volume {name} has more than one type"
    if volume["hostPath"].value is not None and (not path.text or ".." in path.text.split("/")):
        yield path, f"the volume {name} needs a hostPath.path, without .."


def _container(container: Node, spec: Node) -> Iterator[Problem]:
    if not container["image"].text or container["image"].text != container["image"].text.strip():
        yield container["image"], "a container needs an image, without spaces around it"
    for port in container["ports"].items:
        inner, outer = port["containerPort"].value, port["hostPort"].value
        if not 0 < (inner or 0) < 65536:
            yield port, "containerPort must be from 1 to 65535"
        if spec["hostNetwork"].value and outer and outer != inner:
            yield port["hostPort"], "with hostNetwork, hostPort must equal containerPort"
    resources = container["resources"]
    for amount in resources["requests"].children + resources["limits"].children:
        if amount.value is not None and not _QUANTITY.fullmatch(str(amount.value).strip()):
            yield amount, f"{amount.plain()} is not a quantity, such as 100m or 512Mi"
    for kind in PROBES:
        yield from _probe(container[f"{kind}Probe"], f"{kind}Probe")


def _probe(probe: Node, name: str) -> Iterator[Problem]:
    handlers = [how for how in HANDLERS if probe[how].value is not None]
    if probe.value is not None and len(handlers) != 1:
        yield probe, f"{name} needs exactly one of {', '.join(HANDLERS)}"
    for port in (probe[how]["port"] for how in handlers if how != "exec"):
        is_name = re.fullmatch(_LABEL, port.text) and re.search("[a-z]", port.text)
        if not (len(port.text) < 16 if is_name else port.value in range(1, 65536)):
            yield port, f"the port of {name} must be a number without quotes, or a port's name"


def _env(container: Node) -> Iterator[Problem]:
    for entry in container["env"].items:
        name, source = entry["name"].text, entry["valueFrom"]
        if not name or "=" in name:
            yield entry, "a variable needs a name, without ="
        if source.value is not None and (entry["value"].text or not source.value):
            yield entry, f"the variable {name} needs either a value or a source in valueFrom"
        path = source["fieldRef"]["fieldPath"]
        if source["fieldRef"].value is not None and not _FIELD_PATH.fullmatch(path.text):
            yield path, f"the variable {name} cannot be taken from the field {path.text!r}"


def _mounts(container: Node, spec: Node) -> Iterator[Problem]:
    volumes, seen = [volume["name"].text for volume in spec["volumes"].items], set()
    for mount in container["volumeMounts"].items:
        name, path, below = (mount[key].text for key in ("name", "mountPath", "subPath"))
        if name not in volumes:
            yield mount["name"], f"a volumeMount names the volume {name!r}, which does not exist"
        if not path or path in seen:
            yield mount["mountPath"], f"the mount of {name} needs a mountPath of its own"
        if below.startswith("/") or ".." in below.split("/"):
            yield mount["subPath"], "a subPath must be relative, without .."
        seen.add(path)


def _api_references(spec: Node, containers: list[Node]) -> Iterator[Problem]:
    for key in ("serviceAccountName", "serviceAccount", "imagePullSecrets", "resourceClaims"):
        yield spec[key], key
    for volume in spec["volumes"].items:
        yield from ((volume[key], f"a {key} volume") for key in _API_VOLUMES)
        for source in volume["projected"]["sources"].items:
            yield from ((source[key], f"a projected {key}") for key in _API_SOURCES)
    for container in containers:
        for entry in container["env"].items:
            yield entry["valueFrom"]["configMapKeyRef"], "a ConfigMap"
            yield entry["valueFrom"]["secretKeyRef"], "a Secret"
        for entry in container["envFrom"].items:
            yield entry["configMapRef"], "a ConfigMap"
            yield entry["secretRef"], "a Secret"
