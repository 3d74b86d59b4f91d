"""Tries paths through the network, from the node or from inside its pods. It changes nothing."""

import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Callable, Dict, List

from ..agent.pods import inside, pod_addresses
from ..agent.sockets import address_in_proc
from ..agent.system import NodeError, network_namespace, own_process, process_status, read, wait_for
from . import dns, kernel, packets, watches
from .packets import ANSWERED, REFUSED, repeat

Details = Dict[str, Any]

_AT_ONCE = 32
# The controller waits 180 s for the call.
_MOST_SECONDS = 120
_PATIENT, _BRIEF = 8, 2
# If even this size is lost, something filters packets with content, and the MTU is not the cause.
_SMALL = 500
# CoreDNS gives up on an upstream server after 5 s.
_UPSTREAM_ATTEMPTS, _UPSTREAM_SECONDS = 4, 7


def run(paths: List[Details]) -> Details:
    """Each path is a kuberemedy.areas.network.model.paths.Path, and comes back with its result."""
    pods, give_up = pod_addresses(), time.monotonic() + _MOST_SECONDS

    def one(path: Details) -> Details:
        if time.monotonic() > give_up:
            return dict(path, state="untried", detail="the node ran out of time")
        return dict(path, **attempt(path, pods))

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        failed_watches = pool.submit(watches.failing)
        results = list(pool.map(one, paths))
    proxy = own_process("kube-proxy")
    # A program or a pod may have stopped or started since the node was read.
    return {
        "paths": results,
        "listeners": kernel.listeners(),
        "pods": sorted(pod_addresses()),
        "has_proxy": bool(proxy),
        "is_proxy_stopped": proxy is not None and process_status(proxy)[:1] == ["T"],
        "watches": failed_watches.result(),
    }


def attempt(path: Details, pods: Dict[str, str]) -> Details:
    """`state` is `passed`, `failed` or `untried`."""
    pod, way = path["pod"], kernel.ways([path["destination"]]).get(path["destination"], {})
    if path.get("only_by") and way.get("device") != path["only_by"]:
        return {"state": "untried", "detail": ""}

    def work() -> Details:
        result = _KINDS[path["kind"]](path)
        with suppress(OSError):
            result["source"] = packets.route(path["destination"])[0]
        return result

    try:
        result = inside(pods[pod], work) if pod else work()
        if result["detail"] and path["kind"] in ("closed", "listener"):
            way = kernel.next_hop(path["destination"], pod)
        if not pod or network_namespace(pods[pod]):
            return {**way, "state": "failed" if result["detail"] else "passed", **result}
    except KeyError:
        pass
    except (NodeError, OSError) as error:
        return {"state": "untried", "detail": str(error)}
    return {"state": "untried", "detail": "no pod on the node has the address " + pod}


def _to_listener(path: Details) -> Details:
    sizes: List[int] = []
    start = packets.connection(path["destination"], path["port"], sizes)
    result = _persist(path, lambda attempts: repeat([start], attempts))
    return result if result["detail"] else dict(result, **_sizes(path, min(path["size"], sizes[0])))


def _to_closed_port(path: Details) -> Details:
    address, port, good = path["destination"], path["port"], (ANSWERED, REFUSED)

    asked: List[int] = []

    def ask(attempts: int) -> str:
        asked.append(attempts)
        outcome = repeat([packets.connection(address, port, [])], attempts, good)
        if outcome not in good:
            return outcome
        # A rule that rejects looks like a closed port, except to a socket that takes only TCP.
        return ANSWERED if _is_answered(packets.syn(address, port), attempts) else "rejected"

    result = _persist(path, ask)
    if asked[1:] and path["size"] and not result["detail"]:
        with suppress(OSError):
            result["loss"] = packets.loss(address, port)
    return result if result["detail"] else dict(result, **_sizes(path, path["size"]))


def _persist(path: Details, ask: Callable[[int], str]) -> Details:
    """If the first packet gets no answer, it sends more, and other kinds beside them."""
    if ask(1) == ANSWERED:
        return {"detail": ""}
    with ThreadPoolExecutor(2) as pool:
        ping = pool.submit(_is_answered, packets.echo(path["destination"]), _BRIEF)
        syn = pool.submit(_is_answered, packets.syn(path["destination"], path["port"]), _BRIEF)
        outcome = ask(_PATIENT - 2)
    if outcome == ANSWERED:
        return {"detail": ""}
    return {"detail": outcome, "answers_ping": ping.result(), "answers_unaided": syn.result()}


def _is_answered(start: packets.Start, attempts: int) -> bool:
    return repeat([start], attempts) == ANSWERED


def _sizes(path: Details, most: int) -> Details:
    """The largest packet that passes. `lost_size` is one that vanishes, with no word from ICMP."""
    address = path["destination"]

    def passes(size: int, attempts: int) -> bool:
        starts = [packets.syn(address, path["port"], size), packets.echo(address, size)]
        return repeat(starts, attempts) == ANSWERED

    if most <= _SMALL:
        return {}
    if passes(most, _PATIENT):
        return {"largest": min(most, packets.route(address)[1])}
    low, high = _SMALL, min(most, packets.route(address)[1])
    if not passes(low, _BRIEF):
        return {}
    full = high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if passes(middle, _BRIEF) else (low, middle)
    if passes(full, _BRIEF):
        return {"largest": full}
    return {"largest": low, "lost_size": full} if passes(low, _BRIEF) else {}


def _to_name_server(path: Details) -> Details:
    start = packets.question(path["destination"], path["port"], path["query"])
    good = (ANSWERED, *packets.DNS_ERRORS.values())
    # Each query may go to another of the Service's pods, and only some of those may answer wrongly.
    for _ in range(path.get("queries", 0)):
        outcome = repeat([start], 1, good)
        if outcome.startswith("the answer came"):
            return {"detail": outcome}
    outcome = repeat([start], _PATIENT, good)
    if outcome in good[1:]:
        # An error counts only if no further query gets a real answer.
        return {"detail": "", "reply": "" if _is_answered(start, _PATIENT) else outcome}
    return {"detail": "" if outcome == ANSWERED else outcome}


def _to_upstream(path: Details) -> Details:
    """Only the DNS pod is contacted. A server that is alive answers one of these without help."""
    mark = dns.failures(path["query"])
    starts = [packets.question(path["destination"], path["port"], n) for n in (".", "localhost")]
    outcome = repeat(starts, _UPSTREAM_ATTEMPTS, packets.SERVED)
    if outcome in packets.SERVED:
        return {"detail": ""}
    # CoreDNS keeps a SERVFAIL for some seconds, and logs nothing when it repeats one.
    if outcome != "SERVFAIL":
        wait_for(lambda: dns.failures(path["query"]) != mark, _UPSTREAM_SECONDS)
    log = dns.failures(path["query"])
    if log == mark and outcome != "SERVFAIL":
        # The Corefile has no `errors`. A server that is only slow gets a second chance.
        return {
            "detail": "" if repeat(starts, _PATIENT, packets.SERVED) in packets.SERVED else outcome
        }
    if not log:
        return {"state": "untried", "detail": "it answers SERVFAIL, and its log names no upstream"}
    servers = sorted(set(re.findall(r"(?:->|dial \w+ )\[?([\w.:]+?)\]?:\d+: ", "\n".join(log))))
    return {"detail": outcome, "upstreams": servers, "log": log[-2:]}


def _to_gateway(path: Details) -> Details:
    routes, cache = (read("/proc/thread-self/net/" + name) for name in ("route", "arp"))
    for device, digits in re.findall(r"(?m)^(\S+)\t0{8}\t(\w{8})", routes)[:1]:
        gateway = address_in_proc(digits)
        # With a permanent entry, the pod never asks.
        if not re.search(r"(?m)^{} +\S+ +0x6".format(re.escape(gateway)), cache):
            start = packets.who_has(socket.inet_aton(gateway), device, path["pod"])
            outcome = repeat([start], _PATIENT)
            return {"detail": "" if outcome == ANSWERED else outcome}
    return {"detail": ""}


_KINDS: Dict[str, Callable[[Details], Details]] = {
    "listener": _to_listener,
    "closed": _to_closed_port,
    "arp": _to_gateway,
    "dns": _to_name_server,
    "upstream": _to_upstream,
}
