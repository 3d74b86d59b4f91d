"""Asks a running etcd how it sees its cluster. Only counts of keys leave the node."""

import base64
import re
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, Dict, List, Optional

from ..staticpod import placeholders
from . import data
from .client import EVERY_KEY, Endpoint, EtcdError, NoAnswerError, alarms_in, identifier, under
from .processes import Process
from .program import ETCD

Message = Dict[str, Any]

# An API server fills an empty store with objects of its own, but with none of these.
_WORKLOADS = (
    "deployments", "daemonsets", "statefulsets", "persistentvolumes",
    "apiextensions.k8s.io/customresourcedefinitions",
)  # fmt: skip
_KUBEADM_CONFIG = b"/registry/configmaps/kube-system/kubeadm-config"
# In protobuf, this entry's name is followed by the length of its text.
_ENTRY = b"\x14ClusterConfiguration\x12"
_ETCD_SECTION = re.compile(r"^etcd:.*\n(?:[ \t#].*\n|\n)*", re.M)
_STARTING_SECONDS, _PROMPT_SECONDS, _PEER_SECONDS = 2, 0.5, 1.5


def view(process: Process) -> Message:
    """All that the member answered. If it is not complete, `problem` says why."""
    seen: Message = {"quota": process.quota}
    try:
        seen["cluster"], seen["members"] = _members(process)
    except EtcdError as error:
        return _problem(error)
    with ThreadPoolExecutor(2 * len(seen["members"]) + 1) as pool:
        state = pool.submit(_state, process.client())
        asked = {m["id"]: pool.submit(_why_silent, process, m) for m in seen["members"]}
        # A member that is gone would otherwise be waited for twice.
        wait(asked.values(), _PROMPT_SECONDS)
        slow = [m for m in seen["members"] if not asked[m["id"]].done() or asked[m["id"]].result()]
        serving = {m["id"]: pool.submit(_serves_clients, process, m) for m in slow}
    seen["silent"] = {member: why.result() for member, why in asked.items() if why.result()}
    seen["running"] = [member for member in seen["silent"] if serving[member].result()]
    return dict(seen, **state.result())


def compared(process: Process, seen: Message) -> Message:
    """Adds the members whose revision shows that they hold other data than this one.

    Of three reads that the quorum confirms, the second cannot be outside the other two.
    """

    def revision(url: Optional[str] = None, member: str = seen.get("member", "")) -> int:
        header = process.client(url).call("/kv/range", {"key": "AA=="}, _PEER_SECONDS)["header"]
        ids = identifier(header["cluster_id"]), identifier(header["member_id"])
        if ids != (seen["cluster"], member):
            raise EtcdError("another member answers")
        return int(header["revision"])

    def differs(member: Message) -> bool:
        with suppress(EtcdError, IndexError):
            return not revision() <= revision(member["client_urls"][0], member["id"]) <= revision()
        return False

    is_due = seen.get("healthy") and seen.get("member")
    skipped = {seen.get("member"), *seen.get("silent", ())}
    others = [each for each in seen["members"] if each["id"] not in skipped] if is_due else []
    with ThreadPoolExecutor(len(others) + 1) as pool:
        return dict(
            seen, differing=[m["id"] for m, d in zip(others, pool.map(differs, others)) if d]
        )


def kubeadm_configuration(client: Endpoint) -> str:
    """Empty if the ConfigMap is not there, or is encrypted."""
    stored = client.keys((_KUBEADM_CONFIG, b""), serializable=True).get("kvs", [{}])[0]
    entry = base64.b64decode(stored.get("value", "")).partition(_ENTRY)[2]
    length, rest = data.varint(entry) if entry else (0, b"")
    return rest[:length].decode("utf-8", "replace")


def etcd_section(configuration: str) -> str:
    """Only this section leaves the node. The rest of kubeadm's configuration may hold tokens."""
    return placeholders.redact("".join(_ETCD_SECTION.findall(configuration + "\n")[:1]), ETCD)


def _members(process: Process) -> Any:
    give_up = time.monotonic() + _STARTING_SECONDS
    while True:
        with suppress(EtcdError):
            return process.peer().peer_members()
        try:
            return process.client().members()
        except EtcdError:
            if time.monotonic() > give_up or not process.is_alive:
                raise
        time.sleep(0.3)


def _why_silent(process: Process, member: Message) -> str:
    """Why none of the member's peer URLs answers, if none does."""
    reasons: List[str] = []
    for url in member["peer_urls"]:
        try:
            process.peer(url).peer_members()
            return ""
        except EtcdError as error:
            reasons.append(str(error))
    return "; ".join(reasons)


def _serves_clients(process: Process, member: Message) -> bool:
    """If so, the member runs, and only its peer port is blocked."""
    for url in member["client_urls"]:
        with suppress(EtcdError):
            if identifier(process.client(url).status()["header"].get("member_id")) == member["id"]:
                return True
    return False


def _problem(error: EtcdError) -> Message:
    return {"problem": str(error), "is_silent": isinstance(error, NoAnswerError)}


def _state(client: Endpoint) -> Message:
    state: Message = {}
    try:
        status = client.status()
        state.update(
            member=identifier(status["header"].get("member_id")),
            version=status.get("version", ""),
            leader=identifier(status.get("leader")),
            revision=int(status["header"].get("revision", 0)),
            committed=int(status.get("raftIndex", 0)),
            alarms=alarms_in(status),
            size=int(status.get("dbSize", 0)),
            in_use=int(status.get("dbSizeInUse", 0)),
        )
        state["healthy"] = bool(state["leader"]) and not status.get("isLearner")
        state["healthy"] = state["healthy"] and client.is_healthy()
    except EtcdError as error:
        state.pop("healthy", None)
        # Without the gateway, /health still shows a leader, a quorum and no alarm.
        with suppress(EtcdError):
            if not state and not isinstance(error, NoAnswerError) and client.is_healthy():
                return {"healthy": True}
        return dict(state, **_problem(error))
    # Where etcd's own authentication is on, keys cannot be read through the gateway.
    with suppress(EtcdError):
        state.update(_contents(client))
    return state


def _contents(client: Endpoint) -> Message:
    def count(span: Any) -> int:
        return int(client.keys(span, count_only=True, serializable=True).get("count", 0))

    keys = count(EVERY_KEY)
    of_api_server = count(under(b"/registry/")) + count(under(b"compact_rev_key"))
    work = sum(count(under("/registry/{}/".format(kind).encode())) for kind in _WORKLOADS)
    text = kubeadm_configuration(client)
    return {
        "keys": keys,
        "work": work + keys - of_api_server,
        "kubeadm": etcd_section(text),
        "lacks_kubeadm": bool(of_api_server) and not count((_KUBEADM_CONFIG, b"")),
    }
