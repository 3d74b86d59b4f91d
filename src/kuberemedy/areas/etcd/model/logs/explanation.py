"""Finds the last start in a log, and the line that decided it."""

import re
from dataclasses import dataclass, replace
from itertools import takewhile

from ansible_collections.kuberemedy.k8s.plugins.module_utils.kube import redaction

from kuberemedy.areas.etcd.model.logs import slow_disk
from kuberemedy.areas.etcd.model.logs.causes import EXITS, KILLS, Cause
from kuberemedy.areas.etcd.model.logs.distributions import K3S, RKE2, Distribution
from kuberemedy.areas.etcd.model.logs.lines import LOST_LEASE, Entry, entries, recent
from kuberemedy.areas.etcd.model.logs.troubles import (
    ELECTION,
    HAS_LEADER,
    NO_ANSWER,
    NO_QUORUM,
    TESTED,
    TROUBLES,
    WARNINGS,
)
from kuberemedy.areas.etcd.model.startup import releases
from kuberemedy.areas.etcd.model.startup.version import Version
from kuberemedy.inputs import pastes
from kuberemedy.inputs.documents import is_kubectl_list

# The first thing that a start says, or the only thing.
_START = re.compile(
    r"Running: |etcd Version: |error verifying flags|conflicting environment variable"
    r"|flag provided but not defined|flag needs an argument|bad flag syntax|invalid .*value .* for "
    r"|Starting (k3s|rke2|etcd\b(?! (for|to) )|Lightweight Kubernetes|Rancher Kubernetes)"
)
_GIVES_UP = re.compile(
    r"failed to verify flags|error verifying flags|failed to start( etcd)?: |bootstrap failed: "
)
_READY = re.compile(rf"ready to serve client requests|published (local member|\{{Name)|{TESTED}")
_DASH = re.compile(r"(?<!\S)[\u2013\u2014](?=[a-z])")
_SIGNAL = re.compile(r"received (\w+ )?signal[;,] shutting down|Stopping [ekrLR]")
_FAILED = re.compile(r"code=(exited|dumped), status=(?!0/|143)|Failed (at step|to )")
_ABOUT_ETCD = re.compile(r"(?i)etcd|managed database|tombstone")
_DISTRIBUTION = re.compile(
    r"(?:/rancher/|^Starting |msg=.Starting |^)(k3s|rke2)(?:/server| v?\d|[.-]serv)"
)
_HAS_READ_ITS_DATA = re.compile(r"starting etcd server|starting server\.\.\.")
_PEER_IS_DOWN = re.compile(r"connection refused|no route to host|i/o timeout")
_TRACES = re.compile(r"\bpanic: tocommit\(|etcdmain\.Main\(")
_PART_OF_AN_ENTRY = re.compile(r"std(out|err) [FP] |(go\.etcd\.io|coreos)/|etcdmain\.Main\(")
_LISTENERS = {
    "2379": "--listen-client-urls",
    "2380": "--listen-peer-urls",
    "2381": "--listen-metrics-urls",
}
_LONGEST_LINE = 600
_STOPPED_POD = (
    "If that repeats every few minutes, the kubelet and containerd often use different cgroup "
    "drivers: set `SystemdCgroup = true` in /etc/containerd/config.toml, and restart containerd. "
    "Otherwise look in `journalctl -u kubelet` for a failing liveness probe or a changed manifest."
)
_STOPPED_SERVICE = (
    "If that was not meant, the journal's lines before it show what stopped the service. "
    "`systemctl start etcd` starts it again."
)


@dataclass(frozen=True)
class Explanation:
    cause: str
    subject: str
    summary: str
    remedy: str
    lines: list[str]
    version: Version | None = None
    is_fatal: bool = True
    # It kept running, and was not serving when the log ends.
    is_outage: bool = False
    # It kept serving, so this is not why a member is down.
    is_warning: bool = False
    distribution: Distribution | None = None
    # The cause that the remedy is for, where one led to another.
    advice_for: str = ""


def looks_like_log(text: str) -> bool:
    if is_kubectl_list(text) or pastes.is_plain_save(text):
        return False
    found = entries(text)
    if any(entry.is_etcds for entry in found):
        return True
    fatal = [entry for entry in found if entry.is_fatal and entry.writer == "etcd"]
    flags = [flag for entry in fatal for flag in re.findall(r" -(\w+-[\w-]+)", entry.text)]
    has_stack = re.search(r"(go\.etcd\.io|coreos)/(etcd/(server|raft|etcdserver)|bbolt|raft)", text)
    return bool(fatal and (has_stack or _TRACES.search(text) or any(map(releases.spans_of, flags))))


def own_lines(text: str) -> str:
    """Without what was typed around it, or other programs wrote."""
    lines = text.splitlines(keepends=True)
    return "".join(line for line in lines if _PART_OF_AN_ENTRY.search(line) or entries(line))


def explain(text: str) -> Explanation | None:
    """Of several starts, the last that shows anything yet. None if nothing in it is wrong."""
    everything = entries(text)
    named = _distribution(everything)
    has_server = any(
        (entry.writer == "server" and entry.is_etcds) or "/server/db/etcd" in entry.line
        for entry in everything
    )
    if not named and not has_server:
        # crictl and other programs write in the same form.
        everything = [e for e in everything if e.writer != "server"]
    starts = _starts(everything)
    start, found = starts[-1], _of_start(starts[-1])
    is_under_way = any(_HAS_READ_ITS_DATA.match(e.text) or _READY.match(e.text) for e in start)
    if len(starts) > 1 and not is_under_way and (found is None or found.cause == NO_ANSWER):
        before = _of_start(starts[-2])
        if before and (before.is_fatal or before.is_outage):
            start, found = starts[-2], before
    if found is None:
        return None
    if found.cause == "terminated" and not found.is_outage and _keeps_being_stopped(starts):
        summary = f"{found.summary} That ended each of its last three starts."
        found = replace(found, summary=summary, is_outage=True)
    found = replace(found, version=_version(start))
    if named:
        return _for_distribution(found, named)
    if has_server:
        found = _for_distribution(found, K3S)
        if "k3s" in found.remedy:
            other = f"On RKE2, write rke2 for k3s, and {RKE2.unit} for the service."
            return replace(found, remedy=f"{found.remedy}\n{other} Stop it with `{RKE2.stop}`.")
    return found


def _starts(everything: list[Entry]) -> list[list[Entry]]:
    starts: list[list[Entry]] = [[]]
    is_announced = False
    for entry in everything:
        if _START.match(entry.text):
            # systemd announces a start, and then the program does.
            if starts[-1] and (entry.writer == "systemd" or not is_announced):
                starts.append([])
            is_announced = entry.writer == "systemd"
        starts[-1].append(entry)
    return starts


def _distribution(everything: list[Entry]) -> Distribution | None:
    for entry in everything:
        found = _DISTRIBUTION.search(entry.line)
        for each in (K3S, RKE2):
            if each.program in (entry.program, found and found[1]):
                return each
    return None


def _for_distribution(found: Explanation, distribution: Distribution) -> Explanation:
    remedy = distribution.remedy(found.advice_for or found.cause, found.remedy)
    return replace(found, remedy=remedy, distribution=distribution)


def _ready(start: list[Entry]) -> int | None:
    """Where it last began to serve. k3s first runs a copy of the data, which does not count."""
    for index in reversed(range(len(start))):
        if start[index].text == "starting an etcd server":
            break
        if _READY.match(start[index].text):
            return index
    return None


def _of_start(start: list[Entry]) -> Explanation | None:
    ready = _ready(start)
    signals = (index for index in range(ready or 0, len(start)) if _SIGNAL.match(start[index].text))
    # A member that is stopping gives up its leader and its peers, and its listeners may fail.
    end = next(signals, len(start))
    tail = start[ready or 0 : end]
    # A removed member stops a moment later, and may say that it is ready in between.
    removal = [cause for cause in EXITS if cause.name == "removed"]
    if found := _exit(tail, start) or _first(removal, start[max((ready or 0) - 60, 0) :], start):
        return found
    trouble = _trouble(tail, start[:end])
    if trouble and trouble.cause == "cluster-id-mismatch" and ready is None:
        # It runs, but it will never serve.
        trouble = replace(trouble, is_fatal=bool(_START.match(start[0].text)))
    if end < len(start):
        is_waiting = trouble and not trouble.is_warning and ready is None
        return trouble if is_waiting else _stopped(start[end], trouble)
    if found := _ended_by_server(tail, start, trouble):
        return found
    found = _ended_in_systemd(tail, start)
    is_vague = found is None or (found.cause == "unknown" and trouble and trouble.is_outage)
    return trouble if is_vague else found


def _exit(tail: list[Entry], start: list[Entry]) -> Explanation | None:
    """What etcd itself said as it exited."""
    tail = [entry for entry in tail if entry.writer == "etcd"]
    certain = [cause for cause in EXITS if cause.always_exits]
    fatal = [
        index
        for index, entry in enumerate(tail)
        if entry.is_fatal or _GIVES_UP.match(entry.text) or _match(certain, entry, start)
    ]
    if not fatal and tail and tail[-1].is_fatal is None:
        # The journal hides the level, so only a last line that no running etcd writes will do.
        is_trouble = _match(TROUBLES, tail[-1], start) or "rejected connection" in tail[-1].text
        return None if is_trouble else _match(EXITS, tail[-1], start)
    if not fatal:
        return None
    # A panic repeats the entry before it without the error, which may suggest another cause.
    is_panic = tail[fatal[-1]].text.startswith(("panic: ", "fatal error: "))
    first = fatal[-1] - 3 if is_panic else fatal[-1]
    ending = [tail[index] for index in fatal[-3:] if index >= first]
    # A mail may have made `--` a dash. That is tried last, since a typed dash can be the fault.
    retyped = [replace(entry, text=_DASH.sub("--", entry.text)) for entry in ending]
    return _first(EXITS, ending, start) or _first(EXITS, retyped, start) or _unknown(ending[0])


def _unknown(entry: Entry) -> Explanation:
    writer = "The server" if entry.writer == "server" else "etcd"
    who = entry.program if entry.program in (K3S.program, RKE2.program) else writer
    summary = f"{who} exited with an error that kuberemedy does not know: {_short(entry.text)}"
    remedy = (
        "Read the lines before it, and change nothing in the data folder until you know the cause."
    )
    return Explanation("unknown", "", summary, remedy, [_short(entry.line)])


def _ended_by_server(
    tail: list[Entry], start: list[Entry], trouble: Explanation | None
) -> Explanation | None:
    """k3s and RKE2 exit for many reasons, and most are not etcd's."""
    last = next((entry for entry in tail if entry.writer == "server" and entry.is_fatal), None)
    if last is None:
        return None
    is_etcds, is_lease = _ABOUT_ETCD.search(last.text), LOST_LEASE.search(last.text)
    if is_etcds and (found := _match(EXITS, last, start)):
        return found
    if trouble and trouble.is_outage and (is_lease or trouble.cause != NO_ANSWER):
        lines = dict.fromkeys([*trouble.lines, _short(last.line)])
        return replace(trouble, lines=list(lines), is_fatal=True)
    if is_lease and (slow := slow_disk.signs(tail)):
        return replace(_shown_by(slow_disk.LOST_LEASE, [slow[-1], last]), is_fatal=True)
    return _unknown(last)


def _ended_in_systemd(tail: list[Entry], start: list[Entry]) -> Explanation | None:
    said = [entry for entry in tail if entry.writer == "systemd"]
    if found := _first(KILLS, said, start):
        return found
    failure = next((entry for entry in said if _FAILED.search(entry.text)), None)
    if failure is None:
        return None
    # Where the journal hides the level, the last line before the exit is the fatal one.
    hidden = [entry for entry in tail[: tail.index(failure)][-1:] if entry.is_fatal is None]
    return _unknown(hidden[0] if hidden else failure)


def _stopped(signal: Entry, trouble: Explanation | None) -> Explanation:
    summary = "etcd did not crash, but was stopped from outside by a signal"
    remedy = _STOPPED_SERVICE if signal.program in ("etcd", "systemd") else _STOPPED_POD
    lines = [_short(signal.line)]
    if trouble is None:
        return Explanation("terminated", "", f"{summary}.", remedy, lines, is_fatal=False)
    return replace(
        trouble,
        cause="terminated",
        summary=f"{summary}, after this: {trouble.summary}",
        remedy=trouble.remedy if trouble.is_outage else f"{remedy}\n{trouble.remedy}",
        lines=[*trouble.lines, *lines],
        is_warning=False,
        advice_for=trouble.cause if trouble.is_outage else "",
    )


def _keeps_being_stopped(starts: list[list[Entry]]) -> bool:
    signals = [
        next((e for e in start if _SIGNAL.match(e.text) and e.time), None) for start in starts[-3:]
    ]
    return len(recent([entry for entry in signals if entry], minutes=30)) == 3


def _trouble(tail: list[Entry], start: list[Entry]) -> Explanation | None:
    """The worst trouble from which the log shows no recovery."""
    # An alarm outlasts a restart, and is logged again before the member is ready.
    lasting = (_unrecovered(c, start if c.name == "quota" else tail, start) for c in TROUBLES)
    ongoing = [found for found in lasting if found]
    leaderless = next((found for found in ongoing if found.cause == NO_QUORUM), None)
    if not any(found.is_outage for found in ongoing):
        slow = slow_disk.judge(tail)
        ongoing = [_shown_by(*slow), *ongoing] if slow else ongoing
    if not ongoing:
        last = takewhile(lambda entry: not re.search(HAS_LEADER, entry.text), recent(tail)[::-1])
        found = _first(WARNINGS, list(last), start)
        return replace(found, is_fatal=False, is_warning=True) if found else None
    first = ongoing[0]
    if first is leaderless:
        is_cut_off = any(_PEER_IS_DOWN.search(entry.text) for entry in recent(tail))
        if not is_cut_off and (signs := slow_disk.signs(tail)):
            disk = _shown_by(slow_disk.NO_LEADER, signs[-1:])
            lines = [*disk.lines, *first.lines]
            return replace(disk, cause=NO_QUORUM, advice_for=disk.cause, lines=lines)
    elif leaderless:
        summary = f"{first.summary.rstrip('.')}, and this member has no quorum."
        first = replace(first, summary=summary, lines=[*first.lines, *leaderless.lines])
    return replace(first, is_outage=any(each.is_outage for each in ongoing))


def _shown_by(cause: Cause, evidence: list[Entry]) -> Explanation:
    lines = [_short(entry.line) for entry in evidence]
    found = Explanation(cause.name, cause.subject, cause.summary, cause.remedy, lines)
    return replace(found, is_fatal=False, is_outage=cause.is_outage, is_warning=not cause.is_outage)


def _unrecovered(cause: Cause, tail: list[Entry], start: list[Entry]) -> Explanation | None:
    elections = 0
    for entry in reversed(tail):
        if re.search(cause.recovery, entry.searched):
            break
        if found := _match([cause], entry, start):
            elections += ELECTION in entry.text
            if ELECTION not in entry.text or elections > 1:
                return replace(found, is_fatal=False, is_outage=cause.is_outage)
    return None


def _first(causes: list[Cause], among: list[Entry], start: list[Entry]) -> Explanation | None:
    matches = (_match([cause], entry, start) for cause in causes for entry in among)
    return next(filter(None, matches), None)


def _match(causes: list[Cause], entry: Entry, start: list[Entry]) -> Explanation | None:
    text = entry.searched
    for cause in causes:
        if found := re.search(cause.pattern, text):
            groups = found.groupdict()
            if variable := groups.get("variable"):
                groups["flag"] = variable.removeprefix("ETCD_").lower().replace("_", "-")
            subject = f"--{groups['flag']}" if "flag" in groups else cause.subject
            return Explanation(
                cause.name,
                subject or _flag_with(groups.get("where") or _path_in(text), start),
                cause.summary.format(**groups),
                cause.remedy.format(**groups),
                [_short(entry.line)],
            )
    return None


def _path_in(text: str) -> str:
    found = re.search(r"open (/\S+):", text)
    return found[1] if found else ""


def _flag_with(part: str, start: list[Entry]) -> str:
    """The flag that holds an address or a path, by the logged arguments or the usual ports."""
    arguments = next((entry.fields["args"] for entry in start if "args" in entry.fields), None)
    for argument in arguments if isinstance(arguments, list) and part else []:
        flag, _, value = str(argument).partition("=")
        if part in value and (flag.startswith("--listen-") or flag.endswith(("-file", "-dir"))):
            return flag
    return _LISTENERS.get(part.rpartition(":")[2], "")


def _version(start: list[Entry]) -> Version | None:
    for entry in start:
        stated = re.match(r"(?:etcd Version: |Connected to etcd v)(\S+)", entry.text)
        if version := Version.parse(stated[1] if stated else str(entry.fields.get("etcd-version"))):
            return version
    return None


def _short(line: str) -> str:
    line = redaction.of_text(re.sub(r',"stacktrace":".*', "}", line))
    half = _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]} … {line[-half:]}"
