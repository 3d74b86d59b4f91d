"""Reaches an API server from the controller, through the official client and a kubeconfig."""

import json
import logging
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from logging.handlers import BufferingHandler
from typing import Any

from kuberemedy.errors import InputError
from kuberemedy.kube.objects import Json, mappings, text
from kuberemedy.kube.shared import api_reading, api_secrets
from kuberemedy.scrubbing import of_prose

_LOGIN_SECONDS = 60
_CONNECT_SECONDS = 10
# Set for Ansible when the run has a kubeconfig. A run without one is spared the import.
WILL_BE_USED = "_KUBEREMEDY_HAS_KUBECONFIG"


def preload() -> None:
    """Imports the client before Ansible forks, so that no task has to. It is slow."""
    if os.environ.get(WILL_BE_USED):
        import_module("kubernetes.config")


def locate(paths: str, context: str | None) -> tuple[str, str]:
    """The server and the context. `paths` is one file, or several as in KUBECONFIG."""
    from kubernetes.config.kube_config import KubeConfigMerger

    if not any(os.path.isfile(os.path.expanduser(path)) for path in paths.split(os.pathsep)):
        raise InputError(f"There is no kubeconfig {paths}.")
    try:
        config = KubeConfigMerger(paths).config.value
        contexts, clusters = (
            {each["name"]: each[kind] for each in mappings({"all": _plain(config[key])}, "all")}
            for key, kind in (("contexts", "context"), ("clusters", "cluster"))
        )
    except Exception as error:
        # The parser's own message may quote a line with a key in it.
        raise InputError(f"{paths} is not a kubeconfig ({type(error).__name__}).") from None
    name = context or text(config, "current-context")
    if name not in contexts:
        problem = f"has no context {name}" if name else "has no current context"
        raise InputError(f"{paths} {problem}. --context takes: {', '.join(contexts) or 'none'}.")
    server = text(clusters, text(contexts[name], "cluster"), "server")
    if not server:
        raise InputError(f"The context {name} of {paths} names no server.")
    return api_secrets.without_keys(server), name


@contextmanager
def opened(paths: str, context: str | None) -> Iterator[api_reading.Send]:
    # The client keeps keys in files until `atexit`, which Ansible's workers never reach.
    with tempfile.TemporaryDirectory(prefix="kuberemedy-") as folder:
        yield _Client(paths, context, folder).send


class _Client:
    def __init__(self, paths: str, context: str | None, folder: str) -> None:
        self._source = {"config_file": paths, "context": context, "temp_file_path": folder}
        self._rest: Any = None
        self._configuration: Any = None

    def send(self, method: str, path: str, body: Json | None, seconds: float) -> api_reading.Reply:
        import urllib3

        if self._rest is None:
            self._log_in()
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        # Asked for each time, so that a token that has expired is renewed.
        for setting in self._configuration.auth_settings().values():
            headers.update({setting["key"]: setting["value"]} if setting["value"] else {})
        if not all(value.isprintable() and value.isascii() for value in headers.values()):
            # The library's own refusal would quote the token.
            raise api_reading.UnreachableError(
                "the kubeconfig's token has a line break, or is not ASCII"
            )
        try:
            response = self._rest.pool_manager.request(
                method,
                self._configuration.host.rstrip("/") + path,
                body=None if body is None else json.dumps(body),
                headers={**headers, "User-Agent": "kuberemedy"},
                timeout=urllib3.Timeout(connect=min(seconds, _CONNECT_SECONDS), read=seconds),
                retries=False,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = error.__cause__ or error
            raise api_reading.UnreachableError(of_prose(str(cause).rpartition(">: ")[2])) from None
        retry_after = response.headers.get("Retry-After", "")
        return api_reading.reply_of(response.status, response.data, retry_after)

    def _log_in(self) -> None:
        """The client only logs an exec plugin's failure, and would wait for one for ever."""
        from kubernetes import client, config

        configuration, log = client.Configuration(), BufferingHandler(100)
        failures: list[str] = []

        def load() -> None:
            try:
                config.load_kube_config(
                    **self._source, client_configuration=configuration, persist_config=False
                )
            except Exception as error:
                failures.append(str(error))

        logging.getLogger().addHandler(log)
        worker = threading.Thread(target=load, daemon=True)
        worker.start()
        worker.join(_LOGIN_SECONDS)
        logging.getLogger().removeHandler(log)
        failures += [each.getMessage() for each in log.buffer if each.levelno >= logging.ERROR]
        failures += [f"its plugin gave no answer in {_LOGIN_SECONDS} s"] * worker.is_alive()
        if failures:
            raise api_reading.UnreachableError(
                f"the kubeconfig's login failed: {of_prose(failures[0])}"
            )
        self._configuration, self._rest = configuration, client.rest.RESTClientObject(configuration)


def _plain(nodes: Any) -> list[Any]:
    return [getattr(node, "value", node) for node in nodes or ()]
