"""Three members of etcd under real kubelets, with a client that writes all the while."""

import json
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count, cycle, pairwise
from typing import ClassVar

from lab import Box, Lab, LabError, kubelets
from lab.interruptions.controller import Controller, Disk, processes, seen_from, wait
from lab.interruptions.scenario import JOURNALS, Point, Scenario, State, event, stage
from lab.kubeadm import ETCD_MANIFEST, Kubeadm

_MANIFESTS = "/etc/kubernetes/manifests"
# An election takes a second or two, and each try of a member that is away takes two more.
_LONGEST_SILENCE = 12


class _Etcd(Scenario):
    area = "etcd"
    groups: ClassVar[Mapping[str, Sequence[str]]] = dict.fromkeys(
        "abc", ("kube_control_plane", "etcd")
    )
    interruptions: ClassVar[Sequence[str]] = (
        "kill", "ctrl-c", "cut", "partition", "module", "node-disk", "own-disk", "second-run",
        "second-controller", "stale-plan", "edited-plan",
    )  # fmt: skip
    forgery = "--snapshot-count=", "--snapshot-count=1"
    is_on_nodes = True

    def __init__(self, lab: Lab, controller: Controller) -> None:
        super().__init__(lab, controller)
        self.cluster = Kubeadm(lab, api_servers=0)
        self._texts = {name: node.run(f"cat {ETCD_MANIFEST}") for name, node in lab.nodes.items()}
        # Each trial has pods of its own, or the kubelet would back off from their restarts.
        self._trials = count(10001)
        for node in lab.nodes.values():
            self.disks.append(Disk(node, "/run/disk", 16, JOURNALS, _MANIFESTS))
            node.run("systemctl restart kubelet")

    def drift(self) -> None:
        for node in self.lab.nodes.values():
            node.run(f"echo '# Looked at.' >> {ETCD_MANIFEST}")

    overwrite = drift

    def busy_node(self) -> Box:
        def last_news(node: Box) -> float:
            files = seen_from(node, JOURNALS).glob("*.json")
            return max((path.stat().st_mtime for path in files), default=0)

        return max(reversed(self.lab.nodes.values()), key=last_news)

    @contextmanager
    def watched(self) -> Iterator[list[str]]:
        faults: list[str] = []
        written, done = {"": time.monotonic()}, threading.Event()
        prefix = f"{next(self._trials)}/"

        def put(name: str, key: str) -> bool:
            timeouts = "--command-timeout=2s", "--dial-timeout=2s"
            if self._arguments(name) and self.cluster.etcdctl(
                name, *timeouts, "put", key, "x", check=False
            ):
                written[key] = time.monotonic()
            return key in written

        def write() -> None:
            for number, name in enumerate(cycle(self.lab.nodes)):
                if done.wait(1 if put(name, f"{prefix}{number}") else 0.05):
                    return

        writer = threading.Thread(target=write)
        writer.start()
        try:
            yield faults
        finally:
            done.set()
            writer.join()
        if not wait(lambda: put("a", f"{prefix}last"), _LONGEST_SILENCE):
            faults.append("lost quorum: etcd takes no write")
            return
        times = list(written.values())
        if (silence := max(b - a for a, b in pairwise(times))) > _LONGEST_SILENCE:
            faults.append(f"lost quorum: no write for {silence:.0f} s")
        kept = self.cluster.etcdctl("a", "get", prefix, "--prefix", "--keys-only").split()
        faults += [f"the write of {key} was lost" for key in written if key and key not in kept]

    def _files(self, name: str) -> dict[str, str]:
        files = seen_from(self.lab[name], _MANIFESTS).glob("*.yaml")
        return {path.name: path.read_text() for path in files}

    def _arguments(self, name: str) -> str:
        with suppress(OSError):
            running = (each for each in processes(self.lab[name]) if each.name == "etcd")
            return " ".join((each.folder / "cmdline").read_text() for each in running)
        return ""

    def _is_healthy(self, name: str) -> bool:
        try:
            self.cluster.wait_for_etcd(name, 15)
        except LabError:
            return False
        return True

    def _numbered(self, text: str) -> str:
        return text.replace("--snapshot-count=10000", f"--snapshot-count={next(self._trials)}")


class Flag(_Etcd):
    """Every member serves its metrics on another port than the one that the kubelet probes."""

    points: ClassVar[Mapping[str, Point]] = {
        "sending": event("applying"),
        "first restarting": stage("installed"),
        "first restarted": stage("proofs"),
        "second restarting": stage("installed", 2),
        "second restarted": stage("proofs", 2),
        "third restarting": stage("installed", 3),
        "third restarted": stage("proofs", 3),
    }
    interruptions = (*_Etcd.interruptions, "changed-since")

    def reset(self) -> None:
        self.clear_journals()
        wanted = {}
        for name, node in self.lab.nodes.items():
            text = self._numbered(self._texts[name]).replace("127.0.0.1:2381", "127.0.0.1:2391")
            wanted[name] = next(word for word in text.split() if "--snapshot-count" in word)
            kubelets.write(node, ETCD_MANIFEST, text, "600")
        if not wait(lambda: all(w in self._arguments(name) for name, w in wanted.items()), 90):
            raise LabError("The kubelets did not start the faulty pods")
        for name in self.lab.nodes:
            self.cluster.wait_for_etcd(name)

    def contents(self) -> dict[str, object]:
        return {name: (self._files(name), self._arguments(name)) for name in self.lab.nodes}

    def is_mended(self, part: str) -> bool:
        text = self._files(part).get("etcd.yaml", "")
        is_listed = ":2381" in text.partition("--listen-metrics-urls=")[2].partition("\n")[0]
        is_up = is_listed and self._is_healthy(part)
        return is_up and self.lab[part].connect("127.0.0.1", 2381) == "open"


class Join(_Etcd):
    """Two voters, and on the third node a pod that was never added, and keeps crashing."""

    points: ClassVar[Mapping[str, Point]] = {
        "sending": event("applying"),
        "stopping": stage("stopping"),
        "learner added": stage("added"),
        "learner started": stage("started"),
        "promoted": stage("promoted"),
        "verified": stage("proofs"),
        "confirmed": event("confirmed"),
    }

    def __init__(self, lab: Lab, controller: Controller) -> None:
        super().__init__(lab, controller)
        self._crashing = self.cluster.etcd_manifest(
            "c", {"initial-cluster": "c=https://localhost:2380"}
        )

    def reset(self) -> None:
        node = self.lab["c"]
        self.clear_journals()

        def is_unlisted() -> bool:
            if entry := self._entry():
                self.cluster.etcdctl("a", "member", "remove", f"{entry['ID']:x}", check=False)
            return not self._entry()

        wait(is_unlisted, 60, 0.5)
        node.run(f"find {_MANIFESTS} -type f -delete")
        pods = seen_from(node, "/var/lib/kubelet/pods")
        wait(lambda: not self._arguments("c") and not any(pods.iterdir()), 90)
        node.run("rm -rf /var/lib/etcd/* /var/lib/etcd.* /var/log/pods/*")
        kubelets.write(node, ETCD_MANIFEST, self._numbered(self._crashing), "600")
        wait(lambda: any(seen_from(node, "/var/log/pods").glob("*/etcd/*.log")), 90)
        self.cluster.wait_for_etcd("a")

    def contents(self) -> dict[str, object]:
        return {"c": (self._files("c"), self._entry())}

    def states(self, before: Mapping[str, object]) -> dict[str, State]:
        # An undo may leave the state `existing`, so that the pod founds no cluster.
        files = self._files("c")
        is_back = list(files) == ["etcd.yaml"] and "c=https://localhost" in files["etcd.yaml"]
        return {"c": "old"} if is_back and not self._entry() else super().states(before)

    def is_mended(self, part: str) -> bool:
        entry = self._entry()
        return bool(entry and not entry.get("isLearner") and self._is_healthy("c"))

    def _entry(self) -> dict[str, int] | None:
        members = json.loads(self.cluster.etcdctl("a", "member", "list", "-w", "json"))["members"]
        return next((m for m in members if self.lab["c"].address in m["peerURLs"][0]), None)
