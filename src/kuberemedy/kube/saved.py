"""Keeps a deleted object that holds a secret out of the journal, which people pass around."""

import json
import secrets
from typing import Any

from kuberemedy import storage
from kuberemedy.errors import KuberemedyError
from kuberemedy.kube.objects import Json, text
from kuberemedy.kube.shared import api_secrets
from kuberemedy.run.folder import runs_folder


def set_apart(inverses: list[Json]) -> dict[str, Any]:
    """For the journal: the changes, and where they are whole if something had to be left out."""
    shown = json.loads(json.dumps(inverses))
    for body in filter(None, (each.get("create") for each in shown)):
        api_secrets.concealed(body, text(body, "kind"))
    if shown == json.loads(json.dumps(inverses)):
        return {"objects": inverses}
    path = runs_folder().with_name("saved") / f"objects-{secrets.token_hex(8)}.json"
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise KuberemedyError(f"cannot save it in {path.parent}: {error.strerror}") from None
    storage.write_json(path, inverses, indent=1)
    return {"objects": shown, "saved": str(path)}


def whole(inverse: dict[str, Any]) -> dict[str, Any]:
    if "saved" not in inverse:
        return inverse
    try:
        return {**inverse, "objects": json.loads(storage.read_bytes(inverse["saved"]))}
    except ValueError:
        raise KuberemedyError(f"{inverse['saved']} is damaged") from None
