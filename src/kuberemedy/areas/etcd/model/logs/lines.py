"""The entries of an etcd log, in each of etcd's formats, and what its service says of it."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal

from kuberemedy.kube.staticpod.logs import json_object, unwrapped

_TEXT = re.compile(r"\d\d:\d\d:\d\d(?:\.\d+)? ([CEWNIDT]) \| (?:([\w/.-]+): )?(.*)")
_RAFT = re.compile(r"raft\d{4}/\d\d/\d\d [\d:.]+ (.*)")
_CONSOLE = re.compile(r"(debug|info|warn|error|d?panic|fatal)\s+(\S+\.go):\d+\s+([^{]*)(\{.*)?")
_FIELD = re.compile(r'"([\w-]{1,60})": ?"((?:[^"\\]|\\.)*)')
# What Go itself, or etcd before it has a logger, prints as it exits.
_EXIT_MESSAGE = re.compile(
    r"panic: |fatal error: |unexpected fault address|unexpected error setting up "
    r"|flag provided but not defined|flag needs an argument|bad flag syntax"
    r"|invalid (boolean )?value .* for (flag )?-|(\S+ )?exec .*: exec format error"
    r"|etcd on unsupported platform|SIG[A-Z]{3,4}: "
)
_PACKAGES = re.compile(
    r"(etcdmain|etcdserver|embed|rafthttp|raft|mvcc|wal|snap|membership|v3rpc|etcdhttp|traceutil"
    r"|(pkg/)?(flags|osutil|fileutil|netutil)|bbolt|backend/(backend|batch_tx)|schedule/schedule"
    r"|txn/(txn|util)|apply/(apply|uber_applier)|schema/(schema|membership))\b"
)
_EXTRA_FIELDS = (
    "environment-variable", "alarm", "current-server-version", "determined-cluster-version"
)  # fmt: skip
_TIME = re.compile(r"(\d{4})[-/](\d\d)[-/](\d\d)[T ](\d\d:\d\d:\d\d(?:\.\d{1,6})?)")
# The two forms in which k3s and RKE2 write, and that of the Kubernetes programs inside k3s.
_LOGRUS = re.compile(
    r'(?:time="[^"]*" )?level=(\w+) msg="?((?:[^"\\]|\\.)*)|([A-Z]{4})\[.*?\] (.*)'
)
_KLOG = re.compile(r"([IWEF])\d{4} [\d:.]+ +\d+ \S+\] (.*)")
_OF_ITS_ETCD = re.compile(
    r"(?i)Failed to test (data store|etcd) connection|etcd data store connection OK"
    r"|Connection to etcd is ready|ETCD server is now running|Connected to etcd v|Managed etcd"
    r"|Alarms? (disarmed )?on etcd|NOSPACE|Errors present on etcd|etcd (cluster )?join failed"
    r"|joining etcd cluster|Waiting (for etcd server|to retrieve etcd)|Starting etcd (for|to)"
    r"|node has been removed from the cluster|tombstone file|start managed database|^etcd exited"
    r"|Failed to check local etcd status|temporary etcd|Defragmenting etcd"
)
_OF_THE_SERVER = re.compile(r"Starting (k3s|rke2) v?\d|(k3s|rke2) is up and running")
LOST_LEASE = re.compile(r"(?i)leader ?election lost")
# A client repeats etcd's refusal in its own log.
_IS_FULL = "etcdserver: mvcc: database space exceeded"
_UNIT = re.compile(
    r"(etcd|k3s|rke2)(?:-server)?\.service:? (?:[Mm]ain process exited|Failed (?:with|at|to)"
    r"|.*OOM killer|start operation timed out)"
    r"|St(?:opp|art)ing (etcd|k3s|rke2|Lightweight Kubernetes|Rancher Kubernetes Engine)\b"
)


@dataclass(frozen=True)
class Entry:
    # The line as etcd wrote it.
    line: str
    # The message, and then its error.
    text: str
    # None where the journal took the level out of the line.
    is_fatal: bool | None = False
    # Whether its form shows that etcd wrote it, and no other Go program.
    is_etcds: bool = False
    fields: dict[str, object] = field(default_factory=dict)
    # The server is k3s or RKE2. A client is any program that etcd has answered.
    writer: Literal["etcd", "server", "systemd", "client"] = "etcd"
    # As the journal names it.
    program: str = ""

    @cached_property
    def searched(self) -> str:
        """What the patterns of the causes are matched against."""
        extras = (self.fields.get(key) for key in _EXTRA_FIELDS)
        return " ".join([self.text, *(str(extra) for extra in extras if extra)])[:4000]

    @cached_property
    def time(self) -> datetime | None:
        """Of etcd's lines only, since the others may be in another time zone."""
        if self.writer == "etcd" and (found := _TIME.search(self.line[:80])):
            with suppress(ValueError):
                return datetime.fromisoformat("{}-{}-{}T{}".format(*found.groups()))
        return None


def entries(text: str) -> list[Entry]:
    found = ((_entry(line, program), program) for line, program in unwrapped(text))
    every = [replace(entry, program=program) for entry, program in found if entry]
    return every[::-1] if any(_is_reversed(every, each) for each in ("etcd", "server")) else every


def _is_reversed(every: list[Entry], writer: str) -> bool:
    """As `journalctl -r` prints it."""
    stamps = (_TIME.search(entry.line[:80]) for entry in every if entry.writer == writer)
    times = [found.groups() for found in stamps if found]
    return len(set(times)) > 2 and times == sorted(times, reverse=True)


def recent(every: list[Entry], minutes: int = 10) -> list[Entry]:
    """Those of the log's last minutes. All of them if they show no times."""
    end = None
    for index in reversed(range(len(every))):
        if time := every[index].time:
            end = end or time
            if end - time > timedelta(minutes=minutes):
                return every[index + 1 :]
    return every


def _entry(line: str, program: str) -> Entry | None:
    if program == "systemd" or ".service: " in line[:24]:
        found = _UNIT.match(line)
        return Entry(line, line, False, found[1] == "etcd", writer="systemd") if found else None
    if (found := _LOGRUS.match(line) or _KLOG.match(line)) and program != "etcd":
        level, text = (group for group in found.groups() if group is not None)
        return _of_server(line, level, text.replace('\\"', '"').strip(), program)
    if line.startswith(("Error", "error")) and _IS_FULL in line:
        return Entry(line, _IS_FULL, is_etcds=True, writer="client")
    if (start := line.find("{")) >= 0 and re.search(r'"level": ?"', line):
        line = line[start:]
        return _structured(line, _fields(line), program)
    if found := _TEXT.search(line):
        return Entry(line, found[3], found[1] == "C", bool(_PACKAGES.match(found[2] or "")))
    if found := _RAFT.match(line):
        return Entry(line, found[1], is_etcds=True)
    if found := _CONSOLE.match(line):
        head = {"level": found[1], "caller": found[2], "msg": found[3].strip()}
        return _structured(line, _fields(found[4] or "") | head, program)
    if _EXIT_MESSAGE.match(line):
        return Entry(line, line, True, program == "etcd" or "error setting up" in line)
    if line in ("etcd [flags]", "usage: etcd [flags]"):
        return Entry(line, line, is_etcds=True)
    if program in ("etcd", "etcd2") and line:
        return Entry(line, line, None, True)
    return None


def _of_server(line: str, level: str, text: str, program: str) -> Entry | None:
    """Most of these lines are about something else, and are left out."""
    is_fatal = level[0] in "FfPp" or bool(LOST_LEASE.search(text))
    if program in ("", "k3s", "rke2"):
        is_etcds = bool(_OF_ITS_ETCD.search(text)) and len(level) > 1
        if is_etcds or is_fatal or _OF_THE_SERVER.match(text):
            return Entry(line, text, is_fatal, is_etcds or _IS_FULL in text, writer="server")
    return Entry(line, _IS_FULL, is_etcds=True, writer="client") if _IS_FULL in text else None


def _structured(line: str, fields: dict[str, object], program: str) -> Entry | None:
    caller = str(fields.get("caller", ""))
    # The API server's own log has such lines, from its etcd client.
    if fields.get("logger") == "etcd-client" or "retry_interceptor" in caller:
        return Entry(line, _IS_FULL, is_etcds=True, writer="client") if _IS_FULL in line else None
    if "msg" not in fields:
        return None
    text = ": ".join(str(fields[key]) for key in ("msg", "error", "panic") if key in fields)
    is_fatal = fields.get("level") in ("fatal", "panic")
    is_etcds = (
        bool(_PACKAGES.match(caller))
        or program == "etcd"
        or fields.get("logger") == "raft"
        or "local-member-id" in fields
    )
    return Entry(line, text, is_fatal, is_etcds, fields)


def _fields(text: str) -> dict[str, object]:
    """A terminal may have cut the line short."""
    return json_object(text) or {
        key: value.replace('\\"', '"') for key, value in _FIELD.findall(text)
    }
