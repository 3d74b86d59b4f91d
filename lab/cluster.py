"""Nodes on a bridge, with an inventory that reaches them."""

import json
import shlex
import subprocess
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from lab import machine
from lab.boxes import PYTHON, Box
from lab.systemd import SystemdNode

THREE_NODES = {
    "control-a": ("kube_control_plane", "etcd"),
    "worker-b": ("kube_node",),
    "worker-c": ("kube_node",),
}
SUBNET, SUBNET6 = "10.22.76", "fd00:76:"

_ACCOUNTS = """
mkdir -p /run/sshd /run/home/root /run/home/ops
sed -i -e '/^\\(root\\|sshd\\|ops\\):/d' /etc/passwd /etc/shadow
cat >> /etc/passwd <<END
root:x:0:0::/run/home/root:/bin/sh
sshd:x:64001:65534::/run/sshd:/usr/sbin/nologin
ops:x:64002:65534::/run/home/ops:/bin/sh
END
printf "%s:*:19000::::::\\n" root sshd ops >> /etc/shadow
chown ops /run/home/ops
echo 'ops ALL=(ALL) NOPASSWD: ALL' >> /etc/sudoers
"""
# The machine's own saved firewall would show through the node's /etc.
_NO_SAVED_RULES = """
rm -rf /etc/nftables.conf /etc/iptables /etc/ufw/ufw.conf /etc/sysconfig/*tables* \\
  /etc/systemd/system/*.wants/firewalld.service
"""
_SSHD_CONFIG = """
HostKey /run/sshd-key
AuthorizedKeysFile /run/authorized_keys
PermitRootLogin prohibit-password
PasswordAuthentication no
StrictModes no
UsePAM no
MaxStartups 200
KexAlgorithms curve25519-sha256
Subsystem sftp internal-sftp
"""
# Its input ends with the lab. A cgroup can be removed only once its processes have gone.
_JANITOR = """
cgroups=$(cat)
rm -rf "$0"
echo "$cgroups" | while read -r cgroup; do
  for try in $(seq 600); do
    [ -d "$cgroup" ] || break
    find "$cgroup" -depth -type d -delete || sleep 0.1
  done
done
"""


class Lab:
    """`with Lab() as lab:` gives `lab["worker-b"].run(...)` and `lab.inventory`.

    The nodes that `systemd` names boot a whole Debian 13, with firewalld enabled.
    """

    def __init__(
        self,
        groups: Mapping[str, Sequence[str]] = THREE_NODES,
        backend: str = "nft",
        systemd: Collection[str] = (),
    ) -> None:
        self.groups = groups
        self.backend = backend
        self._systemd = systemd
        self.nodes: dict[str, Box] = {}
        self._cleanup = ExitStack()

    def __getitem__(self, name: str) -> Box:
        return self.nodes[name]

    def __enter__(self) -> Self:
        with ExitStack() as on_failure:
            on_failure.push(self._cleanup)
            self._build()
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def switch(self) -> Box:
        """It holds the bridge between the nodes. The port of 10.22.76.N is `portN`."""
        return self._switch

    def write_inventory(self, name: str = "hosts.json", **variables: object) -> Path:
        """Its ssh, sftp and scp run in the controller's namespace, wherever Ansible itself does."""
        common = {
            "ansible_user": "root",
            "ansible_python_interpreter": PYTHON,
            "ansible_ssh_private_key_file": str(self.folder / "key"),
            "ansible_ssh_common_args": f"-F {self.folder}/ssh_config",
            "ansible_control_path_dir": str(self.folder),
            **{f"ansible_{p}_executable": str(self.folder / p) for p in ("ssh", "sftp", "scp")},
        }
        hosts = {name: {"ansible_host": box.address} for name, box in self.nodes.items()}
        children: dict[str, dict[str, dict[str, None]]] = {}
        for host, groups in self.groups.items():
            for group in groups:
                children.setdefault(group, {"hosts": {}})["hosts"][host] = None
        content = {"all": {"hosts": hosts, "vars": {**common, **variables}, "children": children}}
        path = self.folder / name
        path.write_text(json.dumps(content, indent=1))
        return path

    def environment(self) -> dict[str, str]:
        """With these variables kuberemedy reaches the nodes by address, with no inventory."""
        return {
            "KUBEREMEDY_HOME": str(self.folder / "state"),
            "ANSIBLE_PRIVATE_KEY_FILE": str(self.folder / "key"),
            "ANSIBLE_SSH_COMMON_ARGS": f"-F {self.folder}/ssh_config",
            "ANSIBLE_SSH_CONTROL_PATH_DIR": str(self.folder),
            **{
                f"ANSIBLE_{p.upper()}_EXECUTABLE": f"{self.folder}/{p}"
                for p in ("ssh", "sftp", "scp")
            },
        }

    def add_outsider(self, name: str, number: int) -> Box:
        """A machine on the bridge, with an sshd, that is no node of the cluster."""
        box = self._plugged(name, number)
        self._boot(box)
        return box

    def make_cgroup(self, parent: Path) -> Path:
        """It goes with the lab, and so do the cgroups inside it."""
        cgroup = parent / self.folder.name
        assert self._janitor.stdin is not None
        self._janitor.stdin.write(f"{cgroup}\n".encode())
        self._janitor.stdin.flush()
        cgroup.mkdir()
        return cgroup

    def _build(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="lab-"))
        self._janitor = subprocess.Popen(
            ["sh", "-c", _JANITOR, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._cleanup.callback(self._janitor.communicate)
        for key in ("key", "host-key"):
            command = ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", str(self.folder / key)]
            subprocess.run(command, check=True)
        self._switch = self._box("switch")
        self._switch.run("ip link add name switch up type bridge")
        self.controller = self._plugged("controller", 2)
        for number, name in enumerate(self.groups, 11):
            self.nodes[name] = self._plugged(name, number)
            if name in self._systemd:
                self.nodes[name] = node = SystemdNode(self.nodes[name])
                self._cleanup.callback(node.close)
                node.boot(self.folder, self.backend)
            else:
                self._boot(self.nodes[name])
        self._write_ssh_programs()
        self.inventory = self.write_inventory()

    def _box(self, name: str, address: str = "") -> Box:
        box = Box(name, address)
        self._cleanup.callback(box.close)
        return box

    def _plugged(self, name: str, number: int) -> Box:
        box = self._box(name, f"{SUBNET}.{number}")
        link = f"ip link add name port{number} up master switch type veth peer name eth0"
        subprocess.run(
            [*self._switch.entry("net"), *link.split(), "netns", str(box.pid)], check=True
        )
        box.run(
            f"ip address add {box.address}/23 dev eth0; ip link set eth0 up;"
            f" ip address add {SUBNET6}:{number}/64 dev eth0 nodad"
        )
        return box

    def _boot(self, node: Box) -> None:
        sshd = machine.sshd() or Path("sshd")
        root = sshd.parent.parent
        helpers = {"SshdSessionPath": "sshd-session", "SshdAuthPath": "sshd-auth"}
        config = _SSHD_CONFIG + "".join(
            f"{option} {root}/lib/openssh/{program}\n"
            for option, program in helpers.items()
            if (root / "lib/openssh" / program).exists()
        )
        libraries = ":".join(map(str, machine.UNPACKED_SSHD.glob("usr/lib/*-linux-*")))
        node.make_files_private()
        node.run(
            f"""{_ACCOUNTS}{_NO_SAVED_RULES}
            hostname {node.name}; echo '127.0.1.1 {node.name}' > /run/hosts
            mount --bind /run/hosts /etc/hosts
            for tool in iptables ip6tables; do for verb in '' -save -restore; do
              ln -sf /usr/sbin/$tool-{self.backend}$verb /etc/alternatives/$tool$verb
            done; done
            install -m 600 {self.folder}/host-key /run/sshd-key
            install -m 644 {self.folder}/key.pub /run/authorized_keys
            cat > /run/sshd_config
            LD_LIBRARY_PATH={shlex.quote(libraries)} {shlex.quote(str(sshd))} -f /run/sshd_config
            until [ -e /run/sshd.pid ]; do sleep 0.01; done""",
            stdin=config,
        )

    def _write_ssh_programs(self) -> None:
        host_key = (self.folder / "host-key.pub").read_text()
        (self.folder / "known_hosts").write_text(f"* {host_key}")
        (self.folder / "ssh_config").write_text(
            f"UserKnownHostsFile {self.folder}/known_hosts\nIdentitiesOnly yes\n"
        )
        # In the controller's PID namespace too, so that ControlPersist ends with the lab.
        entry = shlex.join(self.controller.entry("net", "pid"))
        for program in ("ssh", "sftp", "scp"):
            (self.folder / program).write_text(f'#!/bin/sh\nexec {entry} {program} "$@"\n')
            (self.folder / program).chmod(0o700)
