"""Asks an API server what it would say to a write. Nothing here can send a real one."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Dict, List, Optional
from urllib.parse import quote

from . import api_lookups, api_reading
from .api_reading import Json, Send

# A webhook may take 30 s, and the API server then says that it did not answer.
_REQUEST_SECONDS = 35
_SECONDS = 60
_AT_ONCE = 16


def dry_run(send: Send, method: str, path: str, body: Optional[Json] = None) -> Json:
    """The fields of a DryRun. Its status is 0 if no answer came."""
    query = ("&" if "?" in path else "?") + "dryRun=All"
    if method == "DELETE":
        # With a body, the server ignores the query. The query is for a proxy that drops the body.
        body = dict(body or {}, dryRun=["All"])
    try:
        reply = api_reading.request(send, method, path + query, body, _REQUEST_SECONDS)
    except api_reading.UnreachableError as error:
        return {"status": 0, "message": str(error)}
    return {"status": reply.status, "message": "" if reply.is_ok else reply.complaint}


def delete(send: Send, path: str) -> Json:
    return dry_run(send, "DELETE", path)


def attempt(send: Send, method: str, path: str, body: Optional[Json] = None) -> Json:
    if method != "PUT":
        return dry_run(send, method, path, body)
    answer = _update(send, path)
    # The object has changed since it was read.
    return _update(send, path) if answer["status"] == 409 else answer


def _update(send: Send, path: str) -> Json:
    """Sends an object back as it is. If the path gives a list, that is its first object."""
    try:
        reply = api_reading.request(send, "GET", path)
    except api_reading.UnreachableError as error:
        return {"status": 0, "message": str(error)}
    if not reply.is_ok:
        return {"status": reply.status, "message": reply.complaint}
    body = reply.body
    if "?" in path:
        if not body.get("items"):
            return {"status": 404, "message": "there is no object to update"}
        body = body["items"][0]
        base, _, plural = path.partition("?")[0].rpartition("/")
        namespace = body["metadata"].get("namespace")
        place = ["namespaces", namespace] if namespace else []
        path = "/".join([base, *place, plural, quote(body["metadata"]["name"], "")])
    answer = dry_run(send, "PUT", path, body)
    # The reason for a refusal may quote the object.
    refusal = re.sub(r"(?s)(denied (the )?request|is invalid).*", r"\1", answer["message"])
    return dict(answer, message=refusal)


def send_all(send: Send, requests: Dict[str, Json]) -> Dict[str, Json]:
    """The answers, by the requests' keys. Those for which no time was left are missing."""
    give_up = time.monotonic() + _SECONDS

    def answer(probe: Json) -> Optional[Json]:
        return _answer(send, **probe) if time.monotonic() < give_up else None

    # The client logs in at its first request, which must not happen in several threads.
    with suppress(api_reading.UnreachableError):
        send("GET", "/version", None, 5)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        answers = list(pool.map(answer, requests.values()))
    return {key: each for key, each in zip(requests, answers) if each}


def _answer(send: Send, method: str, path: str, body: Optional[Json] = None) -> Json:
    if method == "CONNECT":
        return api_lookups.connect(body or {})
    if method == "GET":
        answer = api_lookups.get(send, path)
        has_failed = answer["status"] in (0, 500) and "/log?" not in path
        return api_lookups.get(send, path) if has_failed else answer
    answer = attempt(send, method, path, body)
    if "failed calling webhook" not in answer["message"]:
        return answer
    # One failed call is not an outage. And of two dead webhooks, chance decides which is named.
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        again = list(pool.map(lambda _: attempt(send, method, path, body), range(_AT_ONCE)))
    return _repeated([answer, *again])


def _repeated(answers: List[Json]) -> Json:
    """A success, or else each refusal that came twice, on a line of its own."""
    alike: Dict[str, List[Json]] = {}
    for each in answers:
        if 200 <= each["status"] < 300:
            return each
        alike.setdefault(each["message"].partition("?timeout=")[0], []).append(each)
    repeated = [same[-1] for same in alike.values() if len(same) > 1] or answers[-1:]
    lines = (" ".join(each["message"].split()) for each in repeated)
    return {"status": repeated[0]["status"], "message": "\n".join(lines)}
