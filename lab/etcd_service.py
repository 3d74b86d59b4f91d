"""etcd as a systemd service with an environment file, laid out as Kubespray does it."""

import shlex
import time
from collections.abc import Mapping

from lab import kubelets, programs
from lab.boxes import LabError
from lab.cluster import Lab
from lab.systemd import SystemdNode

ENVIRONMENT, UNIT = "/etc/etcd.env", "/etc/systemd/system/etcd.service"
SSL = "/etc/ssl/etcd/ssl"
_UNIT = f"""[Unit]
Description=etcd

[Service]
Type=notify
User=etcd
EnvironmentFile={ENVIRONMENT}
ExecStart=/usr/local/bin/etcd
Restart=always
RestartSec=2s

[Install]
WantedBy=multi-user.target
"""
_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365"
_PATIENCE_SECONDS = 90


class EtcdService:
    """On a lab whose nodes all boot systemd. It returns when every node is a healthy voter."""

    def __init__(self, lab: Lab, etcd: str = "3.5") -> None:
        self.lab, self.members = lab, list(lab.nodes)
        for node in lab.nodes.values():
            assert isinstance(node, SystemdNode)
            for name in ("etcd", "etcdctl"):
                node.copy_in(programs.etcd(etcd).with_name(name), f"/usr/local/bin/{name}")
        first = lab[self.members[0]]
        first.run(
            f"mkdir -p {SSL}; cd {SSL}; openssl req -x509 {_KEY} -subj /CN=etcd-ca"
            " -keyout ca-key.pem -out ca.pem"
        )
        authority = first.run(f"tar -cC {SSL} ca.pem ca-key.pem | base64")
        for name, node in lab.nodes.items():
            node.run(
                f"""systemctl disable --now firewalld; useradd --system etcd
                mkdir -p {SSL}; cd {SSL}; base64 -d | tar -x
                openssl req -x509 {_KEY} -subj /CN={name} -CA ca.pem -CAkey ca-key.pem \\
                  -addext basicConstraints=CA:FALSE \\
                  -addext extendedKeyUsage=serverAuth,clientAuth \\
                  -addext subjectAltName=IP:{node.address},IP:127.0.0.1 \\
                  -keyout member-{name}-key.pem -out member-{name}.pem
                chown etcd *; cp -a {SSL} /root/ssl""",
                authority,
            )
        self.form()

    def form(self, flags: Mapping[str, str] | None = None) -> None:
        """A new, empty cluster, whatever state the nodes were in."""
        for name, node in self.lab.nodes.items():
            node.run(
                f"""systemctl kill -s KILL etcd || true; systemctl stop etcd || true
                rm -rf /var/lib/etcd* /var/lib/kuberemedy {UNIT}.d; cp -a /root/ssl/. {SSL}
                install -d -m 700 -o etcd /var/lib/etcd"""
            )
            kubelets.write(node, UNIT, _UNIT)
            kubelets.write(node, ENVIRONMENT, self._environment(name, flags or {}), "640")
        for node in self.lab.nodes.values():
            node.run("systemctl daemon-reload; systemctl enable --now --no-block etcd")
        for name in self.members:
            self.wait_for_etcd(name)

    def etcdctl(self, name: str, *arguments: str, check: bool = True) -> str:
        own = f"{SSL}/member-{name}"
        login = f"--cacert={SSL}/ca.pem --cert={own}.pem --key={own}-key.pem"
        return self.lab[name].run(
            f"/usr/local/bin/etcdctl {login} {shlex.join(arguments)}", check=check
        )

    def wait_for_etcd(self, name: str, seconds: float = _PATIENCE_SECONDS) -> None:
        give_up = time.monotonic() + seconds
        while not self.etcdctl(name, "--command-timeout=1s", "get", "x", "-w=json", check=False):
            if time.monotonic() > give_up:
                raise LabError(self.lab[name].run("journalctl -u etcd -n 20"))

    def _environment(self, name: str, flags: Mapping[str, str]) -> str:
        address, own = self.lab[name].address, f"{SSL}/member-{name}"
        everyone = (f"{each}=https://{node.address}:2380" for each, node in self.lab.nodes.items())
        tls = {"trusted-ca-file": f"{SSL}/ca.pem", "client-cert-auth": "true"}
        tls |= {"cert-file": f"{own}.pem", "key-file": f"{own}-key.pem"}
        settings = {
            "name": name,
            "data-dir": "/var/lib/etcd",
            "advertise-client-urls": f"https://{address}:2379",
            "listen-client-urls": f"https://{address}:2379,https://127.0.0.1:2379",
            "initial-advertise-peer-urls": f"https://{address}:2380",
            "listen-peer-urls": f"https://{address}:2380",
            "initial-cluster": ",".join(everyone),
            "initial-cluster-state": "new",
            "initial-cluster-token": "k8s_etcd",
            **tls,
            **{f"peer-{flag}": value for flag, value in tls.items()},
            **flags,
        }
        lines = (f"ETCD_{flag.upper().replace('-', '_')}={v}\n" for flag, v in settings.items())
        return "# Environment file for etcd\n" + "".join(lines)
