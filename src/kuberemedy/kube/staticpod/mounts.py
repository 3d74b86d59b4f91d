"""Mounts a host's folder in a container."""

import re

from kuberemedy.kube.staticpod.draft import Draft
from kuberemedy.kube.staticpod.manifest import normal
from kuberemedy.kube.yaml import splice
from kuberemedy.kube.yaml.tree import Node


def mount(draft: Draft, path: str, folder: str) -> None:
    """A mount that is there already keeps its other settings, `readOnly` among them."""
    if any((each.path, each.host_path) == (path, folder) for each in draft.container.mounts):
        return
    source = {"path": folder, "type": "DirectoryOrCreate"}
    if not _mount_at(draft, path).value:
        entry = {"mountPath": path, "name": _add_volume(draft, path, source)}
        draft.become(splice.append(draft.text, draft.node, "volumeMounts", entry))
        return
    for key in ("subPath", "subPathExpr"):
        if key in _mount_at(draft, path).value:
            draft.become(splice.remove_key(draft.text, _mount_at(draft, path), key))
    name = _mount_at(draft, path)["name"].text
    containers = draft.spec["initContainers"].items + draft.spec["containers"].items
    if sum(m["name"].text == name for c in containers for m in c["volumeMounts"].items) > 1:
        name = _add_volume(draft, path, source)
        draft.become(splice.put(draft.text, _mount_at(draft, path), "name", name))
        return
    volume = next(each for each in draft.spec["volumes"].items if each["name"].text == name)
    old = next((child for child in volume.children if isinstance(child.value, dict)), None)
    if volume["hostPath"].value:
        draft.become(splice.put(draft.text, volume["hostPath"], "path", folder))
    elif old:
        draft.become(splice.replace_entry(draft.text, old, "hostPath", source))
    else:
        draft.become(splice.put(draft.text, volume, "hostPath", source))


def mount_file(draft: Draft, path: str) -> None:
    name = _add_volume(draft, path, {"path": path, "type": "File"})
    entry = {"mountPath": path, "name": name, "readOnly": True}
    draft.become(splice.append(draft.text, draft.node, "volumeMounts", entry))


def _mount_at(draft: Draft, path: str) -> Node:
    mounts = draft.node["volumeMounts"].items
    return next((each for each in mounts if normal(each["mountPath"].text) == path), Node(None))


def _add_volume(draft: Draft, path: str, source: dict[str, str]) -> str:
    taken = {volume["name"].text for volume in draft.spec["volumes"].items}
    stem = re.sub("[^a-z0-9]+", "-", path.lower())[-58:].strip("-") or "root"
    names = [stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2))]
    name = next(name for name in names if name not in taken)
    volume = {"hostPath": source, "name": name}
    draft.become(splice.append(draft.text, draft.spec, "volumes", volume))
    return name
