"""Opens the Secrets and ConfigMaps in which Helm records releases, and keeps no value of them."""

import base64
import gzip
import io
import json
import re
import zlib
from typing import Any, Callable, Dict, List, Optional

Json = Dict[str, Any]
# Manifests into objects without their values. It needs a YAML parser, which a node may lack.
Outline = Callable[[str], Optional[List[Json]]]

# A record is at most 1 MiB when packed, and manifests pack to about a tenth.
_MOST_BYTES = 64 * 1024 * 1024
DAMAGE = (ValueError, OSError, EOFError, zlib.error, KeyError, TypeError, AttributeError)
_METADATA = re.compile(r"^metadata:[ \t]*\r?\n(([ \t]+)\S.*\n?(?:(?:[ \t#].*)?\n)*)", re.MULTILINE)


def summary(item: Json, kind: str, outline: Optional[Outline]) -> Optional[Json]:
    """None if the object is not a record, or one of a revision that a later one has replaced."""
    labels = item["metadata"].get("labels") or {}
    packed = (item.get("data") or {}).get("release")
    if labels.get("owner") != "helm" or not packed or labels.get("status") == "superseded":
        return None
    try:
        record = opened(packed, kind)
        hooks = record.get("hooks") or []
        manifests = [record.get("manifest") or "", *(hook["manifest"] for hook in hooks)]
        return {
            "namespace": record.get("namespace") or "",
            "began": record["info"].get("last_deployed") or "",
            "hooks": [_hook(hook) for hook in hooks],
            "objects": outline("\n---\n".join(manifests)) if outline else None,
        }
    except (*DAMAGE, RecursionError):
        return {"is_damaged": True}


def opened(packed: str, kind: str) -> Json:
    data = base64.b64decode(base64.b64decode(packed) if kind == "Secret" else packed)
    return dict(json.loads(_unpacked(data).decode()))


def _unpacked(data: bytes) -> bytes:
    if data[:2] != b"\x1f\x8b":
        return data
    content = gzip.GzipFile(fileobj=io.BytesIO(data)).read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise ValueError("it is too large for a release")
    return content


def _hook(hook: Json) -> Json:
    block = _METADATA.search(hook["manifest"] + "\n")
    pattern = r"^{}namespace:[ \t]*[\"']?([a-z0-9-]+)"
    found = re.search(pattern.format(block.group(2)), block.group(1), re.M) if block else None
    return {
        "kind": hook["kind"],
        "name": hook["name"],
        "namespace": found.group(1) if found else "",
        "events": hook.get("events") or [],
        "policies": hook.get("delete_policies") or [],
        "last_run": (hook.get("last_run") or {}).get("phase") or "",
    }
