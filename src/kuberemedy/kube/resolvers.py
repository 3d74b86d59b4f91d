"""The name servers in a resolv.conf."""


def is_loopback(server: str) -> bool:
    """In a pod, such an address is the pod itself and not the node."""
    return server.startswith("127.") or server == "::1"
