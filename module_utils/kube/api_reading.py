"""Reads an API server, the same way from the controller and from a control-plane node."""

import http.client
import json
import ssl
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Callable, Dict, List, NamedTuple, Optional
from urllib.parse import urlencode

from . import api_fields

Json = Dict[str, Any]

PAGE_SIZE = 500
# A CRD comes with its schema, which can be a megabyte. Most events only say that all is well.
_QUERIES: Json = {
    "customresourcedefinitions": {"limit": 50},
    "events": {"fieldSelector": "type=Warning"},
}
_FIRST_SECONDS, _REQUEST_SECONDS = 5, 30
_TRIES = 6
_LONGEST_PAUSE = 10
# A balancer with no server behind it drops every connection, so these tries are few and quick.
_DROPS = 2
_DROPPED = (
    BrokenPipeError,
    ConnectionAbortedError,
    ConnectionResetError,
    http.client.IncompleteRead,
    ssl.SSLEOFError,
    ssl.SSLZeroReturnError,
)


class UnreachableError(Exception):
    """No answer came. A write may or may not have been made."""

    @property
    def is_dropped(self) -> bool:
        """The connection was made and then cut. The error that caused this one shows that."""
        cause: Optional[BaseException] = self
        while cause and not isinstance(cause, _DROPPED):
            cause = cause.__cause__ or cause.__context__
        return cause is not None


class Reply(NamedTuple):
    status: int
    body: Json
    retry_after: str = ""
    # The server's own clock.
    date: str = ""

    @property
    def is_ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def complaint(self) -> str:
        return "{} (HTTP {})".format(self.body.get("message") or "it gave no reason", self.status)


# Method, path, body, and the seconds to wait.
Send = Callable[[str, str, Optional[Json], float], Reply]


def reply_of(status: int, content: bytes, headers: Any, path: str = "") -> Reply:
    stamps = headers.get("Retry-After", ""), headers.get("Date", "")
    if status == 200 and "/log?" in path:
        return Reply(status, {"text": content.decode(errors="replace")}, *stamps)
    try:
        body = json.loads(content.decode())
    except ValueError:
        body = None
    if isinstance(body, dict):
        return Reply(status, body, *stamps)
    if status < 300:
        raise UnreachableError("what answers there is not an API server")
    return Reply(status, {"message": content[:200].decode(errors="replace").strip()}, *stamps)


def request(
    send: Send,
    method: str,
    path: str,
    body: Optional[Json] = None,
    seconds: float = _REQUEST_SECONDS,
) -> Reply:
    """Any request is sent again after 429, since it was not carried out.

    One that changes nothing is also sent again after a dropped connection, and after a 503 with
    Retry-After for as long as `seconds` allows.
    """
    is_read = method == "GET" or "dryRun=All" in path
    seconds_left = seconds
    for attempt in range(1, _TRIES):
        try:
            reply = send(method, path, body, seconds)
        except UnreachableError as error:
            if not (is_read and error.is_dropped and attempt <= _DROPS):
                raise
            time.sleep(0.1 * attempt)
            continue
        asked = reply.retry_after
        pause = min(int(asked) if asked.isdecimal() else 0.1 * 2**attempt, _LONGEST_PAUSE)
        seconds_left -= pause
        is_starting = reply.status == 503 and asked and is_read and seconds_left >= 0
        if reply.status != 429 and not is_starting:
            return reply
        time.sleep(pause)
    return send(method, path, body, seconds)


def identity(send: Send) -> str:
    """The uid of kube-system, which tells clusters apart. Empty if it may not be read."""
    reply = request(send, "GET", "/api/v1/namespaces/kube-system", seconds=_FIRST_SECONDS)
    if not reply.is_ok and reply.status not in (403, 404):
        raise UnreachableError(reply.complaint)
    return str(reply.body.get("metadata", {}).get("uid", ""))


def read_cluster(send: Send, wants: List[Json], seconds: float) -> Json:
    """The fields of a ClusterState. A kind that the server does not serve is simply absent."""
    give_up = time.monotonic() + seconds

    def get(path: str) -> Reply:
        left = give_up - time.monotonic()
        if left <= 0:
            raise UnreachableError("reading it took more than {:.0f} s".format(seconds))
        return request(send, "GET", path, seconds=min(left, _REQUEST_SECONDS))

    state: Json = {"objects": [], "served": {}, "unread": {}}
    try:
        state["uid"] = identity(send)
        if wants:
            versions = _versions(get("/apis"))
            about = get("/version")
            state["version"] = about.body.get("gitVersion", "")
            date = parsedate_tz(about.date)
            state["read_at"] = mktime_tz(date) if date else time.time()
        only_read = api_fields.Filter()
        for want in sorted(wants, key=api_fields.rank):
            _read_kind(get, want, versions.get(want["group"], []), state, only_read)
    except UnreachableError as error:
        return {"error": str(error)}
    return state


def base_path(api_version: str) -> str:
    return "/apis/" + api_version if "/" in api_version else "/api/" + api_version


def _versions(reply: Reply) -> Dict[str, List[str]]:
    if not reply.is_ok:
        raise UnreachableError(reply.complaint)
    groups = reply.body.get("groups", [])
    found = {g["name"]: [each["groupVersion"] for each in g["versions"]] for g in groups}
    return dict(found, **{"": ["v1"]})


def _read_kind(
    get: Callable[[str], Reply],
    want: Json,
    versions: List[str],
    state: Json,
    only_read: api_fields.Filter,
) -> None:
    name = ".".join(filter(None, [want["plural"], want["group"]]))
    place = "/namespaces/" + want["namespace"] if want["namespace"] else ""
    for version in versions:
        path = "{}{}/{}".format(base_path(version), place, want["plural"])
        reply = _every_page(get, path, lambda item: only_read.keep(item, want))
        if reply.status == 404:
            continue
        if reply.is_ok:
            state["served"][name] = version
            stamp = {"apiVersion": version, "kind": want["kind"]}
            state["objects"] += [dict(item, **stamp) for item in reply.body["items"]]
        else:
            state["unread"][name] = reply.complaint
        return


def _every_page(get: Callable[[str], Reply], path: str, keep: Callable[[Json], Json]) -> Reply:
    items: List[Json] = []
    first: Json = dict({"limit": PAGE_SIZE}, **_QUERIES.get(path.rpartition("/")[2], {}))
    query = dict(first)
    restarts = 0
    while True:
        reply = get(path + "?" + urlencode(query))
        if reply.status == 410 and restarts < 2:
            # The version that the pages were cut from has been compacted away.
            items, query, restarts = [], dict(first), restarts + 1
            continue
        if not reply.is_ok:
            return reply
        items += map(keep, reply.body.get("items") or [])
        query["continue"] = reply.body.get("metadata", {}).get("continue")
        if not query["continue"]:
            return Reply(200, {"items": items})
