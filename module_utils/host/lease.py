"""The kubelet's Lease, as the kubelet's own login can read it."""

import calendar
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Dict, Optional

from ..agent.system import wait_for
from ..kube import api_reading, api_relay
from ..kube.api_reading import Reply
from . import logs

_PATH = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/"
# A kubelet renews it every 10 s, also after the API server has been away.
_RENEWAL_SECONDS = 12
_UNREAD = {
    0: "the API server did not answer",
    200: "the answer gives no time",
    403: "the kubelet's login may not read it",
    404: "it does not exist",
}


def read(server: api_relay.Server, node: str) -> Reply:
    with suppress(api_reading.UnreachableError):
        return server.send("GET", _PATH + node.lower(), None, 5)
    return Reply(0, {})


def renewed(reply: Reply) -> Optional[float]:
    stamp = reply.body.get("spec", {}).get("renewTime")
    return calendar.timegm(time.strptime(stamp[:19], "%Y-%m-%dT%H:%M:%S")) if stamp else None


def state(server: api_relay.Server, node: str) -> Dict[str, str]:
    """Why it is not renewed, or why that cannot be told. Empty if it is renewed."""
    found: Dict[str, str] = {}

    def is_settled() -> bool:
        nonlocal found
        reply = read(server, node)
        found = _judged(reply)
        # A kubelet that has only just reached the API server is about to make it.
        return "lease_problem" not in found and reply.status != 404

    wait_for(is_settled, _RENEWAL_SECONDS)
    return found


def _judged(reply: Reply) -> Dict[str, str]:
    last = renewed(reply)
    if last and reply.date:
        age = parsedate_to_datetime(reply.date).timestamp() - last
        if age > reply.body["spec"].get("leaseDurationSeconds", 40):
            return {"lease_problem": "its Lease was last renewed {:.0f} s ago".format(age)}
        return {}
    if reply.status == 403 and logs.matching(logs.of_unit("kubelet")[-40:], "lease.* forbidden"):
        return {"lease_problem": "the API server forbids it to use its Lease"}
    other = "the API server answers with the status {}".format(reply.status)
    return {"lease_unread": _UNREAD.get(reply.status, other)}
