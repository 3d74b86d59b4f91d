"""Gateway API's permissions: who may attach to a listener, and who may use a Service."""

from collections.abc import Iterator

from kuberemedy.areas.ingress.model import hops
from kuberemedy.areas.ingress.model.exposures import Target
from kuberemedy.areas.ingress.model.hops import Hop
from kuberemedy.areas.ingress.model.kinds import REFERENCE_GRANT
from kuberemedy.kube import edits, selectors
from kuberemedy.kube.objects import Json, Object, Objects, mapping, mappings, text


def admits(allowed: Json, holder: Object, namespace: str, objects: Objects) -> bool | None:
    origin = text(allowed, "from") or "Same"
    if origin == "Selector":
        return selectors.selects_namespace(mapping(allowed, "selector"), namespace, objects)
    return origin == "All" or (origin == "Same" and namespace == holder.namespace)


def attachment(
    objects: Objects, holder: Object, found: Json, kind: str, namespace: str, what: str
) -> Iterator[Hop]:
    allowed = mapping(found, "allowedRoutes")
    kinds = [text(each, "kind") for each in mappings(allowed, "kinds")]
    is_allowed = admits(mapping(allowed, "namespaces"), holder, namespace, objects)
    whose = f"the listener {text(found, 'name')} of {holder}"
    if is_allowed is False or (kinds and kind not in kinds):
        message = f"allowedRoutes of {whose} refuses {what} from the namespace {namespace}"
        remedy = "Ask the Gateway's owner to allow the route in allowedRoutes."
        yield hops.broken("attachment", "ingress.reference-not-allowed", message, remedy)
    elif is_allowed is None:
        yield hops.unknown("attachment", f"{whose} needs the labels of Namespace {namespace}")


def reference_grant(objects: Objects, holder: Object, target: Target) -> Iterator[Hop]:
    origin = {"kind": holder.kind, "namespace": holder.namespace}
    if target.namespace == holder.namespace or any(
        any(edits.holds(each, origin) for each in mappings(grant.spec, "from"))
        and any(
            text(each, "kind") == "Service" and text(each, "name") in ("", target.name)
            for each in mappings(grant.spec, "to")
        )
        for grant in objects.of(REFERENCE_GRANT, target.namespace)
    ):
        return
    message = f"no ReferenceGrant in {target.namespace} lets {holder} use Service {target.service}"
    if objects.has_all(REFERENCE_GRANT):
        remedy = "Add a ReferenceGrant, or move the route to the Service's namespace."
        yield hops.broken("reference", "ingress.reference-not-allowed", message, remedy)
    else:
        yield hops.unknown("reference", f"in what was read, {message}")
