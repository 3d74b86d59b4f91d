"""The rules that Kyverno generates for pod controllers from a rule for Pods."""

import json
import re
from collections.abc import Iterator

from kuberemedy.areas.admission.model.kyverno import selecting
from kuberemedy.kube.objects import Json, Object, dig, mapping, mappings, texts

ANNOTATION = "pod-policies.kyverno.io/autogen-controllers"
_RESOURCES = {
    "apps": ("daemonsets", "deployments", "replicasets", "statefulsets"),
    "batch": ("jobs", "cronjobs"),
}
_KINDS = "DaemonSet,Deployment,Job,StatefulSet,ReplicaSet,ReplicationController,CronJob"
_READS_THE_OBJECT = re.compile(r"\b(object|oldObject)\.(spec|metadata)")


def rules(policy: Object) -> Iterator[Json]:
    written = mappings(policy.spec, "rules")
    if any(map(_turns_it_off, written)):
        return
    chosen = policy.annotations.get(ANNOTATION, "all")
    kinds = [k for k in _KINDS.split(",") if chosen == "all" or k in chosen.split(",")]
    by_prefix = {
        "autogen": [kind for kind in kinds if kind != "CronJob"],
        "autogen-cronjob": [kind for kind in kinds if kind == "CronJob"],
    }
    for rule in written:
        matched, excluded = (_kinds(rule, part) for part in ("match", "exclude"))
        if not _has_pods(matched) or (excluded and not _has_pods(excluded)):
            continue
        for prefix, own in (each for each in by_prefix.items() if each[1]):
            made = {**_copy(rule), "name": f"{prefix}-{rule.get('name')}"[:63]}
            for each in (*_resources(made, "match"), *_resources(made, "exclude")):
                if _has_pods(texts(each, "kinds")):
                    each["kinds"] = own
            yield made


def cel_policy(policy: Object) -> Object | None:
    """A ValidatingPolicy for pods alone, as it applies to their controllers."""
    constraints = mapping(policy.spec, "matchConstraints")
    written = mappings(constraints, "resourceRules")
    selectors = (mapping(constraints, key) for key in ("namespaceSelector", "objectSelector"))
    if len(written) != 1 or any(any(each.values()) for each in selectors):
        return None
    rule, keys = written[0], ("apiGroups", "apiVersions", "resources", "resourceNames")
    is_for_pods = [texts(rule, key) for key in keys] == [[""], ["v1"], ["pods"], []]
    if not is_for_pods or constraints.get("excludeResourceRules"):
        return None
    chosen = dig(policy.spec, "autogen", "podControllers", "controllers")
    made = [
        {**rule, "apiGroups": [group], "resources": [name]}
        for group, names in _RESOURCES.items()
        for name in names
        if not isinstance(chosen, list) or name in chosen
    ]
    spec = {**_copy(policy.spec), "matchConstraints": {"resourceRules": made}}
    return Object({**policy.body, "spec": spec}, None, policy.namespace) if made else None


def reads_the_object(written: object) -> bool:
    """Kyverno points those paths at the pod's template, in a way that differs between releases."""
    return bool(_READS_THE_OBJECT.search(json.dumps(written, default=str)))


def _copy(written: Json) -> Json:
    return dict(json.loads(json.dumps(written, default=str)))


def _turns_it_off(rule: Json) -> bool:
    """One such rule is enough for the whole policy."""
    return bool(
        isinstance(rule.get("generate"), dict) or "patchesJson6902" in str(rule.get("mutate"))
    ) or any(
        any(each.get(key) for key in ("name", "names"))
        or any(each.get(key) is not None for key in ("selector", "annotations"))
        or (len(texts(each, "kinds")) > 1 and _has_pods(texts(each, "kinds")))
        for each in (*_resources(rule, "match"), *_resources(rule, "exclude"))
    )


def _resources(rule: Json, part: str) -> list[Json]:
    return [mapping(each, "resources") for each in selecting.blocks(mapping(rule, part))]


def _kinds(rule: Json, part: str) -> list[str]:
    return [kind for each in _resources(rule, part) for kind in texts(each, "kinds")]


def _has_pods(kinds: list[str]) -> bool:
    return any(kind.rpartition("/")[2] == "Pod" for kind in kinds)
