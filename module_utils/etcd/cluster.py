"""The other members of an etcd cluster, as one node reaches them."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Callable, Dict, List, Tuple, TypeVar
from urllib.parse import urlsplit

from ..agent.system import NodeError
from ..host import tls
from .client import EVERY_KEY, Endpoint, EtcdError, identifier

Message = Dict[str, Any]
T = TypeVar("T")


def quorum(voters: int) -> int:
    return voters // 2 + 1


def voters(members: List[Message]) -> List[Message]:
    return [member for member in members if not member["learner"]]


def name_of(member: Message) -> str:
    return str(member["name"] or ",".join(member["peer_urls"]))


def healthy_endpoint(member: Message, cluster: str, reach: Callable[[str], Endpoint]) -> Endpoint:
    """An endpoint at which this very member answers, and is healthy."""
    reason = "it has never started"
    for endpoint in map(reach, member["client_urls"]):
        try:
            header = endpoint.status()["header"]
            ids = identifier(header.get("cluster_id")), identifier(header.get("member_id"))
            if ids != (cluster, member["id"]):
                reason = "another member answers at " + endpoint.url
            elif endpoint.is_available():
                return endpoint
            else:
                reason = "it is not healthy"
        except EtcdError as error:
            reason = str(error)
    raise EtcdError("{} is not available: {}".format(name_of(member), reason))


def listening(urls: List[str], port: int = 0) -> List[str]:
    """It needs no certificate, so it also finds a member that would refuse ours."""

    def accepts(url: str) -> bool:
        host = urlsplit(url).hostname or ""
        # Another member's loopback is not ours.
        is_loopback = host in ("localhost", "::1", "0.0.0.0") or host.startswith("127.")
        return not is_loopback and tls.accepts_connections(host, port or urlsplit(url).port or 0)

    with ThreadPoolExecutor(len(urls) + 1) as pool:
        return [url for url, is_open in zip(urls, pool.map(accepts, urls)) if is_open]


def retry(action: Callable[[], T], seconds: float) -> T:
    give_up = time.monotonic() + seconds
    while time.monotonic() < give_up:
        with suppress(EtcdError):
            return action()
        time.sleep(1)
    return action()


class Cluster:
    def __init__(self, order: Message) -> None:
        self.id = order["cluster"]["id"]
        self._order = order

    def reach(self, url: str) -> Endpoint:
        return Endpoint(url, self._order["tls"]["ca"], self._order["tls"]["identities"])

    def healthy_voter(self) -> Endpoint:
        """The read that shows its health also brings the voter up to date."""
        reasons = []
        for member in self._order["cluster"]["voters"]:
            try:
                return healthy_endpoint(member, self.id, self.reach)
            except EtcdError as error:
                reasons.append(str(error))
        raise EtcdError("; ".join(reasons))

    def members(self) -> List[Message]:
        return self.healthy_voter().members()[1]

    def change(self, verb: str, body: Message) -> None:
        self.healthy_voter().call("/cluster/member/" + verb, body, seconds=15)

    def agreement(self, own: Endpoint) -> Dict[str, str]:
        """Verifies that every voter gives the same list, and the same keys at one revision."""
        voter = self.healthy_voter()
        members = voter.members()[1]
        revision = voter.keys((b"health", b""))["header"]["revision"]
        endpoints = [own, *(healthy_endpoint(m, self.id, self.reach) for m in voters(members))]
        answers = [_answer(endpoint, revision) for endpoint in endpoints]
        for endpoint, (cluster, listed, keys) in zip(endpoints, answers):
            if (cluster, listed) != (self.id, members):
                raise EtcdError("{} has another list of members".format(endpoint.url))
            if keys != answers[-1][2]:
                raise EtcdError("the members' keys differ at revision {}".format(revision))
        count = int(answers[0][2][0])
        return {
            "all voters give one list": ", ".join(sorted(map(name_of, voters(members)))),
            "all voters hold the same keys": "each counts {} at revision {}{}".format(
                count, revision, ", and has the same value for the first" if count else ""
            ),
        }


def require_quorum_without(own: str, view: Message, reach: Callable[[str], Endpoint]) -> None:
    """The other voters must keep the quorum while the member `own` is stopped."""
    all_voters = voters(view["members"])
    others = [member for member in all_voters if member["id"] != own]
    if len(others) in (0, len(all_voters)):
        return
    reasons = []
    for member in others:
        try:
            healthy_endpoint(member, view["cluster"], reach)
        except EtcdError as error:
            reasons.append(str(error))
    if len(others) - len(reasons) < quorum(len(all_voters)):
        why = "; ".join(reasons) or "two voters need each other"
        raise NodeError("stopping this member would cost the quorum: " + why)


def _answer(endpoint: Endpoint, revision: str) -> Tuple[str, List[Message], Any]:
    first = endpoint.keys(EVERY_KEY, revision=revision, limit=1)
    cluster, members = endpoint.members()
    return cluster, members, (first.get("count", 0), first.get("kvs"))
