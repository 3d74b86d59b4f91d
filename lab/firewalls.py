"""Gives one node Debian's firewalld, ufw and netfilter-persistent, none of them started."""

import shlex

from lab import machine
from lab.boxes import Box

# The machine's own settings for these are hidden. The last lines do what ufw's installer does.
_INSTALL = """
[ ! -d /run/usr ] || exit 0
mkdir -p /run/usr/work
cp -dR --preserve=mode,timestamps "$unpacked/usr" /run/usr/upper
mount -t overlay none -o lowerdir=/usr,upperdir=/run/usr/upper,workdir=/run/usr/work /usr
cd /etc
rm -f systemd/system/*.wants/firewalld.service systemd/system/*.wants/ufw.service \\
  systemd/system/*.wants/netfilter-persistent.service
for name in firewalld ufw iptables default/ufw default/netfilter-persistent protocols services; do
  rm -rf $name
  [ ! -e "$unpacked/etc/$name" ] || cp -R "$unpacked/etc/$name" $name
done
cp /usr/share/ufw/ufw.conf ufw
install -m 640 /usr/share/ufw/iptables/*.rules /usr/share/ufw/*.init ufw
"""


def install(node: Box) -> None:
    """They have their default files in /etc. A second call changes nothing."""
    node.make_files_private()
    node.run(f"unpacked={shlex.quote(str(machine.UNPACKED_FIREWALLS.resolve()))}{_INSTALL}")
