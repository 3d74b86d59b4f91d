"""Sends requests to an API server with kuberemedy's own client."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from kuberemedy.kube import kubeconfig, kubeconfig_files
from kuberemedy.kube.shared import api_reading


@contextmanager
def opened(paths: str, context: str | None) -> Iterator[api_reading.Send]:
    with closing(kubeconfig.Client(kubeconfig_files.load(paths, context))) as client:
        yield client.send
