"""Keeps a lab up for a program that cannot hold one itself, such as molecule.

    python -m lab.serve start FOLDER SCENARIO    writes FOLDER/lab.json, an inventory

The lab lasts while that file exists, and half an hour at most.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from lab import (
    Lab,
    admission_faults,
    certificate_faults,
    control_plane_faults,
    etcd_faults,
    faults,
    helm_faults,
    ingress,
    network_faults,
    why_unavailable,
)

_LIFETIME_SECONDS = 1800
_FAULTS: dict[str, Callable[[Lab], object]] = {
    "admission": admission_faults.pods_are_blocked,
    "certificates": certificate_faults.all_have_expired,
    "control_plane": control_plane_faults.api_server_has_a_removed_flag,
    "etcd": etcd_faults.second_member_crashes,
    "firewall": faults.accept_below_drop,
    "firewalld_iptables": lambda lab: faults.calico_on_firewalld(lab, "iptables"),
    "firewalld_nftables": lambda lab: faults.calico_on_firewalld(lab, "nftables"),
    "hooks": helm_faults.install_timed_out,
    "ingress": ingress.ssh_is_not_exposed,
    "network": network_faults.forwarding_is_off,
    "node": control_plane_faults.kubelet_has_a_removed_flag,
}


def main(verb: str, folder: str, scenario: str) -> str | None:
    inventory = Path(folder, "lab.json").absolute()
    if verb == "hold":
        _hold(inventory, scenario)
        return None
    inventory.unlink(missing_ok=True)
    if reason := why_unavailable():
        return reason
    holder = subprocess.Popen(
        [sys.executable, "-m", "lab.serve", "hold", folder, scenario],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    while not inventory.exists():
        if holder.poll() is not None:
            return holder.communicate()[1].decode()
        time.sleep(0.05)
    return None


def _hold(inventory: Path, scenario: str) -> None:
    with Lab() as lab:
        _FAULTS[scenario](lab)
        inventory.parent.mkdir(parents=True, exist_ok=True)
        draft = inventory.with_suffix(".orig")
        draft.write_text(lab.inventory.read_text())
        draft.replace(inventory)
        end = time.monotonic() + _LIFETIME_SECONDS
        while _is_ours(inventory, lab) and time.monotonic() < end:
            time.sleep(0.2)


def _is_ours(inventory: Path, lab: Lab) -> bool:
    try:
        return str(lab.folder) in inventory.read_text()
    except OSError:
        return False


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
