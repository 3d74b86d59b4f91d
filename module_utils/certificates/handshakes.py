"""Verifies a new certificate against the program that serves it, or that must accept it."""

from contextlib import suppress
from typing import Callable, Dict

from ..agent.system import NodeError, own_process, wait_for
from ..host import tls
from ..host.kubelet_watch import left_to_diagnosis
from ..kube import api_attempt, api_relay, own_api_server
from ..kube.api_reading import UnreachableError
from ..staticpod import kubelet
from .leaves import Leaf, fingerprint
from .pairs import Kubeconfig

ADMINISTRATORS = "/etc/kubernetes/admin.conf"
_RELOAD_SECONDS = 70
_NOT_RUNNING = "openssl accepts it. {} is not running, and will read it when it starts"
_REFUSED = "refused the TLS handshake"


def verify(leaf: Leaf) -> str:
    """Raises NodeError if the certificate is refused, or if the old one is still served."""
    return _CHECKS.get(leaf.order["check"], lambda _: "openssl accepts it")(leaf)


def _served_by_api_server(leaf: Leaf) -> str:
    return _served(leaf, "kube-apiserver", own_api_server.address())


def _served_by_etcd(leaf: Leaf) -> str:
    return _served(leaf, "etcd", leaf.order["url"])


def _served(leaf: Leaf, program: str, url: str) -> str:
    wanted = fingerprint(leaf.pair.certificate)
    with leaf.pair.as_file() as path:
        if not tls.served(url, pair=(path, path)):
            return _NOT_RUNNING.format(program).replace("running", "listening")

        def is_loaded() -> bool:
            return fingerprint(tls.served(url, pair=(path, path))) in (wanted, "")

        if not wait_for(is_loaded, _RELOAD_SECONDS):
            raise NodeError("{} still serves the old {}".format(program, leaf.path))
    return "{} presents it in a handshake".format(program)


def _accepted_by(program: str, route: str) -> Callable[[Leaf], str]:
    def check(leaf: Leaf) -> str:
        if not own_process(program):
            return _NOT_RUNNING.format(program)
        with leaf.pair.as_file() as path:
            try:
                status = tls.status(leaf.order["url"] + route, (path, path))
            except NodeError as error:
                if _REFUSED in str(error):
                    raise NodeError("{} refuses {}: {}".format(program, leaf.path, error)) from None
                return "openssl accepts it. {} did not answer: {}".format(program, error)
        if status == 401:
            raise NodeError("{} refuses {} (HTTP 401)".format(program, leaf.path))
        return "{} answers a request that is made with it".format(program)

    return check


def _used_for_kubelets(leaf: Leaf) -> str:
    """The API server keeps its connection to a kubelet, and with it the old certificate.

    A request for an upgrade needs a new connection. That makes it load the file, and close the old.
    """
    directly = _accepted_by("kubelet", "/healthz")(leaf)
    node = kubelet.node_name().lower()
    url = "{}/api/v1/nodes/{}/proxy/healthz".format(own_api_server.address(), node)
    if api_attempt.attempt(own_api_server.address(), ADMINISTRATORS).get("status") != 200:
        return directly
    with Kubeconfig(ADMINISTRATORS).pair.as_file() as path:

        def asks(**headers: str) -> int:
            with suppress(NodeError):
                return tls.status(url, (path, path), headers)
            return 0

        def is_loaded() -> bool:
            asks(Connection="Upgrade", Upgrade="websocket")
            return asks() != 401

        if asks() == 401 and not wait_for(is_loaded, _RELOAD_SECONDS):
            raise NodeError("the kubelet still refuses the API server (HTTP 401)")
        if asks() == 200:
            return "the kubelet answers a request through the API server"
    return directly


def _logs_in(leaf: Leaf) -> str:
    addresses = [own_api_server.address()] if own_process("kube-apiserver") else []
    with suppress(UnreachableError):
        addresses.insert(0, api_relay.Server(leaf.path).address)
    problem = "it names no server"
    for address in addresses:
        tried = api_attempt.attempt(address, leaf.path)
        if tried.get("status") == 401:
            raise NodeError("the API server at {} refuses {}".format(address, leaf.path))
        if tried.get("status") and not tried["problem"]:
            return "the API server answers a request that is made with it"
        problem = tried.get("untried") or tried["problem"]
    return left_to_diagnosis(problem)


_CHECKS: Dict[str, Callable[[Leaf], str]] = {
    "api-server": _served_by_api_server,
    "etcd": _served_by_etcd,
    "etcd-client": _accepted_by("etcd", "/version"),
    "kubelet-client": _used_for_kubelets,
    "login": _logs_in,
}
