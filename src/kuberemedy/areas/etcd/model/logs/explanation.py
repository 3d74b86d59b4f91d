"""Finds the last start in a log, and the line that decided it."""

import re
from dataclasses import dataclass, replace

from ansible_collections.kuberemedy.k8s.plugins.module_utils.kube import redaction

from kuberemedy.areas.etcd.model.logs.causes import EXITS, Cause
from kuberemedy.areas.etcd.model.logs.lines import Entry, entries
from kuberemedy.areas.etcd.model.logs.troubles import ELECTION, NO_QUORUM, TROUBLES
from kuberemedy.areas.etcd.model.startup import releases
from kuberemedy.areas.etcd.model.startup.version import Version
from kuberemedy.inputs import pastes
from kuberemedy.inputs.documents import is_kubectl_list

# The first thing that a start says, or the only thing.
_START = re.compile(
    r"Running: |etcd Version: |error verifying flags|conflicting environment variable"
    r"|flag provided but not defined|flag needs an argument|bad flag syntax|invalid .*value .* for "
)
_GIVES_UP = re.compile(r"failed to verify flags|error verifying flags|failed to start( etcd)?: ")
_READY = re.compile(r"ready to serve client requests|published (local member|\{Name)")
_DASH = re.compile(r"(?<!\S)[\u2013\u2014](?=[a-z])")
_SIGNAL = re.compile(r"received (\w+ )?signal[;,] shutting down")
_TRACES = re.compile(r"\bpanic: tocommit\(|etcdmain\.Main\(")
_PART_OF_AN_ENTRY = re.compile(r"std(out|err) [FP] |(go\.etcd\.io|coreos)/|etcdmain\.Main\(")
_LISTENERS = {
    "2379": "--listen-client-urls",
    "2380": "--listen-peer-urls",
    "2381": "--listen-metrics-urls",
}
_LONGEST_LINE = 600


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


def looks_like_log(text: str) -> bool:
    if is_kubectl_list(text) or pastes.is_plain_save(text):
        return False
    found = entries(text)
    if any(entry.is_etcds for entry in found):
        return True
    fatal = [entry for entry in found if entry.is_fatal]
    flags = [flag for entry in fatal for flag in re.findall(r" -(\w+-[\w-]+)", entry.text)]
    has_stack = re.search(r"(go\.etcd\.io|coreos)/(etcd/(server|raft|etcdserver)|bbolt|raft)", text)
    return bool(fatal and (has_stack or _TRACES.search(text) or any(map(releases.spans_of, flags))))


def own_lines(text: str) -> str:
    """Without what was typed around it, or other programs wrote."""
    lines = text.splitlines(keepends=True)
    return "".join(line for line in lines if _PART_OF_AN_ENTRY.search(line) or entries(line))


def explain(text: str) -> Explanation | None:
    """Of several starts, the last is explained. None if nothing in it is wrong."""
    everything = entries(text)
    starts = [index for index, entry in enumerate(everything) if _START.match(entry.text)]
    last = everything[starts[-1] if starts else 0 :]
    ready = [index for index, entry in enumerate(last) if _READY.match(entry.text)]
    since_ready = last[ready[-1] if ready else 0 :]
    found = _exit(since_ready, last) or _removal(last) or _running(last, since_ready, bool(ready))
    if found is None:
        return None
    if found.cause == "cluster-id-mismatch" and starts and not ready:
        # It runs, but it will never serve.
        found = replace(found, is_fatal=True)
    return replace(found, version=_version(last))


def _exit(tail: list[Entry], start: list[Entry]) -> Explanation | None:
    signals = [index for index, entry in enumerate(tail) if _SIGNAL.match(entry.text)]
    # Listeners may fail as they are closed.
    tail = tail[: signals[-1]] if signals else tail
    certain = [cause for cause in EXITS if cause.always_exits]
    fatal = [
        index
        for index, entry in enumerate(tail)
        if entry.is_fatal or _GIVES_UP.match(entry.text) or _match(certain, entry, start)
    ]
    if not fatal and tail and tail[-1].is_fatal is None and not signals:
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
    matches = (
        _match([cause], entry, start)
        for entries in (ending, retyped)
        for cause in EXITS
        for entry in entries
    )
    if found := next(filter(None, matches), None):
        return found
    entry = ending[0]
    summary = f"etcd exited with an error that kuberemedy does not know: {_short(entry.text)}"
    remedy = (
        "Read the lines before it, and change nothing in the data folder until you know the cause."
    )
    return Explanation("unknown", "", summary, remedy, [_short(entry.line)])


def _removal(start: list[Entry]) -> Explanation | None:
    """A removed member stops a moment later, and may say that it is ready in between."""
    causes = [cause for cause in EXITS if cause.name == "removed"]
    return next(filter(None, (_match(causes, entry, start) for entry in start[-60:])), None)


def _running(start: list[Entry], since_ready: list[Entry], was_ready: bool) -> Explanation | None:
    signals = [index for index, entry in enumerate(since_ready) if _SIGNAL.match(entry.text)]
    # A member that is stopping gives up its leader and its peers.
    trouble = _trouble(since_ready[: signals[0]] if signals else since_ready, start)
    if not signals or (trouble and not was_ready):
        return trouble
    summary, line = "etcd did not crash, but was stopped by a signal", since_ready[signals[0]].line
    remedy = "If that repeats, look in the kubelet's log for a failing probe or a changed pod."
    if trouble is None:
        return Explanation("terminated", "", f"{summary}.", remedy, [_short(line)], is_fatal=False)
    return replace(
        trouble,
        cause="terminated",
        summary=f"{summary}, after this: {trouble.summary}",
        remedy=trouble.remedy if trouble.is_outage else remedy,
        lines=[*trouble.lines, _short(line)],
    )


def _trouble(tail: list[Entry], start: list[Entry]) -> Explanation | None:
    """The worst trouble from which the log shows no recovery."""
    ongoing = [found for cause in TROUBLES if (found := _unrecovered(cause, tail, start))]
    if not ongoing:
        return None
    first, last = ongoing[0], ongoing[-1]
    if first is not last and last.cause == NO_QUORUM:
        summary = f"{first.summary.rstrip('.')}, and this member has no quorum."
        first = replace(first, summary=summary, lines=[*first.lines, *last.lines])
    return replace(first, is_outage=any(each.is_outage for each in ongoing))


def _unrecovered(cause: Cause, tail: list[Entry], start: list[Entry]) -> Explanation | None:
    elections = 0
    for entry in reversed(tail):
        if re.search(cause.recovery, _text_of(entry)):
            break
        if found := _match([cause], entry, start):
            elections += ELECTION in entry.text
            if ELECTION not in entry.text or elections > 1:
                return replace(found, is_fatal=False, is_outage=cause.is_outage)
    return None


def _text_of(entry: Entry) -> str:
    extras = (entry.fields.get(key) for key in ("environment-variable", "alarm"))
    return " ".join([entry.text, *(str(extra) for extra in extras if extra)])[:4000]


def _match(causes: list[Cause], entry: Entry, start: list[Entry]) -> Explanation | None:
    text = _text_of(entry)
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
    arguments = start[0].fields.get("args")
    for argument in arguments if isinstance(arguments, list) and part else []:
        flag, _, value = str(argument).partition("=")
        if part in value and (flag.startswith("--listen-") or flag.endswith(("-file", "-dir"))):
            return flag
    return _LISTENERS.get(part.rpartition(":")[2], "")


def _version(start: list[Entry]) -> Version | None:
    for entry in start:
        stated = re.match(r"etcd Version: (\S+)", entry.text)
        if version := Version.parse(stated[1] if stated else str(entry.fields.get("etcd-version"))):
            return version
    return None


def _short(line: str) -> str:
    line = redaction.of_text(re.sub(r',"stacktrace":".*', "}", line))
    half = _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]} … {line[-half:]}"
