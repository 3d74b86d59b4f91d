"""k3s and RKE2 write etcd's flags and membership themselves, so the advice is their commands."""

from dataclasses import dataclass

from kuberemedy.areas.etcd.model.startup.releases import SAFE_FOR_3_6

_FLAG_CAUSES = ("unknown-flag", "flag-syntax", "flag-value", "flags-conflict", "config-file")


@dataclass(frozen=True)
class Distribution:
    name: str
    program: str
    unit: str
    # The port on which another server is joined.
    port: int
    # The command that stops its etcd.
    stop: str
    etcds_log: str
    # The log that shows why etcd was stopped.
    stops_log: str

    @property
    def server(self) -> str:
        return f"/var/lib/rancher/{self.program}/server"

    @property
    def config(self) -> str:
        return f"/etc/rancher/{self.program}/config.yaml"

    @property
    def rejoin(self) -> str:
        return (
            f"To join this server again, run `{self.stop}` on it, and `kubectl delete node NAME` "
            f"on a server that works. Check that {self.config} has the token and `server: "
            f"https://OTHER_SERVER:{self.port}`, and no `cluster-init`, or it starts a second "
            f"cluster. Then {self._start_empty}."
        )

    @property
    def reset(self) -> str:
        return (
            f"Run `{self.stop}` on every server, and copy {self.server}/db. On the one with the "
            f"newest data, run `{self.program} server --cluster-reset`. {self._after_reset}"
        )

    @property
    def restore(self) -> str:
        return (
            f"Run `{self.stop}` on every server. On one, choose a file in {self.server}/db/"
            f"snapshots, and run `{self.program} server --cluster-reset "
            f"--cluster-reset-restore-path=FILE`. Later writes are lost. {self._after_reset}"
        )

    @property
    def quota(self) -> str:
        return (
            f"In {self.config}, add `quota-backend-bytes=8589934592` to the list `etcd-arg`, or "
            f"more if it is that high already. Run `systemctl restart {self.unit}` on one server "
            f"at a time: {self.name} defragments etcd and disarms the alarm as it starts. Then "
            "delete the objects that filled it."
        )

    @property
    def certificates(self) -> str:
        return (
            f"Check the clocks. Then, on one server at a time, run `systemctl stop {self.unit}`, "
            f"`{self.program} certificate rotate` and `systemctl start {self.unit}`."
        )

    def remedy(self, cause: str, usual: str) -> str:
        """What to do here about a cause in the log. `usual` is the advice for any other etcd."""
        if cause in (*_FLAG_CAUSES, "ciphers", "tls-flags", "slow-disk"):
            return f"{usual} {self.name} takes etcd's flags from `etcd-arg` in {self.config}."
        ports = "Start the other servers, and open tcp/2379 and tcp/2380 between them."
        if_quorum = f"If the other servers work: {self.rejoin}"
        damaged = f"{if_quorum}\nIf there are none: {self.restore}"
        older = f"Install the release of {self.name} that ran before."
        return {
            "quota": self.quota,
            "certificate": self.certificates,
            "removed": self.rejoin,
            "already-bootstrapped": self.rejoin,
            "initial-cluster": self.rejoin,
            "member-count": self.rejoin,
            "lost-data": damaged,
            "corrupt": damaged,
            "disk-error": f"Look at `dmesg`, and repair or replace the disk.\n{damaged}",
            "peers-unreachable": ports,
            "no-quorum": f"{ports} That loses nothing.\nOnly if most servers are gone for good, "
            f"and powered off: {self.reset}",
            "no-answer": f"Read etcd's own log: {self.etcds_log}. {ports}",
            "cluster-id-mismatch": f"Run `{self.program} etcd-snapshot save` in both clusters, and "
            f"find the server that has the wrong data. {self.rejoin}",
            "not-a-member": f"Give the node its old address again, and set `node-ip` in "
            f"{self.config}. If it must keep the new one, and other servers work: {self.rejoin}\n"
            f"If it is the only server: {self.reset}",
            "removed-peer": f"On the removed server, run `{self.stop}`. {self.rejoin}",
            "learners": f"{older} Upgrade every server to one with etcd {SAFE_FOR_3_6} or later, "
            "and only then to one with 3.6.",
            "downgrade": f"{older} To go back to an older one, install it and restore a snapshot "
            f"from before the upgrade: {self.restore}",
            "terminated": f"If that was not meant, {self.stops_log} shows what stopped it. "
            f"`systemctl start {self.unit}` starts it again.",
        }.get(cause, usual)

    @property
    def _start_empty(self) -> str:
        db = f"{self.server}/db"
        return f"run `mv -T {db} {db}.set-aside` and `systemctl start {self.unit}`"

    @property
    def _after_reset(self) -> str:
        return (
            f"When that ends, run `systemctl start {self.unit}`. On each other server, set "
            f"`server:` in {self.config} to this one, and {self._start_empty}."
        )


K3S = Distribution(
    name="k3s",
    program="k3s",
    unit="k3s",
    port=6443,
    stop="systemctl stop k3s",
    etcds_log="`journalctl -u k3s`",
    stops_log="`journalctl -u k3s`",
)
RKE2 = Distribution(
    name="RKE2",
    program="rke2",
    unit="rke2-server",
    port=9345,
    # Its etcd is a static pod, which goes on running when only the service stops.
    stop="rke2-killall.sh",
    etcds_log="/var/log/pods/kube-system_etcd-*",
    stops_log="/var/lib/rancher/rke2/agent/logs/kubelet.log",
)
