"""Asks an API server what it would say to a write. Nothing here can send a real one."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Dict, Optional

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
        return api_lookups.get(send, path)
    answer = dry_run(send, method, path, body)
    # One failed call is not an outage.
    if "failed calling webhook" in answer["message"]:
        answer = dry_run(send, method, path, body)
    return answer
