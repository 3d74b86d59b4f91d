"""Keeps of an API object only what an area reads, before it is stored or leaves a node."""

import json
import re
from functools import lru_cache
from typing import Any, Callable, Dict, List, Optional, Sequence, Set, Tuple

from . import api_containers, api_secrets, helm_records, redaction, settings_text
from .api_containers import BLANK
from .redaction import REDACTED

Json = Dict[str, Any]

_METADATA = """name generateName namespace uid resourceVersion generation creationTimestamp
    deletionTimestamp labels annotations finalizers ownerReferences managedFields.manager"""
_OF_EVERY_OBJECT = (
    "apiVersion",
    "kind",
    "helmRecord",
    *("metadata." + n for n in _METADATA.split()),
)
# The annotations that say who owns an object.
_OWNERS = (
    r"(meta\.)?helm\.sh/.*",
    r"argocd\.argoproj\.io/(tracking-id|instance)",
    r"objectset\.rio\.cattle\.io/hash",
    r"kuberemedy/.*",
)
_SWITCHES = ("true", "false", "enabled", "disabled")
_POLICY_GROUPS = ("admissionregistration.k8s.io", "kyverno.io", "policies.kyverno.io")
_TEMPLATES = ("spec", "template", "jobTemplate", "infrastructure")
# The events that say why a pod does not start.
_REASONS = """FailedCreate FailedScheduling FailedMount FailedAttachVolume FailedCreatePodSandBox
    NetworkNotReady Unhealthy ProvisioningFailed"""
_MESSAGE_LENGTH = 600


def rank(want: Json) -> int:
    """Objects are filtered in this order, since some say what is read of later ones."""
    if want["group"] in _POLICY_GROUPS:
        return 0
    return {"Service": 1, "ConfigMap": 3}.get(want["kind"], 2)


class Filter:
    """For the objects of one cluster. A `want` has the fields of a Kind."""

    def __init__(
        self,
        outline: Callable[[List[str], str], List[str]] = api_containers.blanks,
        mentions: Callable[[Any], List[str]] = lambda _: [],
    ) -> None:
        """`mentions` gives the names that are left in the place of a value that is not kept."""
        self._outline, self._mentions = outline, mentions
        # The words of all policies, and of those that may look into an object that is deleted.
        self._of_policies: Set[str] = set()
        self._of_deletes: Set[str] = set()
        self._webhook_services: Set[Tuple[str, str]] = set()
        self._webhook_ports: Dict[str, Set[str]] = {}
        self._named_by_flags: Set[str] = set()
        self._parameters: Set[Tuple[str, str]] = set()

    def keep(self, item: Json, want: Json) -> Json:
        """A copy."""
        paths = (*_OF_EVERY_OBJECT, *(want["fields"] or ["*"]))
        kept: Json = self._fields(item, _tree(paths))
        if not isinstance(kept.get("metadata", {}), dict):
            kept["metadata"] = {}
        if want["kind"] in ("Secret", "ConfigMap"):
            record = helm_records.summary(_as_record(item), want["kind"], want.get("outline"))
            kept.update({"helmRecord": record} if record else {})
        if want["kind"] == "Event":
            kept["message"] = _of_event(kept)
        elif want["kind"] == "Pod":
            _narrow_last_words(_mapping(kept, "status"))
        self._learn(kept, want)
        self._texts(kept, want, self._webhook_ports.get(_place(kept)[0], set()))
        for section in {"data", "binaryData"} & set(kept) if want["kind"] == "ConfigMap" else ():
            kept[section] = self._entries(kept[section], want, _place(kept))
        return api_secrets.redacted(kept, want["kind"])

    def _fields(self, value: Any, tree: Optional[Json]) -> Any:
        if isinstance(value, list):
            return [self._fields(each, tree) for each in value]
        if not isinstance(value, dict):
            return BLANK if tree and value else value
        kept = {}
        for key, each in value.items():
            if not tree or key in tree or "*" in tree:
                kept[key] = self._fields(each, tree and tree.get(key))
            elif key in self._of_deletes:
                kept[key] = self._for_policies(each)
            elif self._mentions(each):
                kept[key] = self._instead(each, BLANK)
        return kept

    def _for_policies(self, value: Any) -> Any:
        """The mark tells a policy's check that it does not have the whole object."""
        if isinstance(value, list):
            return [self._for_policies(each) for each in value]
        if isinstance(value, dict):
            return {k: self._for_policies(v) for k, v in value.items() if k in self._of_deletes}
        return REDACTED if isinstance(value, str) and value not in self._of_deletes else value

    def _instead(self, value: Any, mark: str) -> str:
        return " ".join([mark, *self._mentions(value)])

    def _learn(self, item: Json, want: Json) -> None:
        if rank(want) == 0:
            text = json.dumps([item.get("spec"), item.get("webhooks")])
            words = {*re.findall(r"\w+", text), *re.findall(r"[\w./*-]+", text)}
            self._of_policies |= words
            if "spec" in item and re.search(r'DELETE|oldObject|"deny"', text):
                self._of_deletes |= words
            if _mapping(_mapping(item, "spec"), "paramRef").get("name"):
                self._parameters.add(_place({"metadata": item["spec"]["paramRef"]}))
            for webhook in _list(item.get("webhooks")):
                service = _mapping(_mapping(webhook, "clientConfig"), "service")
                self._webhook_services.add(_place({"metadata": service}))
        elif want["kind"] == "Service" and _place(item) in self._webhook_services:
            ports = _list(_mapping(item, "spec").get("ports"))
            numbers = {str(each.get("targetPort") or each.get("port")) for each in ports}
            self._webhook_ports.setdefault(_place(item)[0], set()).update(numbers)

    def _texts(self, holder: Json, want: Json, ports: Set[str]) -> None:
        """Annotations and containers, of an object and of the templates in it."""
        for place in (holder, _mapping(holder, "metadata")):
            if place.get("annotations"):
                is_read = _any_of((*_OWNERS, *want["annotations"]))
                given = _mapping(place, "annotations").items()
                place["annotations"] = {k: self._annotation(k, v, is_read(k)) for k, v in given}
        for key in ("containers", "initContainers", "ephemeralContainers"):
            for container in _list(holder.get(key)):
                self._container(container, want, ports)
        for key in _TEMPLATES:
            if isinstance(holder.get(key), dict):
                self._texts(holder[key], want, ports)

    def _annotation(self, name: str, value: Any, is_read: Any) -> Any:
        if is_read or name in self._of_policies:
            return value
        if not isinstance(value, str):
            return type(value)()
        if value in _SWITCHES or value in self._of_policies:
            return value
        return self._instead(value, BLANK)

    def _container(self, container: Json, want: Json, ports: Set[str]) -> None:
        flags, variables = _any_of(tuple(want["flags"])), _any_of(tuple(want["variables"]))
        asked = {
            k: container[k] for k in self._of_deletes & {"command", "args", "env"} & {*container}
        }
        before = json.dumps(asked)
        wanted = api_containers.Wanted(flags, variables, ports, self._outline)
        words = api_containers.narrow(container, wanted)
        self._named_by_flags.update(word.rpartition("/")[2] for word in words)
        if json.dumps({key: container[key] for key in asked}) != before:
            container["redacted"] = REDACTED

    def _entries(self, data: Any, want: Json, place: Tuple[str, str]) -> Any:
        if not isinstance(data, dict):
            return data and REDACTED
        name = place[1]
        is_named = name in self._named_by_flags or _any_of(tuple(want["names"]))(name)
        is_read = _any_of((*want["entries"], *(want["entries_if_named"] if is_named else ())))
        kept = {}
        for key, value in data.items():
            if place in self._parameters and key in self._of_deletes:
                kept[key] = redaction.of_variable(key, str(value))
            elif not is_read("{}={}".format(key, value)):
                kept[key] = self._instead(value, REDACTED)
            elif key.endswith((".yaml", ".yml", ".toml")):
                is_setting = _any_of(tuple(want["settings"]))
                kept[key] = settings_text.outline(str(value), key.endswith(".toml"), is_setting)
            else:
                kept[key] = value
        return kept


@lru_cache(maxsize=None)
def _tree(paths: Sequence[str]) -> Json:
    """By key, what is kept within it: None for all of it."""
    below: Dict[str, List[str]] = {}
    for path in paths:
        key, _, rest = path.partition(".")
        below.setdefault(key, []).append(rest)
    return {key: _tree(tuple(rest)) if all(rest) else None for key, rest in below.items()}


@lru_cache(maxsize=None)
def _any_of(patterns: Sequence[str]) -> Callable[[str], Any]:
    return re.compile("|".join(patterns) or "(?!)", re.DOTALL).fullmatch


def _of_event(event: Json) -> str:
    message = str(event.get("message") or "")
    if event.get("reason") not in _REASONS.split():
        return ""
    # The rest may be the output of a probe's command.
    if event["reason"] == "Unhealthy" and not re.search("failed: (Get|HTTP|dial) ", message):
        return message.partition(":")[0]
    return redaction.of_text(message)[:_MESSAGE_LENGTH]


def _narrow_last_words(status: Json) -> None:
    """A container's last message may be its log. It is kept only if the container is down."""
    for each in _list(status.get("containerStatuses")) + _list(status.get("initContainerStatuses")):
        for state in ("state", "lastState"):
            ended = _mapping(_mapping(each, state), "terminated")
            message = ended.pop("message", None)
            if message and ended.get("exitCode") and not each.get("ready"):
                ended["message"] = redaction.of_text(str(message))[-_MESSAGE_LENGTH:]


def _as_record(item: Json) -> Json:
    """Any field of a file's object may be anything."""
    labels = _mapping(_mapping(item, "metadata"), "labels")
    return {"metadata": {"labels": labels}, "data": _mapping(item, "data")}


def _place(item: Json) -> Tuple[str, str]:
    metadata = _mapping(item, "metadata")
    return str(metadata.get("namespace") or "default"), str(metadata.get("name"))


def _mapping(holder: Json, key: str) -> Json:
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> List[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
