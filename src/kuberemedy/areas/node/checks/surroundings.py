"""Disks, clocks and versions. None of these has one right repair."""

import statistics
from collections.abc import Iterator, Mapping

from kuberemedy.areas.node.model.facts import Facts
from kuberemedy.areas.node.model.machine import Fault
from kuberemedy.core.snapshot import CLOCK_TOLERANCE
from kuberemedy.core.wording import count, listed
from kuberemedy.kube.preflight import allowed_lag, minor

_MIB = 1 << 20
# With less than this, writes fail whatever the kubelet's thresholds are.
_LEAST_BYTES, _LEAST_INODES = 16 * _MIB, 100
# The kubelet's own threshold, below which it evicts pods.
_USUAL_THRESHOLD = "10%"
_UNITS = {"Ki": 1 << 10, "Mi": _MIB, "Gi": 1 << 30, "k": 10**3, "M": 10**6, "G": 10**9, "": 1}


def disks(facts: Facts) -> Iterator[Fault]:
    for folder in facts.read_only[:1]:
        yield Fault(
            "node.disk-read-only",
            folder,
            f"The disk of {folder} is mounted read-only, so no new pod can start here.",
            [f"read-only: {listed(facts.read_only)}"],
            "Look for disk errors in `dmesg`. If there are some, drain the node and check the file"
            f" system. If not, remount what `findmnt -T {folder}` shows with `-o remount,rw`.",
        )
    for disk in (each for each in facts.disks if each.size):
        folder, free = disk.folders[0], f"{disk.free // _MIB} MiB of {disk.size // _MIB} MiB"
        stated = (
            facts.kubelet.setting("nodefs.available", _USUAL_THRESHOLD) if facts.kubelet else ""
        )
        threshold = _bytes(stated, disk.size) if folder == "/var/lib/kubelet" else 0
        if disk.free < min(_LEAST_BYTES, disk.size // 20):
            state = "is full, so nothing can be written there"
        elif disk.inodes and disk.free_inodes < min(_LEAST_INODES, disk.inodes // 20):
            state, free = "has no free inodes, so no file can be made there", "no inode"
        elif disk.free < threshold:
            state = f"has less than {stated} free, so the kubelet evicts pods and takes no new ones"
        else:
            continue
        yield Fault(
            "node.disk-full",
            folder,
            f"The disk of {folder} {state}.",
            [f"free: {free}", f"it holds {listed(disk.folders)}"],
            f"Free some space. `du -xh --max-depth=2 {folder} | sort -h` shows what is large.",
        )


def _bytes(quantity: str, size: int) -> float:
    number = quantity.rstrip("%KMGik")
    if not number.replace(".", "", 1).isdecimal():
        return 0
    return float(number) * (
        size / 100 if "%" in quantity else _UNITS.get(quantity[len(number) :], 0)
    )


def clocks(offsets: Mapping[str, float]) -> Iterator[tuple[str, Fault]]:
    """`offsets` are from the controller's clock, which has one vote too."""
    votes = [0, *offsets.values()]
    usual = min(statistics.median_low(votes), statistics.median_high(votes), key=abs)
    for host, offset in offsets.items():
        apart = offset - usual
        if abs(apart) > CLOCK_TOLERANCE:
            summary = (
                f"The node's clock is {_distance(apart)} the others, so certificates and tokens"
                " can look invalid."
            )
            remedy = "Set the clock, and start the time service: `timedatectl set-ntp true`."
            yield host, Fault("node.clock", "clock", summary, [], remedy)
    if abs(usual) > CLOCK_TOLERANCE:
        summary = (
            f"The nodes' clocks are {_distance(usual)} the clock of the machine that runs"
            " kuberemedy, so no certificate will be renewed."
        )
        remedy = "Find out which time is right, and set the other clocks."
        yield "", Fault("node.clock", "controller", summary, [], remedy, is_error=False)


def _distance(seconds: float) -> str:
    sizes = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
    unit, size = next((unit, size) for unit, size in sizes if abs(seconds) >= 2 * size)
    return f"{count(round(abs(seconds) / size), unit)} {'ahead of' if seconds > 0 else 'behind'}"


def versions(kubelet: str, api_servers: list[str]) -> Iterator[Fault]:
    own, theirs = minor(kubelet), sorted((m, v) for v in api_servers if (m := minor(v)))
    if own is None or not theirs:
        return
    newest, newest_name = theirs[-1]
    if own < newest - allowed_lag(own):
        state = f"is too old for the API server {newest_name}"
        remedy = "Drain the node, and upgrade its kubelet."
    elif own > newest:
        state = f"is newer than the API server {newest_name}"
        remedy = "Upgrade the control plane, or install the older kubelet again."
    else:
        return
    summary = f"The kubelet {kubelet} {state}, so the two may not understand each other."
    yield Fault("node.version-skew", kubelet, summary, [], remedy)
