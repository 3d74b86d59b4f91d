"""The real firewalld in a node, on a system bus of the node's own."""

from typing import Literal

from lab import firewalls
from lab.boxes import Box
from lab.systemd import SystemdNode

Backend = Literal["nftables", "iptables"]

_BUS_CONFIG = """
<busconfig>
  <type>system</type>
  <listen>unix:path=/run/dbus/system_bus_socket</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow user="*"/>
    <allow own="*"/>
    <allow send_destination="*"/>
    <allow receive_sender="*"/>
  </policy>
</busconfig>
"""
# Kernel modules belong to the whole machine, so firewalld must not unload them.
_CONFIGURE = """
sed -i -e '/^FirewallBackend=/d' -e '/^CleanupModulesOnExit=/d' /etc/firewalld/firewalld.conf
printf 'FirewallBackend=%s\\nCleanupModulesOnExit=no\\n' $backend >> /etc/firewalld/firewalld.conf
"""
# firewall-cmd exits with 251 for a daemon that runs but has failed, which a test may want.
_START = """
if [ ! -S /run/dbus/system_bus_socket ]; then
  mkdir -p /run/dbus
  cat > /run/dbus/bus.conf
  dbus-daemon --config-file=/run/dbus/bus.conf --fork
fi
setsid sh -c 'firewalld --nofork --nopid & echo $! > /run/firewalld.pid; wait
  rm /run/firewalld.pid' < /dev/null > /var/log/firewalld.out 2>&1 &
daemon=$!
until firewall-cmd --quiet --state || [ $? = 251 ]; do
  grep -qs '^State:.[^Z]' /proc/$daemon/status || { cat /var/log/firewalld* >&2; exit 1; }
  sleep 0.1
done
"""
_STOP = """
[ -e /run/firewalld.pid ] || exit 0
kill "$(cat /run/firewalld.pid)"
while [ -e /run/firewalld.pid ]; do sleep 0.02; done
"""


def install(node: Box, backend: Backend = "nftables") -> None:
    """Sets it up, and does not start it."""
    if not isinstance(node, SystemdNode):
        firewalls.install(node)
    node.run(f"backend={backend}{_CONFIGURE}")


def start(node: Box, backend: Backend = "nftables") -> None:
    """Starts it, or starts it again, from the node's /etc/firewalld."""
    install(node, backend)
    stop(node)
    if isinstance(node, SystemdNode):
        node.run("systemctl reset-failed; systemctl start firewalld")
    else:
        node.run(_START, stdin=_BUS_CONFIG)


def stop(node: Box) -> None:
    node.make_files_private()
    node.run("systemctl stop firewalld" if isinstance(node, SystemdNode) else _STOP)
