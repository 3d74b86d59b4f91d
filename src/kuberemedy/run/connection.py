"""Connects a run's executors to its API server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kuberemedy.kube import kubeconfig, server
from kuberemedy.kube.objects import Json
from kuberemedy.kube.shared import api_reading
from kuberemedy.run import cluster, dry_runs, history
from kuberemedy.run.calls import CallError, Channel
from kuberemedy.run.folder import CANCEL, RunFolder

_CALL_SECONDS = 120


@contextmanager
def connected(folder: RunFolder, channel: Channel) -> Iterator[None]:
    """Lets executors reach the API server. The channel is to the relay, if there is one."""
    options = folder.request.options
    watched: Json = {
        "tell": lambda message: folder.journal.write("waiting", message),
        "is_cancelled": lambda: folder.has(CANCEL) or not history.is_driven(folder),
    }
    if paths := cluster.named(options):
        with (
            kubeconfig.opened(paths, options.context) as send,
            server.using(server.Server(send, **watched)),
        ):
            yield
    elif host := cluster.relay(folder):
        node = _Relay(channel, host)
        with server.using(server.Server(node.send, host, node.knock, **watched)):
            yield
        if node.was_used and cluster.wants(folder.request):
            seen = node.read(cluster.wants(folder.request))
            cluster.keep(folder, host, dry_runs.through_a_node(seen, folder.request, node.ask))
    else:
        yield


class _Relay:
    def __init__(self, channel: Channel, host: str) -> None:
        self._channel, self._host = channel, host
        self.was_used = False

    def send(self, method: str, path: str, body: Json | None, seconds: float) -> api_reading.Reply:
        self.was_used = True
        answer = self._call(operation="api", method=method, path=path, body=body, seconds=seconds)
        if "error" in answer:
            raise api_reading.UnreachableError(f"through {self._host}: {answer['error']}")
        return api_reading.Reply(*answer["reply"])

    def knock(self, probe: Json) -> dict[str, str]:
        answer = self._call(operation="knock", **probe)
        return {"state": "silent", "detail": answer["error"]} if "error" in answer else answer

    def read(self, wants: list[Json]) -> Json:
        answer = self._call(operation="observe", areas=[], api={"wants": wants})
        return answer.get("api") or {
            "server": self._host,
            "error": answer.get("error", "no answer"),
        }

    def ask(self, request: Json) -> Json:
        return self._call(**request)

    def _call(self, **request: Any) -> Json:
        try:
            return self._channel.call(request, seconds=_CALL_SECONDS)
        except CallError as error:
            return {"error": str(error)}
