"""Connects a run's executors to its API server."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from kuberemedy.core.errors import InputError
from kuberemedy.engine import cluster, history
from kuberemedy.engine.calls import CallError, Channel
from kuberemedy.engine.folder import CANCEL, RunFolder
from kuberemedy.engine.journal import EventKind
from kuberemedy.kube import identity, kubeconfig, server
from kuberemedy.kube.objects import Json
from kuberemedy.kube.shared import api_reading
from kuberemedy.planning import areas

_CALL_SECONDS = 120


@contextmanager
def connected(folder: RunFolder, channel: Channel) -> Iterator[None]:
    """Lets executors reach the API server. The channel is to the relay, if there is one."""
    request, way = folder.request, cluster.route_of(folder)
    watched: Json = {
        "tell": lambda message: folder.journal.write(EventKind.WAITING, message),
        "is_cancelled": lambda: folder.has(CANCEL) or not history.is_driven(folder),
        "kinds": areas.kinds,
    }

    def guarded(send: api_reading.Send) -> api_reading.Send:
        return send if way.is_trusted else _read_only(send)

    if way.context:
        if way.is_trusted:
            # Only now do we know that earlier runs on this server were on this cluster.
            folder.request = replace(request, server=way.context.server)
        with (
            closing(kubeconfig.Client(way.context)) as client,
            server.using(server.Server(guarded(client.send), **watched)),
        ):
            yield
    elif relay := cluster.relay_of(folder):
        node, host = _Relay(channel, relay), relay.through
        with server.using(
            server.Server(guarded(node.send), host, node.check_connection, **watched)
        ):
            yield
        # Only a run that plans needs to see what its changes did.
        if node.was_used and not request.command.is_about_runs and cluster.wants(request):
            cluster.keep(folder, host, cluster.read_through(host, request, node.ask))
    else:
        yield


def _read_only(send: api_reading.Send) -> api_reading.Send:
    def checked(method: str, path: str, body: Json | None, seconds: float) -> api_reading.Reply:
        if method != "GET":
            raise InputError(identity.NEEDS_KUBECONFIG)
        return send(method, path, body, seconds)

    return checked


class _Relay:
    def __init__(self, channel: Channel, relay: cluster.Relay) -> None:
        self._channel, self._relay = channel, relay
        self.was_used = False

    def send(self, method: str, path: str, body: Json | None, seconds: float) -> api_reading.Reply:
        self.was_used = True
        order = {"method": method, "path": path, "body": body, "seconds": seconds}
        answer = self.ask({"operation": "api", "address": self._relay.own_address, **order})
        if "error" in answer:
            error = api_reading.UnreachableError(
                f"through {self._relay.through}: {answer['error']}"
            )
            raise error from (ConnectionResetError() if answer.get("is_dropped") else None)
        return api_reading.Reply(*answer["reply"])

    def check_connection(self, probe: Json) -> dict[str, str]:
        """Runs the server's own connection check, on the node."""
        check = server.Server.check_connection
        function = f"{check.__module__.partition('.module_utils.')[2]}.{check.__name__}"
        call = {"function": function, "parameters": {"order": probe}}
        answer = self.ask({"operation": "try", "calls": [call]})
        answer = answer.get("results", [answer])[0]
        return {"state": "silent", "detail": answer["error"]} if "error" in answer else answer

    def ask(self, request: Json) -> Json:
        try:
            return self._channel.call(request, seconds=_CALL_SECONDS)
        except CallError as error:
            return {"error": str(error)}
