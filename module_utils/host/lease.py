"""The kubelet's Lease, as the kubelet's own login can read it."""

import calendar
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Optional

from ..agent.system import wait_for
from ..kube import api_reading, api_relay
from ..kube.api_reading import Reply
from . import logs

_PATH = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/"
# A kubelet renews it every 10 s, also after the API server has been away.
_RENEWAL_SECONDS = 12


def read(server: api_relay.Server, node: str) -> Reply:
    with suppress(api_reading.UnreachableError):
        return server.send("GET", _PATH + node.lower(), None, 5)
    return Reply(0, {})


def renewed(reply: Reply) -> Optional[float]:
    stamp = reply.body.get("spec", {}).get("renewTime")
    return calendar.timegm(time.strptime(stamp[:19], "%Y-%m-%dT%H:%M:%S")) if stamp else None


def why_not_renewed(server: api_relay.Server, node: str) -> str:
    """Empty if it is renewed, or if that cannot be told."""
    is_renewed = wait_for(lambda: not _problem(server, node), _RENEWAL_SECONDS)
    return "" if is_renewed else _problem(server, node)


def _problem(server: api_relay.Server, node: str) -> str:
    reply = read(server, node)
    last = renewed(reply)
    if last and reply.date:
        age = parsedate_to_datetime(reply.date).timestamp() - last
        if age > reply.body["spec"].get("leaseDurationSeconds", 40):
            return "its Lease was last renewed {:.0f} s ago".format(age)
    if reply.status == 403 and logs.matching(logs.of_unit("kubelet")[-40:], "lease.* forbidden"):
        return "the API server forbids it to use its Lease"
    return ""
