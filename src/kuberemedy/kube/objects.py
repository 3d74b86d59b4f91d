"""API objects, from a cluster or from files. Any field of a file's object may be anything."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, TypeVar, cast

from kuberemedy.core import grouping
from kuberemedy.core.kinds import Kind
from kuberemedy.core.snapshot import DryRun

Json = dict[str, Any]
T = TypeVar("T")

# Where these kinds lived before Kubernetes 1.16 and 1.22.
_MOVED = {
    "Deployment": "apps",
    "DaemonSet": "apps",
    "Ingress": "networking.k8s.io",
    "NetworkPolicy": "networking.k8s.io",
}


def dig(value: object, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def mapping(value: object, *path: str) -> Json:
    found = dig(value, *path)
    return found if isinstance(found, dict) else {}


def mappings(value: object, *path: str) -> list[Json]:
    found = dig(value, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def text(value: object, *path: str) -> str:
    found = dig(value, *path) if path else value
    if type(found) is str:
        return found
    return "" if found is None else str(found).lower() if isinstance(found, bool) else str(found)


def texts(value: object, *path: str) -> list[str]:
    found = dig(value, *path)
    return [text(item) for item in found] if isinstance(found, list) else []


def number(value: object, *path: str) -> int | None:
    found = text(value, *path)
    return int(found) if found.isascii() and found.isdigit() and len(found) < 20 else None


def moment(value: object, *path: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text(value, *path)).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


@dataclass(frozen=True)
class Origin:
    """Where in a file an object is."""

    file: str
    # Which of the file's YAML documents.
    document: int
    line: int
    # It is an item of a List.
    is_listed: bool = False


@dataclass(frozen=True, eq=False)
class Object:
    """Its body is never changed: an edit makes a new one."""

    body: Json
    origin: Origin | None = None
    default_namespace: str = "default"

    @cached_property
    def kind(self) -> str:
        return text(self.body, "kind")

    @property
    def api_version(self) -> str:
        return text(self.body, "apiVersion")

    @cached_property
    def group(self) -> str:
        group = self.api_version.rpartition("/")[0]
        return _MOVED.get(self.kind, group) if group == "extensions" else group

    @cached_property
    def name(self) -> str:
        return text(self.body, "metadata", "name")

    @cached_property
    def namespace(self) -> str:
        return text(self.body, "metadata", "namespace") or self.default_namespace

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def labels(self) -> dict[str, str]:
        return {k: text(v) for k, v in mapping(self.body, "metadata", "labels").items()}

    @property
    def annotations(self) -> dict[str, str]:
        return {k: text(v) for k, v in mapping(self.body, "metadata", "annotations").items()}

    def age(self, now: float) -> float:
        """In seconds. It is infinite if the object does not say when it was made."""
        made = moment(self.body, "metadata", "creationTimestamp")
        return now - made.timestamp() if made else float("inf")

    @property
    def spec(self) -> Json:
        return mapping(self.body, "spec")

    @property
    def status(self) -> Json:
        return mapping(self.body, "status")

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


def condition(status: object, name: str) -> Json:
    """The condition of that type, with its status as text in lower case. Empty if it has none."""
    found = (each for each in mappings(status, "conditions") if text(each, "type") == name)
    return next(({**each, "status": text(each, "status").lower()} for each in found), {})


def is_ready(item: Object) -> bool:
    """Of a Node or a Pod."""
    return condition(item.status, "Ready").get("status") == "true"


def data_of(config_map: Object | None) -> Json:
    return mapping(config_map.body, "data") if config_map else {}


@dataclass
class Objects:
    """A cluster's objects, and whether what is missing from them does not exist."""

    is_whole: bool = False
    # The API server's address. Empty for files.
    server: str = ""
    uid: str = ""
    # By resource: the version that is served, or why it could not be read.
    served: Mapping[str, str] = field(default_factory=dict)
    unread: Mapping[str, str] = field(default_factory=dict)
    # By the key of each ApiProbe that was sent.
    answers: Mapping[str, DryRun] = field(default_factory=dict)
    # When they were read, if that is known.
    time: datetime | None = None
    _by_kind: dict[tuple[str, str], dict[str, Object]] = field(default_factory=dict)
    # For the kinds that have no namespace: the key under which a name was first added.
    _keys: dict[tuple[str, str, str], str] = field(default_factory=dict)
    _derived: dict[Hashable, Any] = field(default_factory=dict, compare=False, repr=False)

    def add(self, objects: Iterable[Object]) -> "Objects":
        """A later object replaces an earlier one of its name, as `kubectl apply` would have it."""
        self._derived.clear()
        for each in objects:
            self._by_kind.setdefault((each.group, each.kind), {})[each.key] = each
            self._keys.setdefault((each.group, each.kind, each.name), each.key)
        return self

    def overlaid(self, others: Iterable[Object]) -> "Objects":
        return replace(self, _by_kind={}, _keys={}, _derived={}).add([*self.every(), *others])

    def derived(self, work: Callable[..., T], *given: Hashable) -> T:
        """`work(self, *given)`, done once. The result is shared, and must not be changed."""
        if (work, given) not in self._derived:
            self._derived[work, given] = work(self, *given)
        return cast(T, self._derived[work, given])

    def of(self, kind: Kind, namespace: str | None = None) -> list[Object]:
        if namespace is None:
            return list(self._by_kind.get((kind.group, kind.kind), {}).values())
        return list(self.derived(_by_namespace, kind).get(namespace, ()))

    def labelled(self, kind: Kind, namespace: str, labels: Mapping[str, object]) -> list[Object]:
        """Those in the namespace that have all the labels."""
        index = self.derived(_by_label, kind, namespace)
        wanted = {key: text(value) for key, value in labels.items()}.items()
        fewest = min((index.get(pair, []) for pair in wanted), key=len, default=None)
        if fewest is None:
            return self.of(kind, namespace)
        return [each for each in fewest if wanted <= each.labels.items()]

    def namespaces(self) -> set[str]:
        """Those that any object is in."""
        return self.derived(_namespaces)

    def every(self) -> list[Object]:
        return [each for alike in self._by_kind.values() for each in alike.values()]

    def get(self, kind: Kind, namespace: str, name: str) -> Object | None:
        key = f"{namespace}/{name}"
        if not kind.namespaced:
            key = self._keys.get((kind.group, kind.kind, name), "")
        return self._by_kind.get((kind.group, kind.kind), {}).get(key)

    def has_all(self, *kinds: Kind) -> bool:
        return self.is_whole and not any(kind.resource in self.unread for kind in kinds)

    def why_unknown(self, kind: Kind) -> str:
        if kind.resource in self.unread:
            return f"{kind.resource} could not be read"
        return "it is not in the files"


def _by_namespace(objects: Objects, kind: Kind) -> dict[str, list[Object]]:
    return grouping.index((each.namespace, each) for each in objects.of(kind))


def _by_label(objects: Objects, kind: Kind, namespace: str) -> dict[tuple[str, str], list[Object]]:
    return grouping.index((p, o) for o in objects.of(kind, namespace) for p in o.labels.items())


def _namespaces(objects: Objects) -> set[str]:
    return {each.namespace for each in objects.every()}
