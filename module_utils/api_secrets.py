"""Takes what may be secret out of an API object, before it is kept or leaves a node."""

import base64
import re
from typing import Any, Dict, Sequence

CONCEALED = "(concealed)"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

_CERTIFICATE = re.compile(
    rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----\n?"
)
_SENSITIVE = (
    r"[\w.-]{0,80}"
    r"(?:passw|requirepass|[_-]pass\b|token|secret|credential|a(?:pi|ccess)[_-]?key)[\w.-]{0,80}"
)
_SENSITIVE_WORD = re.compile(
    r"""(\b{0}=|(?:^|\s)--?{0} )(?:"[^"]*"|'[^']*'|[^\s-]\S*)""".format(_SENSITIVE), re.IGNORECASE
)
# Known by their shape, whatever they are called. The group is what comes before the secret.
SHAPES = [
    re.compile(shape)
    for shape in (
        r"""(://[^/\s:@"']*:)(?!WITHHELD)[^/\s"']{1,999}(?=@)""",
        r"""([a-z]:)(?!WITHHELD)[^\s:"'@]{1,200}(?=@(?:tcp|unix)\()""",
        r"""(https?://)[\w-]{20,}(?=@)""",
        r"""([?&](?:\w{0,20}token|password|api_?key|sig|X-Amz-Signature)=)[^\s&"'\\]+""",
        r"(\bBearer |(?i:authorization: (?:basic|bearer|token) ))(?!WITHHELD)[\w.~+/=-]{8,}",
        r"()(?<![\w-])eyJ[\w-]{8,}\.eyJ[\w-]+\.[\w-]*",
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)(?:[\w\s+/=:,\\>#]|-(?!----))*",
    )
]
_LOGIN = re.compile(r"""((?<!\S)(?:-u|--user)[= ]["']?[a-z][\w.@-]*:)(?!WITHHELD)[^\s"']+""", re.I)
_SECRET_KEY = r"(?:passw(?:or)?d|token|secret|key-data|(?:api|access|certificate)[_-]?key)"
_SECRET_LINE = re.compile(
    r"""({}["']?[ \t]*[:=][ \t]*)("[^"]*"|[^\s,}}]+)""".format(_SECRET_KEY), re.I
)
_MAY_HAVE_A_SHAPE = re.compile(r"://|@tcp|@unix|[?&]|Bearer |(?i:authorization:)|eyJ|-----BEGIN")
# These hold names, whatever their keys are called.
_NAMES = ("metadata", "selector", "matchLabels", "nodeSelector")
# Settings that a diagnosis needs, and that only the environment may hold.
_PLAIN_VARIABLES = re.compile(r"TRAEFIK_(ENTRYPOINTS|PROVIDERS_KUBERNETES(CRD|GATEWAY))(?!.*TOKEN)")


def concealed(item: Dict[str, Any], kind: str) -> Dict[str, Any]:
    """Changes the object in place. Of a Secret, only the keys and the certificates stay."""
    _conceal_annotations(item.get("metadata"), kind)
    if kind == "Secret":
        for section in ("data", "stringData"):
            values = item.get(section)
            if isinstance(values, dict):
                item[section] = {k: _public(str(v), section == "data") for k, v in values.items()}
            elif values:
                item[section] = CONCEALED
    _conceal_containers(item.get("spec"))
    if kind not in ("Secret", "ConfigMap"):
        _conceal_by_key(item)
    _conceal_by_shape(item)
    return item


def _conceal_annotations(metadata: Any, kind: str = "") -> None:
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    if isinstance(annotations, dict):
        for name in annotations:
            # Several tools keep a copy of the whole object in an annotation.
            is_copy = re.search(r"/(last-applied.*|original.*|applied)$", name)
            is_named = re.search(
                r"(passw(or)?d|token|credentials|(api|access)[_-]?key)$", name, re.I
            )
            if is_copy or is_named or (kind == "Secret" and "{" in str(annotations[name])):
                annotations[name] = CONCEALED


def conceal_entries(config_map: Dict[str, Any], kept: Sequence[str]) -> None:
    """All but those whose `key=value` matches one of the patterns."""
    config_map.pop("binaryData", None)
    data = config_map.get("data")
    for key, value in data.items() if isinstance(data, dict) else ():
        if not any(re.match(pattern, "{}={}".format(key, value)) for pattern in kept):
            config_map["data"][key] = CONCEALED
        elif "\n" in str(value) or "{" in str(value):
            config_map["data"][key] = _SECRET_LINE.sub(r'\1"{}"'.format(CONCEALED), str(value))


def masked(words: str) -> str:
    return without_logins(without_keys(_SENSITIVE_WORD.sub(r"\1" + CONCEALED, words)))


def without_logins(text: str) -> str:
    """Without the password of `--user NAME:PASSWORD`, as curl and etcdctl take it."""
    return _LOGIN.sub(r"\1" + CONCEALED, text)


def without_keys(text: str) -> str:
    """Without private keys, bearer tokens and the passwords in URLs. No line is lost or joined."""
    for shape in SHAPES:
        text = shape.sub(_in_place_of_a_key, text)
    return text


def _in_place_of_a_key(found: Any) -> str:
    before, secret = found.group(1), found.group(0)[len(found.group(1)) :]
    if "\n" not in secret:
        return str(before + CONCEALED * bool(secret))
    return str(before + re.sub(r"[^\s#>]+", CONCEALED, secret))


def _conceal_by_shape(value: Any) -> None:
    is_list = isinstance(value, list)
    for key, each in enumerate(value) if is_list else value.items():
        if isinstance(each, (list, dict)):
            _conceal_by_shape(each)
        elif isinstance(each, str) and _MAY_HAVE_A_SHAPE.search(each):
            value[key] = without_keys(each)


def _conceal_by_key(value: Any) -> None:
    for each in value if isinstance(value, list) else ():
        _conceal_by_key(each)
    for key, each in value.items() if isinstance(value, dict) else ():
        # YAML reads a password of digits as a number.
        pattern = {str: _SECRET_KEY + "$", int: "passw(or)?d$"}.get(type(each))
        if key == "httpHeaders":
            value[key] = []
        elif pattern and re.search(pattern, str(key), re.I):
            value[key] = CONCEALED
        elif key not in _NAMES:
            _conceal_by_key(each)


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
    _conceal_annotations(spec.get("metadata"))
    for key in ("template", "jobTemplate", "spec"):
        _conceal_containers(spec.get(key))
    for key in ("containers", "initContainers", "ephemeralContainers"):
        for container in spec[key] if isinstance(spec.get(key), list) else ():
            if isinstance(container, dict):
                _conceal_container(container)


def _concealed_word(before: str, word: Any) -> Any:
    is_value = re.fullmatch("--?" + _SENSITIVE, before, re.IGNORECASE) and str(word)[:1] != "-"
    if is_value or not isinstance(word, str):
        return CONCEALED if is_value else word
    if before in ("-u", "--user"):
        return without_logins("-u " + word)[len("-u ") :]
    # A script may write a file of settings.
    return _SECRET_LINE.sub(r"\1" + CONCEALED, masked(word))


def _conceal_commands(holder: Dict[str, Any]) -> None:
    """A container's own, and those of its probes and its lifecycle."""
    for key, value in holder.items():
        if isinstance(value, dict):
            _conceal_commands(value)
        elif key in ("command", "args") and isinstance(value, list):
            pairs = zip(["", *value], value)
            holder[key] = [_concealed_word(str(before), word) for before, word in pairs]


def _conceal_container(container: Dict[str, Any]) -> None:
    _conceal_commands(container)
    words = str([container.get("command"), container.get("args")])
    for variable in container["env"] if isinstance(container.get("env"), list) else ():
        if isinstance(variable, dict) and "value" in variable:
            name = str(variable.get("name"))
            is_used = "$({})".format(name) in words and not re.match(_SENSITIVE, name, re.I)
            if not (is_used or _PLAIN_VARIABLES.match(name)):
                variable["value"] = CONCEALED
