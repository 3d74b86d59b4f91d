"""The verdict from files, against a connection through real Traefik on a real API server."""

import json
import os
import socket
import socketserver
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import pytest

from kuberemedy.core.snapshot import Document, Snapshot
from kuberemedy.kube.shared import api_reading
from kuberemedy.planning.analysis import make_plan
from lab import api_client, ingress, programs
from tests.support import wait_for
from tests.support.ingress.random_traefik import Made

pytestmark = pytest.mark.cluster

_CHOSEN = os.environ.get("TRAEFIK_SEEDS")
# 204 has a backend in a namespace that Traefik does not watch.
SEEDS = range(*map(int, _CHOSEN.split(":"))) if _CHOSEN else (0, 1, 204)
_API = 18080
_QUIET = (
    "--global.checkNewVersion=false",
    "--providers.providersThrottleDuration=100ms",
    "--api.insecure",
    f"--entryPoints.traefik.address=127.0.0.1:{_API}",
)


class _Backend(socketserver.BaseRequestHandler):
    """Like sshd, it hangs up on a PROXY header or on TLS."""

    def handle(self):
        if self.request.recv(100) == b"ping\n":
            self.request.sendall(b"pong\n")


@pytest.fixture(scope="module")
def backend(api):
    ingress.define_routes(api)
    api.apply(*(ingress.named("v1", "Namespace", "", name) for name in ("edge", "lab", "far")))
    with socketserver.ThreadingTCPServer((api.lab.controller.address, 0), _Backend) as server:
        server.daemon_threads = True
        server.socket.listen(64)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address
        server.shutdown()


def _path(body):
    plural = body["kind"].lower() + ("es" if body["kind"].endswith("s") else "s")
    place = f"/namespaces/{ns}" if (ns := body["metadata"].get("namespace")) else ""
    return f"{api_reading.base_path(body['apiVersion'])}{place}/{plural}"


def _answers(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 3) as link:
        link.sendall(b"ping\n")
        return link.recv(100) == b"pong\n"
    return False


def _routers():
    with suppress(OSError):
        url = f"http://127.0.0.1:{_API}/api/tcp/routers"
        return sorted(r["name"] for r in json.load(build_opener(ProxyHandler({})).open(url)))
    return []


def _served(api, made, expected):
    """It waits longer for the ports that we call open, so that a slow start is no mismatch."""
    command = [programs.path("traefik"), *made.flags, *_QUIET]
    environment = {"KUBECONFIG": str(api.kubeconfig)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as traefik:
        try:
            wait_for(_routers, 120)
            for _ in range(10):
                with ThreadPoolExecutor(len(made.ports)) as pool:
                    answers = dict(zip(made.ports, pool.map(_answers, made.ports), strict=True))
                if all(answers[port] for port in expected):
                    break
                time.sleep(1)
            return {port for port, is_served in answers.items() if is_served}
        finally:
            traefik.kill()


def _verdicts(made):
    text = "\n---\n".join(map(json.dumps, [*made.controller, *made.objects]))
    variables = {"kuberemedy_as_cluster": True}
    snapshot = Snapshot(taken="", documents=[Document("all.yaml", text)], variables=variables)
    findings = make_plan(snapshot, ["ingress"]).findings
    verdicts = dict.fromkeys(made.ports, "broken")
    for each in findings:
        if word := {"ingress.path-open": "open", "ingress.path-unchecked": "unknown"}.get(each.id):
            verdicts[int(each.subject.removeprefix("tcp/"))] = word
    return verdicts, findings


def test_no_port_is_called_open_that_traefik_does_not_serve(api, backend):
    counts, wrong = Counter(), []
    with api_client.opened(str(api.kubeconfig), None) as send:
        for seed in SEEDS:
            made = Made(seed, backend)
            for body in made.objects:
                reply = api_reading.request(send, "POST", _path(body), body)
                assert reply.is_ok, reply.complaint
            verdicts, findings = _verdicts(made)
            served = _served(api, made, [port for port in verdicts if verdicts[port] == "open"])
            for port, verdict in verdicts.items():
                counts[verdict, port in served] += 1
                if (verdict, port in served) in (("open", False), ("broken", True)):
                    own = [each for each in made.objects if each["metadata"]["name"] == f"p{port}"]
                    said = [f.summary for f in findings if str(port) in f.summary]
                    wrong.append(
                        (
                            verdict,
                            said,
                            [f for f in made.flags if "entryP" not in f or str(port) in f],
                            own,
                        )
                    )
            for path in {_path(body) for body in made.objects}:
                assert api_reading.request(send, "DELETE", path).is_ok
    print("(our verdict, Traefik serves it):", dict(counts))
    assert not wrong, "\n\n".join(map(str, wrong))
    assert min(counts["open", True], counts["broken", False]) > 0
