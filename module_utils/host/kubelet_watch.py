"""Verifies a kubelet after a change: it stays up, it renews its Lease, and its pods start."""

import os
import re
import time
from contextlib import suppress
from typing import Any, Dict, List, Optional, Set

from ..agent import sockets
from ..agent.system import NodeError, own_process, process_ids, wait_for
from ..kube import api_attempt, api_reading, api_relay, own_api_server
from ..staticpod import kubelet, manifest_files
from . import lease, logs

_START_SECONDS, _STEADY_SECONDS = 60, 4
# A kubelet renews its Lease every 10 s, and backs off for up to 7 s after a failure.
_LEASE_SECONDS = 45
_POD_SECONDS = 20
# The network plugin's faults are not the kubelet's.
_NO_SANDBOX = r"(?:CreatePodSandbox|RunPodSandbox|GeneratePodSandboxConfig)(?!.*network)"


class Watch:
    """Create it before the change, so that it can tell what is new."""

    def __init__(self) -> None:
        self._since = time.time()
        self._mark = logs.of_unit("kubelet")
        self._api_starts = _api_starts()

    def verify(self, kubeconfig: str, api_seconds: float) -> Dict[str, str]:
        verified = {"the kubelet stays up": "as process " + self.wait_until_steady()}
        server = None
        if os.path.exists(kubeconfig):
            problem = self.wait_for_api_server(kubeconfig, api_seconds)
            server = None if problem else api_relay.Server(kubeconfig)
            how = self._wait_for_lease(server) if server else left_to_diagnosis(problem)
            verified["the kubelet renews its Lease"] = how
        return dict(verified, **{"its pods run": self._wait_for_pods(server)})

    def wait_until_steady(self) -> str:
        seen, changed = "starting", time.monotonic()
        give_up = changed + _START_SECONDS
        while time.monotonic() < give_up:
            pid = kubelet.pid() or ""
            now = "starting" if pid and not sockets.ports_of(pid) else pid
            if now != seen:
                seen, changed = now, time.monotonic()
            elif now != "starting" and time.monotonic() - changed >= _STEADY_SECONDS:
                if pid:
                    return pid
                reason = logs.why_it_exited(self._log()) or "it gives no reason"
                raise NodeError("the kubelet exits: {}".format(reason))
            time.sleep(0.3)
        last = "".join(logs.last_lines(self._log())[:1])
        raise NodeError("the kubelet did not start in {} s: {}".format(_START_SECONDS, last))

    def wait_for_api_server(self, kubeconfig: str, seconds: float) -> str:
        """Why it cannot be used. Only this node's own is waited for, and not if it crashes."""
        give_up = time.monotonic() + seconds
        while True:
            try:
                tried = api_attempt.attempt(api_relay.Server(kubeconfig).address, kubeconfig)
            except api_reading.UnreachableError as error:
                return str(error)
            problem = str(tried.get("untried") or tried["problem"])
            may_start = os.path.exists(own_api_server.MANIFEST) and (
                own_process("kube-apiserver") or kubelet.pid()
            )
            is_crashing = _api_starts() - self._api_starts > 1
            is_final = tried.get("untried") or tried.get("status") == 401 or is_crashing
            if not problem or is_final or not may_start or time.monotonic() > give_up:
                return problem
            time.sleep(0.5)

    def _wait_for_lease(self, server: api_relay.Server) -> str:
        node = kubelet.node_name()

        def is_renewed() -> bool:
            return (lease.renewed(lease.read(server, node)) or 0) > self._since

        if lease.read(server, node).status == 403:
            if wait_for(lambda: logs.matching(self._log(), logs.WRONG_NODE_NAME), _STEADY_SECONDS):
                raise NodeError("the kubelet's node name is not the one in its certificate")
            return left_to_diagnosis("the kubelet may not read its Lease")
        if not wait_for(is_renewed, _LEASE_SECONDS):
            last = "".join(logs.last_lines(self._log())[:1])
            raise NodeError("the kubelet did not renew its Lease: {}".format(last))
        return "the API server has the new time"

    def _wait_for_pods(self, server: Optional[api_relay.Server]) -> str:
        files = manifest_files.read_folder(manifest_files.manifests_folder()).values()
        names = {"".join(re.findall(r"(?m)^  name: (.*)", text)[:1]) for text in files}
        path = "/api/v1/pods?fieldSelector=status.phase=Pending,spec.nodeName="
        path += kubelet.node_name().lower()

        def waiting() -> int:
            pending = _get(server, path).get("items", []) if server else []
            others = [pod for pod in pending if "kubernetes.io/config.mirror" not in str(pod)]
            return max(len(names) - len(self._started_static_pods()), 0) + len(others)

        if wait_for(lambda: not waiting(), _POD_SECONDS):
            return "no pod is waiting to start"
        failure = logs.matching(self._log(), _NO_SANDBOX)
        if failure:
            raise NodeError("the kubelet cannot start pods: {}".format(failure))
        return "{} still waiting, and the kubelet reports no fault of its own".format(waiting())

    def _started_static_pods(self) -> Set[str]:
        """One that has started and crashed counts too: the kubelet has done its part."""
        started = set(map(kubelet.pod_uid_of, process_ids()))
        for uid in filter(kubelet.is_hash, kubelet.logged_pods()):
            with suppress(OSError):
                if any(os.path.getmtime(path) > self._since for path in kubelet.log_files(uid)):
                    started.add(uid)
        return set(filter(kubelet.is_hash, started))

    def _log(self) -> List[str]:
        return logs.after(self._mark, logs.of_unit("kubelet"))


def left_to_diagnosis(problem: str) -> str:
    """Another fault hides the result. The run's last diagnosis fails if it is still not there."""
    return "left to the run's last diagnosis, since the API server cannot be used yet: " + problem


def _get(server: api_relay.Server, path: str) -> Dict[str, Any]:
    with suppress(api_reading.UnreachableError):
        return server.send("GET", path, None, 5).body
    return {}


def _api_starts() -> int:
    pods = kubelet.logged_pods().items()
    return sum(kubelet.starts(uid) for uid, name in pods if "_kube-apiserver-" in name)
