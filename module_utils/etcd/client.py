"""Talks to etcd through its JSON gateway and its peer port, so that a node needs no etcdctl."""

import base64
import http.client
import json
import re
import socket
import ssl
from contextlib import closing, contextmanager
from typing import Any, Dict, Iterator, List, Optional, Sequence, Tuple
from urllib.parse import urlsplit

from ..agent.system import NodeError

Message = Dict[str, Any]

# The gateway's prefix from 3.4, in 3.3, and before.
_PREFIXES = ("/v3", "/v3beta", "/v3alpha")
_SECONDS = 4.0
EVERY_KEY = (b"\0", b"\0")


class EtcdError(NodeError):
    pass


class NoAnswerError(EtcdError):
    """The port is closed or silent, so our own certificates are not the reason."""


class Endpoint:
    """One URL. `identities` are pairs of a certificate and a key: the first that works is used."""

    def __init__(self, url: str, ca: str = "", identities: Sequence[Sequence[str]] = ()) -> None:
        self.url = url
        self._ca = ca
        self._identities = list(identities)
        self._prefixes = list(_PREFIXES)

    def call(self, path: str, body: Optional[Message] = None, seconds: float = _SECONDS) -> Message:
        with self._gateway(path, body or {}, seconds) as response:
            return dict(self._json(response.read()))

    def stream(self, path: str, seconds: float) -> Iterator[Message]:
        with self._gateway(path, {}, seconds) as response:
            for line in filter(bytes.strip, response):
                message = self._json(line)
                if "result" not in message:
                    raise EtcdError("{}: {}".format(self.url, message.get("error")))
                yield message["result"]

    def status(self) -> Message:
        return self.call("/maintenance/status")

    def is_healthy(self) -> bool:
        """Whether it has a leader, serves a read that the quorum confirms, and has no alarm."""
        # Asked twice, so that a single failed read does not count.
        for _ in range(2):
            with self._request("/health", None, _SECONDS) as response:
                if self._json(response.read()).get("health") in ("true", True):
                    return True
        return False

    def is_available(self) -> bool:
        """A full store fails the health check, but its member still votes, and serves reads."""
        if self.is_healthy():
            return True
        return alarms_in(self.status()) == ["NOSPACE"] and bool(self.keys((b"health", b"")))

    def try_a_write(self) -> str:
        """Under a lease, so that the key goes even if we are killed."""
        lease = self.call("/lease/grant", {"TTL": 30})["ID"]
        key = base64.b64encode(b"kuberemedy-write-check").decode()
        revision = self.call("/kv/put", {"key": key, "lease": lease})["header"]["revision"]
        self.call("/kv/lease/revoke", {"ID": lease})
        return "a key was written at revision {}, and removed again".format(revision)

    def keys(self, span: Tuple[bytes, bytes], **options: Any) -> Message:
        key, end = (base64.b64encode(each).decode() for each in span)
        return self.call("/kv/range", dict(options, key=key, range_end=end))

    def members(self) -> Tuple[str, List[Message]]:
        """The cluster's id and its members. A learner refuses this."""
        answer = self.call("/cluster/member/list")
        return identifier(answer["header"]["cluster_id"]), listed(answer.get("members", []))

    def peer_members(self) -> Tuple[str, List[Message]]:
        """The same from a peer URL, which also answers on a learner, and with no quorum."""
        with self._request("/members", None, _SECONDS) as response:
            members = self._json(response.read())
            if response.status != 200 or not isinstance(members, list):
                raise EtcdError("{} is not a peer URL of etcd".format(self.url))
            return response.getheader("X-Etcd-Cluster-ID", ""), listed(members)

    @contextmanager
    def _gateway(self, path: str, body: Message, seconds: float) -> Iterator[Any]:
        for prefix in self._prefixes:
            with self._request(prefix + path, json.dumps(body), seconds) as response:
                if response.status == 200:
                    self._prefixes = [prefix]
                    yield response
                    return
                text = response.read().decode("utf-8", "replace")
                # etcd's own "not found" comes as JSON.
                if response.status != 404 or text.startswith("{"):
                    raise EtcdError("{}: {}".format(self.url, _error_in(text)))
        raise EtcdError("{} has no JSON gateway (--enable-grpc-gateway)".format(self.url))

    @contextmanager
    def _request(self, path: str, body: Optional[str], seconds: float) -> Iterator[Any]:
        try:
            connection, response = self._send(path, body, seconds)
            with closing(connection):
                yield response
        except http.client.BadStatusLine:
            raise EtcdError("{} does not answer in HTTP/1".format(self.url)) from None
        except (socket.timeout, ConnectionRefusedError) as error:
            raise NoAnswerError("{}: {}".format(self.url, error)) from None
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise EtcdError("{}: {}".format(self.url, error)) from None

    def _send(self, path: str, body: Optional[str], seconds: float) -> Tuple[Any, Any]:
        refusal: Optional[OSError] = None
        for identity in self._identities or [()]:
            connection = None
            try:
                connection = self._connection(identity, seconds)
                connection.request("GET" if body is None else "POST", path, body)
                response = connection.getresponse()
            except OSError as error:
                if connection:
                    connection.close()
                if isinstance(error, (socket.timeout, ConnectionRefusedError)):
                    raise
                refusal = refusal or error
                continue
            self._identities = [identity]
            return connection, response
        raise refusal or OSError("no answer")

    def _connection(self, identity: Sequence[str], seconds: float) -> http.client.HTTPConnection:
        parts = urlsplit(self.url)
        host = parts.hostname or ""
        if parts.scheme != "https":
            return http.client.HTTPConnection(host, parts.port, timeout=seconds)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # The cluster's own CA identifies a member. A certificate that lacks its address is a
        # finding, and must not stop this read. With --auto-tls there is no CA at all.
        context.check_hostname = False
        if self._ca:
            context.load_verify_locations(self._ca)
        else:
            context.verify_mode = ssl.CERT_NONE
        if identity:
            context.load_cert_chain(identity[0], identity[1], password="")
        return http.client.HTTPSConnection(host, parts.port, timeout=seconds, context=context)

    def _json(self, data: bytes) -> Any:
        try:
            return json.loads(data.decode())
        except ValueError:
            raise EtcdError("{}: {}".format(self.url, _error_in(repr(data)))) from None


def identifier(number: Any) -> str:
    """As etcdctl prints it. The gateway sends decimal text, and the peer port a number."""
    return "{:x}".format(int(number)) if number and int(number) else ""


def decimal(member: str) -> str:
    """An id as the gateway takes it."""
    return str(int(member, 16))


def alarms_in(status: Message) -> List[str]:
    return sorted(set(re.findall(r"alarm:(\w+)", " ".join(status.get("errors", [])))))


def listed(members: List[Message]) -> List[Message]:
    found = [
        {
            "id": identifier(member.get("ID") or member.get("id")),
            "name": member.get("name", ""),
            "peer_urls": sorted(member.get("peerURLs") or []),
            "client_urls": sorted(member.get("clientURLs") or []),
            "learner": bool(member.get("isLearner")),
        }
        for member in members
    ]
    return sorted(found, key=lambda member: member["id"])


def under(prefix: bytes) -> Tuple[bytes, bytes]:
    return prefix, prefix[:-1] + bytes([prefix[-1] + 1])


def _error_in(text: str) -> str:
    try:
        answer = json.loads(text)
        return str(answer.get("message") or answer["error"])
    except (ValueError, KeyError, AttributeError):
        return " ".join(text.split())[:200]
