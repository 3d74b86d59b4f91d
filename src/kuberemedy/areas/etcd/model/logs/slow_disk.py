"""Tells a disk that costs etcd its leader from the slow requests that every cluster logs."""

import re

from kuberemedy.areas.etcd.model.logs.causes import Cause
from kuberemedy.areas.etcd.model.logs.lines import Entry, recent

SLOW_DISK = "slow-disk"
# etcd logs these only above one second, which is also its default election timeout.
_SYNC = re.compile(r"slow fdatasync|sync duration of")
_HEARTBEAT = re.compile(r"failed to send out heartbeat on time")
# Far less than an election timeout, so it costs no leader.
_SLIGHTLY = re.compile(r'(timeout for |"exceeded-duration":")([1-4]?\d?\d(\.\d+)?ms|[\d.]+[µn]s)')
# Only a write: a read also waits when there is no quorum, or when it asks for much.
_WRITE = re.compile(r'header:<ID:.*took too long \(\d[\d.]*s\)|"took":"\d[\d.]*s".*"header:<ID:')
_LOST = re.compile(r"(?:lost leader|changed leader from) .*at term (\d+)")
_HANDED_OVER = re.compile(r"(?:term:? (\d+)\]) (?:received MsgTimeoutNow|starts to transfer)")
_REMEDY = (
    "Stop other heavy writers on the disk of etcd's data, or move the data to an SSD of its own. "
    "`iostat -x 1` shows the disk's latency, which should stay under 10 ms. Check for a busy CPU "
    "too. A higher --heartbeat-interval and --election-timeout on every member only buy time."
)


def _cause(summary: str, *, is_outage: bool = True) -> Cause:
    return Cause(SLOW_DISK, "", summary, _REMEDY, SLOW_DISK, is_outage=is_outage)


NO_LEADER = _cause("etcd's disk is too slow to keep a leader, and this member has none now.")
LOST_LEASE = _cause("etcd's disk is too slow to renew a lease in time, so the server exits.")
_UNSTEADY = _cause("etcd's disk is too slow to keep a leader, so requests fail at each election.")
_AT_RISK = _cause(
    "etcd's disk is slow, or its CPU is busy. If that gets worse, it will lose its leader.",
    is_outage=False,
)


def signs(tail: list[Entry]) -> list[Entry]:
    """The lines of the last minutes that show a slow disk. The clearest is last."""
    last = recent(tail)
    writes = [entry for entry in last if _WRITE.search(entry.line)]
    late = [entry for entry in _having(_HEARTBEAT, last) if not _SLIGHTLY.search(entry.line)]
    return [*writes, *late, *_having(_SYNC, last)]


def judge(tail: list[Entry]) -> tuple[Cause, list[Entry]] | None:
    """For a member that has a leader when its log ends."""
    last, hour = recent(tail), recent(tail, minutes=60)
    slow, losses = signs(tail), _losses(last)
    # One late write and one election can be chance.
    if slow and losses and (len(_having(_SYNC, last)) > 1 or min(len(slow), len(losses)) > 1):
        return _UNSTEADY, [slow[-1], losses[-1]]
    heartbeats = _having(_HEARTBEAT, hour)
    # A leader logs a late heartbeat once for each of its peers.
    shown = _having(_SYNC, hour) or (heartbeats if losses or len(heartbeats) > 2 else [])
    return (_AT_RISK, [shown[-1], *losses[-1:]]) if shown else None


def _losses(entries: list[Entry]) -> list[Entry]:
    """One line for each leader that was lost. A leader that hands over is not."""
    planned = {int(found[1]) + 1 for e in entries if (found := _HANDED_OVER.search(e.text))}
    by_term = {int(found[1]): e for e in entries if (found := _LOST.search(e.text))}
    return [entry for term, entry in by_term.items() if term not in planned]


def _having(pattern: re.Pattern[str], entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if pattern.search(entry.text)]
