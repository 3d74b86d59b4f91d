"""A node that boots Debian 13 under systemd, with firewalld, sshd and logind as services."""

import shlex
import signal
import subprocess
import time
import uuid
from pathlib import Path

from lab import machine
from lab.boxes import PATH, Box, LabError

_IMAGE = machine.CACHE / "debian-13"
_TOOLS = machine.CACHE / "systemd-tools"
_BOOT_SECONDS = 120

# The image stays as it is. What the node writes lasts through its reboots, in memory.
_INSTALL = """
mount -t tmpfs -o mode=755 none /run
mkdir /run/upper /run/work /run/root
mount -t overlay none -o "lowerdir=$image,upperdir=/run/upper,workdir=/run/work" /run/root
cd /run/root
echo "$name" > etc/hostname
echo "127.0.0.1 localhost $name" > etc/hosts
install -m 600 "$keys/host-key" etc/ssh/lab-key
install -m 644 "$keys/key.pub" etc/ssh/lab-users
printf '%s\\n' 'HostKey /etc/ssh/lab-key' 'AuthorizedKeysFile /etc/ssh/lab-users' \\
  > etc/ssh/sshd_config.d/lab.conf
# An empty list would spare root.
printf '%s\\n' KillUserProcesses=yes KillExcludeUsers=nobody >> etc/systemd/logind.conf
chroot . useradd --create-home --password '*' ops
echo 'ops ALL=(ALL) NOPASSWD: ALL' > etc/sudoers.d/ops
for tool in iptables ip6tables; do
  chroot . update-alternatives --quiet --set $tool "/usr/sbin/$tool-$backend"
done
ip -o address show eth0 scope global | awk '{ print $4 }' > /run/addresses
"""
# Each boot has a new network namespace, since a reboot leaves no rule, set or connection.
# systemd sees one new cgroup as the root, and so manages nothing of the machine's.
_POWER_ON = """
ip netns add node
ip link set eth0 netns node
while read -r address; do
  case $address in *:*) flag=nodad;; *) flag=;; esac
  ip -n node address add $address dev eth0 $flag
done < /run/addresses
ip -n node link set eth0 up
group=$(mktemp -d "$cgroup/boot-XXXXXX")
chmod 755 "$group"
echo $$ > "$group/cgroup.procs"
export SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 LD_LIBRARY_PATH="$libraries"
setsid unshare --cgroup --pid --fork --mount-proc \\
  sh -ec 'mount --bind "$0" /sys/fs/cgroup; exec "$@"' "$group" \\
  "$nspawn" --quiet --boot --directory=/run/root --register=no --keep-unit --console=passive \\
  --network-namespace-path=/run/netns/node --capability=CAP_NET_ADMIN \\
  --resolv-conf=off --timezone=off --link-journal=no \\
  < /dev/null > /run/nspawn.log 2>&1 &
echo $!
"""
_UNPLUG = "ip -n node link set eth0 netns 1; ip netns delete node"
# Cgroups belong to the machine, and can go only once their processes have.
_JANITOR = """
cat
for attempt in $(seq 100); do find "$0" -depth -type d -delete && break; sleep 0.1; done
"""


def why_unavailable() -> str | None:
    if not _IMAGE.exists() or not _TOOLS.exists():
        return "there is no Debian 13 image; `make test-systemd` builds it"
    return None if _own_cgroup() else "systemd needs cgroup v2, which is not mounted here"


def _own_cgroup() -> Path | None:
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    root = next((mount[1] for mount in mounts if mount[2] == "cgroup2"), None)
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    return Path(root, own) if root else None


class SystemdNode(Box):
    """Commands run in the booted system. A plain box around it holds its disk and its cable."""

    _has_private_files = True

    def __init__(self, case: Box) -> None:
        if reason := why_unavailable():
            raise LabError(reason)
        self.name, self.address, self.pid, self._case = case.name, case.address, case.pid, case
        self._init = self._nspawn = ""
        self._cgroup = f"{_own_cgroup()}/lab-{uuid.uuid4().hex[:8]}"
        self._janitor = subprocess.Popen(
            ["sh", "-c", _JANITOR, self._cgroup],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": PATH},
            start_new_session=True,
        )

    def boot(self, keys: Path, backend: str) -> None:
        """`keys` holds the lab's SSH keys, and `backend` is iptables' own: nft or legacy."""
        Path(self._cgroup).mkdir()
        self._in_case(_INSTALL, image=_IMAGE.resolve(), name=self.name, keys=keys, backend=backend)
        self._power_on()

    def reboot(self) -> None:
        """Returns when it has booted again. Its files are kept; routes and pods are not."""
        # systemd's signal to power off in good order.
        self._case.run(f"kill -{signal.SIGRTMIN + 4} {self._init}")
        give_up = time.monotonic() + _BOOT_SECONDS
        while self._is_powered():
            self._pause(give_up, "did not shut down")
        self._case.run(_UNPLUG)
        self._power_on()

    def copy_in(self, program: Path, place: str) -> None:
        self._case.run(shlex.join(["install", "-D", str(program), f"/run/root{place}"]))

    def entry(self, *kinds: str) -> list[str]:
        return [*self._case.entry(), "nsenter", f"--target={self._init}", "--all", "--root", "--wd"]

    def close(self) -> None:
        self._case.close()
        self._janitor.communicate(timeout=30)

    def _in_case(self, script: str, **variables: object) -> str:
        settings = "".join(f"{name}={shlex.quote(str(v))}\n" for name, v in variables.items())
        return self._case.run(settings + script)

    def _power_on(self) -> None:
        tools = _TOOLS.resolve()
        unpacked = [*tools.glob("usr/lib/*-linux-*/systemd"), *tools.glob("usr/lib/systemd")]
        self._nspawn = self._in_case(
            _POWER_ON,
            cgroup=self._cgroup,
            nspawn=tools / "usr/bin/systemd-nspawn",
            libraries=":".join(map(str, unpacked)),
        ).strip()
        give_up = time.monotonic() + _BOOT_SECONDS
        while not self._has_booted():
            if not self._is_powered():
                raise LabError(f"{self.name} did not boot: {self._case.run('cat /run/nspawn.log')}")
            self._pause(give_up, "did not finish booting")

    def _is_powered(self) -> bool:
        return bool(self._case.run(f"cat /proc/{self._nspawn}/cmdline", check=False))

    def _has_booted(self) -> bool:
        find_init = "grep -lsx systemd /proc/[0-9]*/comm | cut -d/ -f3 | sort -n | head -n 1"
        self._init = self._case.run(find_init).strip()
        if not self._init:
            return False
        return self.run("systemctl is-system-running", check=False) in ("running\n", "degraded\n")

    def _pause(self, give_up: float, complaint: str) -> None:
        if time.monotonic() > give_up:
            raise LabError(f"{self.name} {complaint}")
        time.sleep(0.2)
