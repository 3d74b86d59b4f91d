"""Less plain ways to a lab's nodes: a bastion, other ports, passwords, addresses; and syslog."""

import shlex

from lab.boxes import Box
from lab.cluster import SUBNET, SUBNET6, Lab

MANAGEMENT = "172.30.0"
_SYSLOG = """
import os, socket, sys
server = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
server.bind("/dev/log")
log = open("/run/syslog", "ab", 0)
if os.fork():
    sys.exit()
os.setsid()
os.closerange(0, 3)
while True:
    log.write(server.recv(1 << 20) + b"\\n")
"""


def behind_a_bastion(lab: Lab) -> Box:
    """The controller loses its way to the nodes. Its ssh knows the new node as `bastion`."""
    bastion = lab.add_outsider("bastion", 3)
    for node in lab.nodes.values():
        lab.controller.run(f"ip route add unreachable {node.address}")
        lab.controller.run(f"ip route add unreachable {address6(node)}")
    configure_ssh(lab, "bastion", HostName=bastion.address, IdentityFile=f"{lab.folder}/key")
    return bastion


def configure_ssh(lab: Lab, host: str, **options: object) -> None:
    lines = [f"Host {host}", *(f"  {name} {value}" for name, value in options.items())]
    with (lab.folder / "ssh_config").open("a") as config:
        config.write("\n".join(lines) + "\n")


def configure_sshd(node: Box, **options: object) -> None:
    """sshd takes the first value of each option, and starts again on SIGHUP."""
    lines = "".join(f"{name} {value}\n" for name, value in options.items())
    node.run(
        """cat - /run/sshd_config > /run/sshd_new; mv /run/sshd_new /run/sshd_config
        pid=$(cat /run/sshd.pid); rm /run/sshd.pid; kill -HUP $pid
        until [ -s /run/sshd.pid ]; do sleep 0.01; done""",
        stdin=lines,
    )


def require_password(node: Box, password: str) -> None:
    """Of the user `ops`, for the node's real sudo. It is asked for every time."""
    node.run(
        f"""sed -i 's/^ops ALL.*/Defaults timestamp_timeout=0\\nops ALL=(ALL) ALL/' /etc/sudoers
        printf '%s\\n' {shlex.quote(f"ops:{password}")} | chpasswd -c SHA512"""
    )


def address6(node: Box) -> str:
    return f"{SUBNET6}:{node.address.rpartition('.')[2]}"


def only_ipv6(lab: Lab) -> None:
    for node in lab.nodes.values():
        node.run(f"ip -4 address flush dev eth0; ip route add default via {SUBNET6}:1")


def add_management_network(lab: Lab) -> dict[str, str]:
    """Each node's new address comes before its own, to which the default route still leads."""
    lab.controller.run(f"ip address add {MANAGEMENT}.2/24 dev eth0")
    addresses = {n: box.address.replace(SUBNET, MANAGEMENT) for n, box in lab.nodes.items()}
    for name, node in lab.nodes.items():
        node.run(
            f"""ip -4 address flush dev eth0; ip address add {addresses[name]}/24 dev eth0
            ip address add {node.address}/23 dev eth0
            ip route add default via {SUBNET}.1 src {node.address}"""
        )
    return addresses


def keep_syslog(node: Box) -> None:
    """In /run/syslog. The node gets a /dev of its own, to have the socket in."""
    node.run(
        """mkdir /run/dev; cp -a /dev/null /dev/zero /dev/random /dev/urandom /dev/tty /run/dev
        ln -s /proc/self/fd /run/dev/fd; mount --bind /run/dev /dev"""
    )
    node.python(_SYSLOG)
