"""What a Node object says."""

from kuberemedy.kube.objects import Object, mappings, text


def node_addresses(node: Object | None, *types: str) -> list[str]:
    """Of those types, or of any."""
    entries = mappings(node.status, "addresses") if node else []
    return [text(each, "address") for each in entries if not types or text(each, "type") in types]


def internal_addresses(node: Object | None) -> list[str]:
    return node_addresses(node, "InternalIP")
