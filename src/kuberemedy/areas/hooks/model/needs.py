"""What a pod cannot do without."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from kuberemedy.areas.hooks.model import commands
from kuberemedy.areas.hooks.model.release import CLAIM, RUNNERS, Item, Key, Release
from kuberemedy.kube import scripts
from kuberemedy.kube.objects import Json, dig, mapping, mappings, text, texts

WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Pod")
RIGHTS = ("Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding")
_HOLD_NOTHING = (*RUNNERS, *RIGHTS, "NetworkPolicy", "PodSecurityPolicy")
_OPEN_TO_ALL = ("api-resources", "api-versions", "auth", "config", "explain", "version")
# Kubernetes makes these itself.
_BUILT_IN = (
    ("ServiceAccount", "default"),
    ("ConfigMap", "kube-root-ca.crt"),
    ("PriorityClass", "system-cluster-critical"),
    ("PriorityClass", "system-node-critical"),
)
_BEFORE_A_JOB = r"""(?i)(?<![a-z])jobs?(?:\.batch|-wr|-we|_name|-name)?[/ =]+["']?"""


@dataclass(frozen=True)
class Need:
    # It is met if every object of any one of these exists.
    ways: tuple[tuple[Key, ...], ...]
    # What happens without it.
    effect: str
    # False if the manifest cannot show that the pod depends on it.
    is_certain: bool = True

    @property
    def keys(self) -> list[Key]:
        return list(dict.fromkeys(key for way in self.ways for key in way))


def pod_of(item: Item) -> Json:
    spec = item.object.spec
    if item.key.kind == "Pod":
        return spec
    return mapping(mapping(spec, "jobTemplate", "spec") or spec, "template", "spec")


def containers(item: Item) -> list[Json]:
    return [*mappings(pod_of(item), "initContainers"), *mappings(pod_of(item), "containers")]


def account(item: Item) -> Key:
    pod = pod_of(item)
    name = text(pod, "serviceAccountName") or text(pod, "serviceAccount") or "default"
    return Key("ServiceAccount", item.key.namespace, name)


@lru_cache(maxsize=4096)
def of(item: Item, release: Release) -> tuple[Need, ...]:
    if not pod_of(item):
        return ()
    found = [
        Need(((Key.of(kind, item.key.namespace, name),),), effect, is_certain)
        for kind, name, effect, is_certain in references(item)
        if name and (kind, name) not in _BUILT_IN
    ]
    if item.is_hook:
        found += [*_permissions(item, release), *_services(item, release)]
    else:
        found += _awaited(item, release)
    return tuple(dict.fromkeys(found))


def uses(item: Item, key: Key, release: Release) -> bool:
    return any(key in need.keys for need in of(item, release))


def references(item: Item, *, optional: bool = False) -> Iterator[tuple[str, str, str, bool]]:
    """The kind and name of each, what happens without it, and whether that is certain."""
    pod, name = pod_of(item), account(item).name
    yield "ServiceAccount", name, f'no pod can be created: serviceaccount "{name}" not found', True
    yield "PriorityClass", text(pod, "priorityClassName"), "no pod can be created", True
    if item.is_hook:
        yield "Namespace", item.key.namespace, "Helm cannot create the hook", False
    for secret in mappings(pod, "imagePullSecrets"):
        yield "Secret", text(secret, "name"), "a private image cannot be pulled", False
    sources = []
    for volume in mappings(pod, "volumes"):
        yield (
            CLAIM,
            text(volume, "persistentVolumeClaim", "claimName"),
            "the pod stays Pending",
            True,
        )
        if optional or _is_mounted(item, text(volume, "name")):
            sources += [volume, *mappings(volume, "projected", "sources")]
    for container in containers(item):
        sources += mappings(container, "envFrom")
        sources += [mapping(variable, "valueFrom") for variable in mappings(container, "env")]
    for source in sources:
        for kind, field in (("ConfigMap", "configMap"), ("Secret", "secret")):
            for each in (mapping(source, field + suffix) for suffix in ("", "Ref", "KeyRef")):
                if optional or each.get("optional") is not True:
                    wanted = text(each, "name") or text(each, "secretName")
                    yield kind, wanted, "the container never starts", True


def _is_mounted(item: Item, volume: str) -> bool:
    """The kubelet leaves alone a volume that no container uses."""
    mounts = (mount for each in containers(item) for mount in mappings(each, "volumeMounts"))
    return any(text(mount, "name") == volume for mount in mounts)


def _permissions(item: Item, release: Release) -> Iterator[Need]:
    if pod_of(item).get("automountServiceAccountToken") is False:
        return
    bindings = release.of("RoleBinding", "ClusterRoleBinding")
    grants = [(each.key, role_of(each)) for each in bindings if _binds(each, account(item))]
    calls = [call for container in containers(item) for call in commands.calls(container)]
    calls = [call for call in calls if call.command not in _OPEN_TO_ALL]
    # A script may go on after a refusal, so only the plain case is certain.
    is_forgiving = any("||" in commands.line(container) for container in containers(item))
    is_explained = False
    for call in calls:
        if ways := tuple(way for way in grants if _may_grant(way[1], call, release)):
            is_explained = True
            asked = f"kubectl {call.command} {call.resource}".strip()
            yield Need(ways, f"`{asked}` is forbidden", not is_forgiving)
    if grants and not is_explained:
        yield Need(tuple(grants), "the API server refuses all its requests", False)
    # A binding that is a hook of the Job's own phase is evidently meant for it.
    for way in () if is_explained else grants:
        if any(set(each.events) & set(item.events) for each in release.makers(way[0])):
            yield Need((way,), "the pod lacks the permissions of that role", False)


def role_of(binding: Item) -> Key:
    reference = mapping(binding.object.body, "roleRef")
    return Key.of(text(reference, "kind"), binding.key.namespace, text(reference, "name"))


def _binds(binding: Item, wanted: Key) -> bool:
    aliases = [
        ("Group", f"system:serviceaccounts:{wanted.namespace}"),
        ("User", f"system:serviceaccount:{wanted.namespace}:{wanted.name}"),
    ]
    return any(
        (text(each, "kind"), text(each, "namespace") or binding.key.namespace, text(each, "name"))
        == wanted
        or (text(each, "kind"), text(each, "name")) in aliases
        for each in mappings(binding.object.body, "subjects")
    )


def _may_grant(role: Key, call: commands.Call, release: Release) -> bool:
    defined = release.makers(role)
    if not defined or not call.verbs or dig(defined[0].object.body, "aggregationRule"):
        return True
    return any(
        {"*", *call.verbs} & {*texts(rule, "verbs")}
        and {"*", call.resource} & {name.partition("/")[0] for name in texts(rule, "resources")}
        for each in defined
        for rule in mappings(each.object.body, "rules")
    )


def _words(container: Json) -> str:
    values = (f"{text(each, 'name')}={text(each, 'value')}" for each in mappings(container, "env"))
    return " ".join([commands.line(container), *values])


def _services(item: Item, release: Release) -> Iterator[Need]:
    words = " ".join(
        scripts.without_certificate_names([_words(each)], text(each, "image"))[0]
        for each in containers(item)
    )
    for service in (each for each in release.of("Service") if each.key.name in words):
        name = re.escape(service.key.name)
        as_host = rf"(?://|@|HOST\w*=|\s-h |\bnc (?:-\w+ )*){name}(?![\w-])"
        if re.search(rf"{as_host}|(?<![\w./-]){name}(:\d|\.[\w-]+\.svc)", words):
            yield Need(((service.key,),), "the pod cannot reach that Service", False)


def _awaited(item: Item, release: Release) -> Iterator[Need]:
    """The hook Jobs that an init container names, or that another one waits for."""
    first = mappings(pod_of(item), "initContainers")
    for container in containers(item):
        if container not in first and all(c.command != "wait" for c in commands.calls(container)):
            continue
        words = _words(container)
        for job in release.of("Job"):
            name = re.escape(job.key.name)
            is_named = job.key.name in words and re.search(
                rf"{_BEFORE_A_JOB}{name}(?![\w-])", words
            )
            if job.is_hook and (is_named or _asks_for(container, job)):
                yield Need(((job.key,),), f"the container {text(container, 'name')} keeps waiting")


def _asks_for(container: Json, job: Item) -> bool:
    """With kubectl, by its name or by its labels."""
    found = re.search(r"(?:-l|--selector)[ =][\"']?([\w./=,-]+)", commands.line(container))
    labels = dict(pair.partition("=")[::2] for pair in found[1].split(",")) if found else {}
    is_picked = bool(labels) and labels.items() <= job.object.labels.items()
    return any(
        call.resource == "jobs" and (is_picked or job.key.name in call.operands)
        for call in commands.calls(container)
    )


def is_safe_to_recreate(item: Item, release: Release) -> bool:
    """Whether deleting it, and making it again from its manifest, is known to lose nothing."""
    if item.key.kind not in ("ConfigMap", "Secret", "ServiceAccount"):
        return item.key.kind in _HOLD_NOTHING
    return not is_named_by_others(item, release)


def is_named_by_others(item: Item, release: Release) -> bool:
    """Anything that names it may be using it, except RBAC objects and hooks that end."""
    if item.annotations.get("helm.sh/resource-policy") == "keep":
        return True
    word = re.compile(rf"(?<![\w.-]){re.escape(item.key.name)}(?![\w.-])")
    for other in release.items:
        is_passing = other.is_hook and other.key.kind in (*RUNNERS, "ServiceAccount", "ConfigMap")
        if other.key != item.key and other.key.kind not in RIGHTS and not is_passing:
            body = {k: v for k, v in other.object.body.items() if k != "metadata"}
            own = {k: v for k, v in other.annotations.items() if not k.startswith("helm.sh/")}
            if word.search(json.dumps([body, own], default=str)):
                return True
    return False
