"""Reads over real connections, to a stand-in for an API server that fails on cue."""

import json
import socket
import struct
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kuberemedy.core import storage
from kuberemedy.kube import kinds
from kuberemedy.kube.shared import api_reading
from lab import api_client


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path.partition("?")[0])
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        if fault in ("close", "reset"):
            return
        body = json.dumps({"items": [{"metadata": {"name": "a"}}]}).encode()
        self.send_response(503 if fault in ("later", "broken") else 200)
        if fault == "later":
            self.send_header("Retry-After", "2")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:5] if fault == "cut" else body)

    def do_PUT(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    made = HTTPServer(("127.0.0.1", 0), _Handler)
    made.paths, made.faults, made.pauses = [], [], []
    monkeypatch.setattr(api_reading.time, "sleep", made.pauses.append)
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{made.server_port}"}}],
        "users": [{"name": "a", "user": {"token": "made-up"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    threading.Thread(target=made.serve_forever, args=[0.01], daemon=True).start()
    with api_client.opened(str(tmp_path / "config"), "a") as made.send:
        yield made
    made.shutdown()
    made.server_close()


def read(server, kind=kinds.POD):
    return api_reading.read_cluster(server.send, storage.plain([kind]), 60)


@pytest.mark.parametrize("fault", ["close", "reset", "cut", "later"])
def test_a_read_is_tried_again(server, fault):
    server.faults += [fault, None, None, fault, fault]
    assert [each["metadata"]["name"] for each in read(server).get("objects", [])] == ["a"]


def test_a_server_that_stays_down_is_given_up_soon(server):
    server.faults += ["close"] * 3
    assert read(server)["error"]
    assert (len(server.paths), sum(server.pauses) < 1) == (3, True)
    server.pauses.clear()
    server.faults += ["later"] * 3
    assert "HTTP 503" in read(server)["error"]
    assert server.pauses == [2, 2]


def test_a_refusal_a_plain_503_and_a_write_are_not_tried_again(server):
    server.faults += ["broken", "close"]
    assert "HTTP 503" in read(server)["error"]
    with pytest.raises(api_reading.UnreachableError):
        api_reading.request(server.send, "PUT", "/api/v1/namespaces/a")
    server.shutdown()
    server.server_close()
    assert "refused" in read(server)["error"]
    assert server.pauses == []


def test_a_kind_is_listed_in_its_namespace_unless_another_area_wants_all(server):
    narrow = replace(kinds.POD, namespace="kube-system")
    read(server, narrow)
    assert server.paths[-1] == "/api/v1/namespaces/kube-system/pods"
    assert kinds.merged([narrow, narrow]) == [narrow]
    assert kinds.merged([narrow, kinds.POD, narrow]) == [kinds.POD]
