"""Real kubectl and our client ask a real API server who they are, with the same kubeconfigs.

Small servers STAND IN for the proxies, for an OIDC provider, and for a network that drops.
"""

import base64
import http.client
import json
import os
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import pytest
import urllib3
import yaml

from kuberemedy import InputError
from kuberemedy.kube import lease, server
from kuberemedy.kube.changes import ObjectEditor
from kuberemedy.kube.edits import Edit, ObjectChange, Ref
from kuberemedy.kube.shared import api_reading
from lab import Lab, admission_faults, api_client, programs
from lab.api_server import ApiServer, inside
from tests.integration.kube.test_access import step
from tests.support import ROOT
from tests.support.kube.authorities import encoded, renewed

pytestmark = pytest.mark.cluster

WHO = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
EXEC = "client.authentication.k8s.io/v1"
ROBOT = "system:serviceaccount:default:robot"


@pytest.fixture(scope="module")
def shared():
    with Lab({"control-a": ("kube_control_plane",)}) as lab:
        made = ApiServer(lab)
        made.kubectl("create", "serviceaccount", "robot")
        made.token = made.kubectl("create", "token", "robot").strip()
        config = yaml.safe_load(made.kubeconfig.read_text())
        made.cluster, made.admin = config["clusters"][0]["cluster"], config["users"][0]["user"]
        yield made


@pytest.fixture
def api(shared, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with inside(shared.lab.controller):
        yield shared


def write(path, cluster=None, user=None, name="it", current=True):
    config = {"apiVersion": "v1", "kind": "Config", "current-context": name if current else ""}
    config["contexts"] = [{"name": name, "context": {"cluster": "it", "user": name}}]
    config["clusters"] = cluster and [{"name": "it", "cluster": cluster}]
    config["users"] = user and [{"name": name, "user": user}]
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(yaml.safe_dump(config))
    return path


def decoded(data):
    return base64.b64decode(data).decode()


def ours(paths):
    with suppress(InputError, api_reading.UnreachableError), api_client.opened(paths, None) as send:
        reply = send("POST", WHO, REVIEW, 10)
        return reply.body["status"]["userInfo"] if reply.is_ok else None
    return None


def kubectls(paths):
    done = subprocess.run(
        [programs.path("kubectl"), "create", "--raw", WHO, "-f-", "--request-timeout=10s"],
        input=json.dumps(REVIEW),
        env={**os.environ, "KUBECONFIG": paths, "HOME": os.getcwd()},
        capture_output=True,
        text=True,
        check=False,
    )
    return None if done.returncode else json.loads(done.stdout)["status"]["userInfo"]


def agreed(*paths):
    """The user that both are taken for, or None if both fail."""
    found = kubectls(":".join(paths))
    assert ours(":".join(paths)) == found
    return found and found["username"]


def test_several_files_are_merged(api):
    admin = write("admin", api.cluster, api.admin, "admin")
    robot = write("robot", api.cluster, {"token": api.token}, "robot")
    Path("empty").touch()
    Path("comment").write_text("# nothing yet\n")
    assert agreed(robot, admin) == ROBOT
    assert agreed(admin, robot) == "kubernetes-admin"
    assert agreed("empty", "missing", "", "comment", robot, "empty") == ROBOT
    assert agreed(write("aside", api.cluster, api.admin, current=False), robot) == ROBOT
    # A later file's entry of the same name adds nothing to the first.
    later = write("later", {"server": "https://127.0.0.1:1"}, {"as": "x", **api.admin}, "robot")
    assert agreed(robot, later) == ROBOT
    assert agreed(write("context", name="robot"), admin, robot) == ROBOT
    Path("broken").write_text("clusters: [")
    assert agreed(robot, "broken") is None
    Path("utf-16").write_text(Path(robot).read_text().replace("\n", "\r\n"), "utf-16")
    Path("json").write_text(json.dumps(yaml.safe_load(Path(robot).read_text()), indent="\t"))
    assert (agreed("utf-16"), agreed("json")) == (ROBOT, ROBOT)


def test_impersonation(api):
    more = {"as-groups": ["b", "a, c"], "as-uid": "7", "as-user-extra": {"a.test/b": ["1", "é"]}}
    path = write("all", api.cluster, {**api.admin, "as": "zoë", **more})
    assert (agreed(path), ours(path)["extra"]) == ("zoë", more["as-user-extra"])
    assert agreed(write("groups", api.cluster, {**api.admin, "as-groups": ["a"]})) is None


def test_a_viewer_cannot_fix_with_the_administrators_key(api, cli):
    for name in ("reader", "helm"):
        api.kubectl("apply", "-f-", stdin=(ROOT / f"rbac/{name}.yaml").read_text())
    for role in ("kuberemedy-reader", "kuberemedy-helm-reader"):
        api.kubectl("create", "clusterrolebinding", role, "--clusterrole", role, "--user=viewer")
    admission_faults.dead_webhook(api)
    path = write("viewer", api.cluster, {**api.admin, "as": "viewer"})
    words = "--only=admission", "--yes", "--allow", admission_faults.ALLOW, "--json"
    (change,) = cli("fix", "--kubeconfig", path, *words).json["changes"]
    hook = api.get("validatingwebhookconfiguration", "gate")["webhooks"][0]
    assert (change["state"], hook["failurePolicy"]) == ("refused", "Fail")
    assert 'User "viewer" cannot' in change["detail"]


def test_paths_are_relative_to_the_file_that_has_them(api):
    files = {"client-certificate": "me.crt", "client-key": "../users/me.key"}
    user = write("users/config", user=files)
    place = {"server": api.cluster["server"] + "/", "certificate-authority": "ca.crt"}
    cluster = write("clusters/config", place)
    Path("clusters/ca.crt").write_text(decoded(api.cluster["certificate-authority-data"]))
    Path("users/me.crt").write_text(decoded(api.admin["client-certificate-data"]))
    Path("users/me.key").write_text(decoded(api.admin["client-key-data"]))
    Path("users/token").write_text(f"{api.token}\n")
    assert agreed(user, cluster) == "kubernetes-admin"
    for token in ({}, {"token": "stale"}):
        assert agreed(write("users/config", user={"tokenFile": "token", **token}), cluster) == ROBOT


def test_the_servers_name_and_ca(api):
    def with_cluster(**changed):
        cluster = {key.replace("_", "-"): value for key, value in changed.items()}
        return agreed(write("config", {**api.cluster, **cluster}, {"token": api.token}))

    assert with_cluster(tls_server_name="kubernetes.default") == ROBOT
    assert with_cluster(tls_server_name="another.test") is None
    assert with_cluster(certificate_authority_data=None) is None
    assert with_cluster(certificate_authority_data=None, insecure_skip_tls_verify=True) == ROBOT
    assert with_cluster(insecure_skip_tls_verify=True) is None
    leaf = api.node.run("cat /etc/kubernetes/pki/apiserver.crt")
    assert with_cluster(certificate_authority_data=encoded(leaf)) == ROBOT


def test_plugins(api):
    def plugin(status, **user):
        answer = json.dumps({"apiVersion": EXEC, "kind": "ExecCredential", "status": status})
        command = {"apiVersion": EXEC, "command": "./login", "interactiveMode": "Never"}
        command.update(env=[{"name": "ANSWER", "value": answer}], provideClusterInfo=True)
        path = write("user/config", api.cluster, {"exec": {**command, "args": None}, **user})
        script = 'printenv KUBERNETES_EXEC_INFO >> asked; printf %s "$ANSWER"'
        Path("user/login").write_text(f"#!/bin/sh\n{script}\n")
        Path("user/login").chmod(0o700)
        return agreed(path)

    assert plugin({"token": api.token, "expirationTimestamp": "2999-01-01T00:00:00Z"}) == ROBOT
    theirs, our = map(json.loads, filter(None, Path("asked").read_text().splitlines()))
    theirs["spec"]["cluster"].pop("config", None)
    assert our == theirs
    pair = {
        "clientCertificateData": decoded(api.admin["client-certificate-data"]),
        "clientKeyData": decoded(api.admin["client-key-data"]),
    }
    assert plugin(pair) == "kubernetes-admin"
    assert plugin({}) is None
    assert plugin({}, **api.admin) == "kubernetes-admin"


@contextmanager
def serving(handler, tls=None):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as listener:
        listener.daemon_threads = True
        if tls:
            listener.socket = tls.wrap_socket(listener.socket, server_side=True)
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()


def proxy(api, asked):
    """It speaks SOCKS 5 and HTTP, notes the password and the host, and leads to the API server."""

    class Handler(socketserver.StreamRequestHandler):
        rbufsize = 0

        def handle(self):
            asked.append(self.socks() if self.rfile.read(1) == b"\5" else self.http())
            with socket.create_connection((api.node.address, 6443)) as far, suppress(OSError):
                other = {far: self.request, self.request: far}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

        def counted(self):
            return self.rfile.read(self.rfile.read(1)[0])

        def socks(self):
            self.counted()
            self.wfile.write(b"\5\2")
            _, _, password = self.rfile.read(1), self.counted(), self.counted()
            self.wfile.write(b"\1\0")
            is_name = self.rfile.read(4)[3] == 3
            host = self.counted().decode() if is_name else socket.inet_ntoa(self.rfile.read(4))
            self.rfile.read(2)
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            return password.decode(), host

        def http(self):
            host = self.rfile.readline().split()[1].decode().partition(":")[0]
            login = http.client.parse_headers(self.rfile)["Proxy-Authorization"]
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            return decoded(login.split()[1]).partition(":")[2], host

    return serving(Handler)


@pytest.mark.parametrize("scheme", ["socks5", "http"])
def test_proxies(api, scheme, monkeypatch):
    asked, user = [], {"token": api.token}
    with proxy(api, asked) as address:
        url = f"{scheme}://me:p%40ss@{address}"
        # Only the proxy can resolve this name.
        behind = {**api.cluster, "server": "https://kubernetes.default:6443", "proxy-url": url}
        monkeypatch.setenv("NO_PROXY", "kubernetes.default,10.22.0.0/16")
        assert agreed(write("config", behind, user)) == ROBOT
        monkeypatch.setenv("HTTPS_PROXY", url)
        assert agreed(write("config", api.cluster, user)) == ROBOT
        assert asked == [("p@ss", "kubernetes.default")] * 2
        monkeypatch.delenv("NO_PROXY")
        assert agreed("config") == ROBOT
        assert asked[2:] == [("p@ss", api.node.address)] * 2


def test_a_renewed_oidc_token_is_saved(api):
    def token(expires):
        claims = base64.urlsafe_b64encode(json.dumps({"exp": expires}).encode()).decode()
        return f"e30.{claims.rstrip('=')}.e30"

    class Provider(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = {"token_endpoint": f"https://{address}/token", "access_token": "a"}
            answer.update(id_token=token(2**32), refresh_token="second", token_type="Bearer")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_POST = do_GET  # noqa: N815

    made = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout k -out c -subj"
    names = "/CN=provider", "-addext", "subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *made.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("c", "k")
    with serving(Provider, tls) as address:
        settings = {"client-id": "a", "client-secret": "b", "id-token": token(1)}
        settings.update({"refresh-token": "first", "idp-issuer-url": f"https://{address}"})
        provider = {"auth-provider": {"name": "oidc", "config": settings}}
        ours(write("config", api.cluster, provider))
        assert "refresh-token: first" in Path("config").read_text(), "its CA is not trusted"
        settings["idp-certificate-authority"] = os.path.abspath("c")
        ours(write("config", api.cluster, provider))
    assert "refresh-token: second" in Path("config").read_text()


def test_an_older_ca_where_urllib3_believes_that_it_runs_on_python_3_13(api, monkeypatch):
    monkeypatch.setattr(urllib3.util.ssl_, "sys", SimpleNamespace(**vars(sys)))
    urllib3.util.ssl_.sys.version_info = (3, 13, 0)
    cluster = {**api.cluster, "certificate-authority-data": encoded(renewed(api))}
    assert agreed(write("config", cluster, api.admin)) == "kubernetes-admin"


def test_an_older_ca_on_a_node_with_python_3_13(api):
    found = [*Path.home().glob(".pyenv/versions/3.13*/bin/python"), shutil.which("python3.13")]
    python = next(filter(None, found), None) or pytest.skip("no Python 3.13 is installed")
    cluster = {**api.cluster, "certificate-authority-data": encoded(renewed(api))}
    program = f"""from module_utils.kube import api_relay
print(api_relay.Server("{os.path.abspath(write("config", cluster, api.admin))}")
    .send("GET", "/api", None, 10).status)"""
    done = subprocess.run([python, "-B", "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "200\n", done.stderr


def test_each_failure_is_named(api):
    def error(cluster, user):
        with api_client.opened(write("config", {**api.cluster, **cluster}, user), None) as send:
            return api_reading.read_cluster(send, [], 10)["error"]

    closed = {"server": f"https://{api.node.address}:1"}
    assert error(closed, api.admin) == "the connection was refused"
    assert "certificate is not trusted" in error({"tls-server-name": "a.test"}, api.admin)
    assert "HTTP 401" in error({}, {"token": "wrong"})
    through = error({"proxy-url": "socks5://me:hunter2@127.0.0.1:1"}, api.admin)
    assert through == "the connection was refused (through the proxy 127.0.0.1:1)"


@contextmanager
def unreliable(api, fate):
    """A kubeconfig with which every write goes wrong the first time that it is sent."""
    seen = set()

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            is_first = self.command != "GET" and (self.command, self.path) not in seen
            seen.add((self.command, self.path))
            if not is_first or "carried out" in fate:
                reply = send(self.command, self.path, json.loads(content or "null"), 10)
            if is_first and "dropped" in fate:
                return
            self.send_response(503 if is_first else reply.status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(b"{}" if is_first else json.dumps(reply.body).encode())

        do_GET = do_PUT = do_POST = do_DELETE = forward  # noqa: N815

    with api_client.opened(str(api.kubeconfig), None) as send, serving(Handler) as address:
        yield write("unreliable", {"server": f"http://{address}"})


@pytest.mark.parametrize("fate", ["dropped", "carried out, dropped", "503", "carried out, 503"])
def test_a_write_whose_answer_is_lost_is_made_once(api, fate):
    ref = Ref("v1", "ConfigMap", "configmaps", "default", "notes")
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "notes"}}
    messages = []
    with (
        unreliable(api, fate) as path,
        api_client.opened(path, None) as send,
        server.using(server.Server(send, tell=messages.append)),
        lease.held("run", ()),
    ):
        made = server.current().write(ref, {**body, "data": {"a": "1"}})
        ObjectEditor().perform(step(ObjectChange(ref, [Edit(["data", "a"], "1", "2")])))
        now = api.get("configmap", "notes")
        assert (now["data"], now["metadata"]["uid"]) == ({"a": "2"}, made["metadata"]["uid"])
        server.current().delete(ref, now)
    assert (api.get("configmap", "notes"), messages) == (None, [])
    assert api.get("lease", "kuberemedy", "-n", "kube-system") is None
