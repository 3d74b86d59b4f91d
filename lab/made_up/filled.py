"""Fills a real API server with made-up releases."""

import json
import math
import re
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from http.client import HTTPConnection
from uuid import uuid4

from kuberemedy.kube.shared import api_reading
from kuberemedy.planning import areas
from lab import api_client
from lab.api_server import ApiServer, inside
from lab.made_up import objects
from lab.made_up.objects import Json

_CREATED = "2026-01-05T09:00:00Z"
_COUNTED = re.compile(
    r'^apiserver_request_total\{.*\bdry_run="".*\bresource="(\w*)".*\bverb="(\w+)".* (\S+)$', re.M
)
_GROWING = (
    "namespaces",
    "services",
    "endpointslices",
    "deployments",
    "pods",
    "secrets",
    "serviceaccounts",
)


class Filled:
    """An API server with made-up releases in it. It is used from within the lab's network."""

    def __init__(self, api: ApiServer) -> None:
        self._api = api
        self._releases = 0

    def grow_to(self, releases: int) -> None:
        known = objects.namespaces(self._releases) if self._releases else []
        self._send("DELETE", objects.on_top(self._releases) if known else ())
        self._send("POST", (n for n in objects.namespaces(releases) if n not in known))
        for number in range(self._releases, releases):
            self._store(objects.release(number))
        self._send("POST", objects.on_top(releases))
        self._releases = releases

    def wrong_in(self, report: Json) -> list[tuple[str, str]]:
        """The errors that a diagnosis missed, or found wrongly."""
        errors = (each for each in report["findings"] if each["severity"] == "error")
        found = {(each["id"], each["subject"]) for each in errors}
        return sorted(found ^ objects.faults(self._releases))

    def further_pages(self) -> int:
        """How many more than one a kind its objects fill."""
        kinds = ",".join(_GROWING)
        listed = self._api.kubectl("get", kinds, "--all-namespaces", "--output=name").split()
        sizes = Counter(name.partition("/")[0] for name in listed).values()
        return sum(math.ceil(size / api_reading.PAGE_SIZE) - 1 for size in sizes)

    def requests(self) -> int:
        """For the kinds that we read, but no dry runs. The server keeps a few objects itself."""
        read = {kind.plural for area in areas.every() for kind in area.kinds}
        return sum(
            int(float(count))
            for resource, verb, count in _COUNTED.findall(
                self._api.kubectl("get", "--raw", "/metrics")
            )
            if resource in read
            and verb != "WATCH"
            and (verb == "LIST" or resource not in ("apiservices", "events"))
            # The server lists these itself, for the first pod in a namespace.
            and resource != "limitranges"
            and (verb, resource) not in (("GET", "endpointslices"), ("PUT", "leases"))
        )

    def _send(self, method: str, objects: Iterable[Json]) -> None:
        with api_client.opened(str(self._api.kubeconfig), None) as send:
            for body in objects:
                is_new = method == "POST"
                path = _collection(body) + f"/{body['metadata']['name']}" * (not is_new)
                reply = api_reading.request(send, method, path, body if is_new else None)
                if not reply.is_ok:
                    raise RuntimeError(f"{method} {path}: {reply.complaint}")

    def _store(self, objects: Iterable[Json]) -> None:
        """Straight into the lab's etcd, as a restore would: the API takes minutes for them all."""
        puts = []
        for body in objects:
            metadata = {**body["metadata"], "uid": str(uuid4()), "creationTimestamp": _CREATED}
            folder = "services/specs" if body["kind"] == "Service" else f"{body['kind'].lower()}s"
            key = f"/registry/{folder}/{metadata['namespace']}/{metadata['name']}"
            texts = {"key": key, "value": json.dumps({**body, "metadata": metadata})}
            put = {name: b64encode(text.encode()).decode() for name, text in texts.items()}
            puts.append({"requestPut": put})
        with inside(self._api.node), closing(HTTPConnection("127.0.0.1", 2379)) as etcd:
            etcd.request("POST", "/v3/kv/txn", json.dumps({"success": puts}))
            if (reply := etcd.getresponse()).status != 200:
                raise RuntimeError(f"etcd refused a release: {reply.read()!r}")


def _collection(body: Json) -> str:
    namespace = body["metadata"].get("namespace")
    place = f"/namespaces/{namespace}" if namespace else ""
    return f"{api_reading.base_path(body['apiVersion'])}{place}/{body['kind'].lower()}s"
