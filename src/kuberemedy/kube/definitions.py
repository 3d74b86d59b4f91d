"""What a CustomResourceDefinition defines."""

from kuberemedy.core.kinds import Kind
from kuberemedy.kube.objects import Object, mappings, text


def kind_of(definition: Object) -> Kind:
    spec = definition.spec
    names = text(spec, "names", "kind"), text(spec, "names", "plural"), text(spec, "group")
    return Kind(*names, namespaced=text(spec, "scope") != "Cluster")


def served(definition: Object | None) -> list[str]:
    versions = mappings(definition.spec, "versions") if definition else ()
    return [text(each, "name") for each in versions if each.get("served") is not False]
