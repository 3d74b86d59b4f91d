"""The etcd processes on a node's own network, and how to reach each."""

import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from typing import Iterator, List, Optional
from urllib.parse import urlsplit

from ..agent.system import NodeError, own_process, process_status, read, wait_for
from ..staticpod import kubelet, processes
from ..staticpod.program import Program
from . import data
from .client import Endpoint, EtcdError, identifier
from .program import ETCD

_DEFAULTS = {
    "name": "default",
    "listen-client-urls": "http://localhost:2379",
    "listen-peer-urls": "http://localhost:2380",
}
_PAUSE_SECONDS = 10
_DEFAULT_QUOTA = 2 << 30
_K3S_SERVER = "/var/lib/rancher/k3s/server"
_SECTIONS = {"client": "client-transport-security", "peer": "peer-transport-security"}


class Process(processes.Process):
    """It runs, so its settings are valid, and a rough reading of them is enough."""

    def __init__(self, pid: str, program: Program) -> None:
        super().__init__(pid, program)
        config_file = self._given("config-file")
        self._config = read(self.path(config_file)) if config_file else None

    def setting(self, flag: str) -> str:
        value = self._given(flag) if self._config is None else _in_config(self._config, flag)
        return value or _DEFAULTS.get(flag, "")

    @property
    def data_folder(self) -> str:
        return self.path(self.setting("data-dir") or self.setting("name") + ".etcd")

    @property
    def wal_folder(self) -> str:
        own = self.setting("wal-dir")
        return self.path(own) if own else os.path.join(self.data_folder, "member", "wal")

    @property
    def quota(self) -> int:
        """0 if it has none."""
        text = self.setting("quota-backend-bytes") or "0"
        with suppress(ValueError):
            return max(int(text, 16) if "x" in text else int(float(text)) or _DEFAULT_QUOTA, 0)
        return 0

    @property
    def member(self) -> str:
        """Its id. It is asked only if someone has deleted its WAL."""
        store = data.store(self.wal_folder) or {"member": ""}
        with suppress(EtcdError):
            return str(store["member"] or identifier(self.client().status()["header"]["member_id"]))
        return ""

    def keeps_data_in(self, folder: str) -> bool:
        try:
            return os.path.samefile(self.data_folder, folder)
        except OSError:
            return False

    def client(self, url: Optional[str] = None) -> Endpoint:
        ca = self._file("trusted-ca-file") or self._file("ca-file")
        beside = os.path.join(os.path.dirname(ca), "healthcheck-client")
        identities = [
            [beside + ".crt", beside + ".key"],
            [self._file("cert-file"), self._file("key-file")],
            [self._file("peer-cert-file"), self._file("peer-key-file")],
        ]
        # Where this is set, the usual client port serves gRPC alone.
        http = "listen-client-http-urls"
        own = url or self._own_url(
            http if self.setting(http) else "listen-client-urls", "advertise-client-urls"
        )
        return Endpoint(own, ca, [pair for pair in identities if all(map(os.path.isfile, pair))])

    def peer(self, url: Optional[str] = None) -> Endpoint:
        identities = [
            [self._file("peer-client-cert-file"), self._file("peer-client-key-file")],
            [self._file("peer-cert-file"), self._file("peer-key-file")],
        ]
        own = url or self._own_url("listen-peer-urls", "initial-advertise-peer-urls")
        ca = self._file("peer-trusted-ca-file") or self._file("peer-ca-file")
        return Endpoint(own, ca, [pair for pair in identities if all(pair)])

    def _file(self, flag: str) -> str:
        return self.path(self.setting(flag)) if self.setting(flag) else ""

    def _own_url(self, listen: str, advertise: str) -> str:
        urls = [url.strip() for url in self.setting(listen).split(",")]
        url = next((each for each in urls if each.startswith("http")), urls[0])
        parts = urlsplit(url)
        if parts.hostname not in ("0.0.0.0", "::", None):
            return url
        # A peer checks that our certificate holds the address that we come from.
        hosts = (urlsplit(each).hostname for each in self.setting(advertise).split(","))
        host = next((each for each in hosts if each and _is_local(each)), "127.0.0.1")
        return "{}://{}:{}".format(
            parts.scheme, "[{}]".format(host) if ":" in host else host, parts.port
        )

    def _given(self, flag: str) -> str:
        variable = "ETCD_" + flag.upper().replace("-", "_")
        return kubelet.flag_in(self.arguments, flag) or self.env.get(variable, "")


class _InK3s(Process):
    """k3s runs etcd in its own process, and writes the settings to a file at each start."""

    def _given(self, flag: str) -> str:
        # It works in its data folder, wherever that is.
        files = ("db/etcd/config", _K3S_SERVER + "/db/etcd/config")
        found = [each for each in files if os.path.isfile(self.path(each))]
        return "".join(found[:1]) if flag == "config-file" else ""


def in_k3s() -> List[Process]:
    pid = own_process("k3s-server", "k3s")
    found = [_InK3s(pid, ETCD)] if pid else []
    return [each for each in found if each.setting("data-dir")]


def of_member(member: str) -> Process:
    for process in (*running(), *in_k3s()):
        if process.member == member:
            return process
    raise NodeError("etcd is no longer running on this node")


def running() -> List[Process]:
    found = processes.running(ETCD, Process)
    return [each for each in found if each.arguments[:1] not in (["gateway"], ["grpc-proxy"])]


@contextmanager
def paused(process: Process) -> Iterator[None]:
    """If the block fails, or we are killed in it, the process resumes. Otherwise it never does."""

    def is_paused() -> bool:
        # A thread that is in the middle of a write stops only after the write.
        threads = os.listdir("/proc/{}/task".format(process.pid))
        return all(process_status(process.pid + "/task/" + each)[:1] == ["T"] for each in threads)

    script = 'trap "" HUP INT TERM; read finished || kill -CONT "$0"'
    with subprocess.Popen(
        ["sh", "-c", script, process.pid], stdin=subprocess.PIPE, start_new_session=True
    ) as resumer:
        process.send(signal.SIGSTOP)
        if not wait_for(is_paused, _PAUSE_SECONDS):
            raise NodeError("etcd could not be paused")
        yield
        resumer.communicate(b"\n")


def _in_config(text: str, flag: str) -> str:
    if flag.endswith("-file"):
        listener = "peer" if flag.startswith("peer-") else "client"
        section = re.search(_SECTIONS[listener] + r'"?:(\s*\{[^}]*|.*\n(?:[ \t#].*\n?|\n)*)', text)
        text, flag = section.group(1) if section else "", re.sub("^peer-", "", flag)
    found = re.search(r"""(?:^|[{,])\s*["']?%s["']?:[ \t]*["']?([^\s"']*)""" % flag, text, re.M)
    return found.group(1).rstrip(",") if found else ""


def _is_local(host: str) -> bool:
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as trial:
            trial.bind(address)
    except OSError:
        return False
    return True
