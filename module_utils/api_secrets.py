"""Takes what may be secret out of an API object, before it is kept or leaves a node."""

import base64
import re
from typing import Any, Dict

CONCEALED = "(concealed)"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

_CERTIFICATE = re.compile(
    rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----\n?"
)
_SENSITIVE = r"[\w.-]*(?:passw|token|secret|credential|api[_-]?key)[\w.-]*"
_SENSITIVE_WORD = re.compile(r"(\b{0}=|^--?{0} )\S+".format(_SENSITIVE), re.IGNORECASE)
# Settings that a diagnosis needs, and that only the environment may hold.
_PLAIN_VARIABLES = re.compile(r"TRAEFIK_(ENTRYPOINTS|PROVIDERS_KUBERNETES(CRD|GATEWAY))(?!.*TOKEN)")


def concealed(item: Dict[str, Any], kind: str) -> Dict[str, Any]:
    """Changes the object in place. Of a Secret, only the keys and the certificates stay."""
    metadata = item.get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    if isinstance(annotations, dict):
        for name in annotations:
            # Several tools keep a copy of the whole object in an annotation.
            if name == LAST_APPLIED or (kind == "Secret" and "{" in str(annotations[name])):
                annotations[name] = CONCEALED
    if kind == "Secret":
        for section in ("data", "stringData"):
            values = item.get(section)
            if isinstance(values, dict):
                item[section] = {k: _public(str(v), section == "data") for k, v in values.items()}
            elif values:
                item[section] = CONCEALED
    _conceal_containers(item.get("spec"))
    return item


def _public(value: str, is_encoded: bool) -> str:
    try:
        content = base64.b64decode(value) if is_encoded else value.encode()
    except ValueError:
        return CONCEALED
    public = b"".join(_CERTIFICATE.findall(content))
    if not public:
        return CONCEALED
    return (base64.b64encode(public) if is_encoded else public).decode()


def _conceal_containers(spec: Any) -> None:
    if not isinstance(spec, dict):
        return
    for key in ("template", "jobTemplate", "spec"):
        _conceal_containers(spec.get(key))
    for key in ("containers", "initContainers", "ephemeralContainers"):
        for container in spec[key] if isinstance(spec.get(key), list) else ():
            if isinstance(container, dict):
                _conceal_container(container)


def _conceal_container(container: Dict[str, Any]) -> None:
    for key in ("command", "args"):
        if isinstance(container.get(key), list):
            container[key] = [
                _SENSITIVE_WORD.sub(r"\1" + CONCEALED, word) if isinstance(word, str) else word
                for word in container[key]
            ]
    words = str([container.get("command"), container.get("args")])
    for variable in container["env"] if isinstance(container.get("env"), list) else ():
        if isinstance(variable, dict) and "value" in variable:
            name = str(variable.get("name"))
            is_used = "$({})".format(name) in words and not re.match(_SENSITIVE, name, re.I)
            if not (is_used or _PLAIN_VARIABLES.match(name)):
                variable["value"] = CONCEALED
