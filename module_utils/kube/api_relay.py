"""Speaks to the API server from a control-plane node. The node's key never leaves it."""

import base64
import http.client
import json
import os
import re
import ssl
import tempfile
from typing import Any, Dict, List, Optional
from urllib.parse import urlsplit

from ..agent import system
from . import api_dry_runs, api_reading, api_transport, cluster_ca, own_api_server
from .api_reading import Json, Reply, UnreachableError

# Those of kubeadm and Kubespray, k3s, RKE2 and k0s.
_KUBECONFIGS = (
    "/etc/kubernetes/admin.conf",
    "/etc/kubernetes/super-admin.conf",
    "/etc/rancher/k3s/k3s.yaml",
    "/etc/rancher/rke2/rke2.yaml",
    "/var/lib/k0s/pki/admin.conf",
)
_READ_SECONDS = 90


class Server:
    """These files are written by programs, so no YAML parser is needed."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._text = _administrators_part(system.read(path))
        # It may be set to another address of the same cluster.
        self.address = self.field("server")
        self._context: Optional[ssl.SSLContext] = None

    def send(self, method: str, path: str, body: Optional[Json], seconds: float) -> Reply:
        url = urlsplit(self.address)
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        try:
            self._context = self._context or self._credentials()
            link = http.client.HTTPSConnection(url.netloc, timeout=seconds, context=self._context)
            try:
                content = None if body is None else json.dumps(body)
                link.request(method, url.path.rstrip("/") + path, content, headers)
                response = link.getresponse()
                answer = response.status, response.read(), response.headers
                return api_reading.reply_of(*answer, path=path)
            finally:
                link.close()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise api_transport.failure(error) from None

    def field(self, name: str) -> str:
        pattern = r"""^[\s-]*"?{}"?:[ \t]*["']?([^\s"']+)""".format(name)
        found = set(re.findall(pattern, self._text, re.MULTILINE))
        if len(found) > 1:
            raise UnreachableError("{} has more than one {}".format(self._path, name))
        return found.pop() if found else ""

    def pem(self, name: str) -> bytes:
        if self.field(name + "-data"):
            return base64.b64decode(self.field(name + "-data"))
        if not self.field(name):
            raise UnreachableError("{} has no {}".format(self._path, name))
        with open(os.path.join(os.path.dirname(self._path), self.field(name)), "rb") as file:
            return file.read()

    def _credentials(self) -> ssl.SSLContext:
        context = api_transport.trusting(self.pem("certificate-authority").decode())
        # ssl takes a key from a file alone. /run is in memory.
        with tempfile.NamedTemporaryFile(dir="/run") as file:
            file.write(self.pem("client-certificate") + b"\n" + self.pem("client-key"))
            file.flush()
            context.load_cert_chain(file.name)
        return context


def _administrators_part(text: str) -> str:
    """Without the users and clusters that someone has since added with `kubectl config`."""

    def entries(section: str, field: str, value: str) -> List[str]:
        found = re.search(r"(?m)^{}:\n((?:[- ].*\n?)*)".format(section), text)
        listed = re.findall(r"(?m)^- .*\n?(?: .*\n?)*", found[1] if found else "")
        return [each for each in listed if re.search(r"(?m)^{}: {}$".format(field, value), each)]

    contexts = entries("contexts", " +user", r"(kubernetes-admin\S*|default)")
    own = {tuple(re.findall(r"(?m)^ +(?:cluster|user): (\S+)", each)) for each in contexts}
    if [len(names) for names in own] != [2]:
        return text
    cluster, user = map(re.escape, own.pop())
    return "\n".join(
        entries("clusters", "[- ] name", cluster) + entries("users", "[- ] name", user)
    )


def observe(order: Json) -> Json:
    """With `ca`, the keys of the node's CA. With `wants`, what the API server says."""
    seen = _read(order["wants"]) if "wants" in order else {}
    return dict(seen, ca_keys=cluster_ca.of_node()) if order.get("ca") else seen


def relay(order: Json) -> Dict[str, Any]:
    try:
        server = _server(order)
        reply = server.send(order["method"], order["path"], order["body"], order["seconds"])
    except UnreachableError as error:
        return {"error": str(error), "is_dropped": error.is_dropped}
    return {"reply": list(reply)}


def dry_runs(requests: Json, address: str) -> Json:
    try:
        return {"answers": api_dry_runs.send_all(_server({"address": address}).send, requests)}
    except UnreachableError as error:
        return {"error": str(error)}


def kubeconfig_path() -> Optional[str]:
    return next((path for path in _KUBECONFIGS if os.path.isfile(path)), None)


def _server(order: Json) -> Server:
    path = kubeconfig_path()
    if path is None:
        raise UnreachableError("it has none of {}".format(", ".join(_KUBECONFIGS)))
    server = Server(path)
    server.address = order.get("address") or server.address
    return server


def _read(wants: List[Json]) -> Json:
    """Nothing if this node holds no kubeconfig. A server that is down is not the node's fault."""
    path = kubeconfig_path()
    if path is None:
        return {}
    state = {"server": path}
    try:
        server = Server(path)
        state["server"] = server.address or path
        state.update(_find_one_that_answers(server))
    except UnreachableError as error:
        return dict(state, error=str(error))
    return dict(api_reading.read_cluster(server.send, wants, _READ_SECONDS), **state)


def _find_one_that_answers(server: Server) -> Dict[str, str]:
    """The kubeconfig names a balancer or the first node, and the node's own may outlive that."""
    own = own_api_server.address()
    if own == server.address or not system.own_process("kube-apiserver"):
        return {}
    try:
        api_reading.identity(server.send)
    except UnreachableError as error:
        server.address = own
        try:
            api_reading.identity(server.send)
        except UnreachableError:
            raise error from None
        return {"own_address": own, "endpoint_error": str(error)}
    return {}
