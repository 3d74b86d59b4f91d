"""The Python API. Live work goes through the playbooks, so it behaves as they do."""

from kuberemedy.api.cluster import Cluster
from kuberemedy.api.source import Cancel, FilePath, OnEvent

__all__ = ["Cancel", "Cluster", "FilePath", "OnEvent"]
