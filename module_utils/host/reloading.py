"""Restarts programs that hold on to something old: a certificate, or objects of another store."""

from functools import partial
from typing import Dict, List

from ..agent.system import NodeError, own_process, wait_for
from ..staticpod import kubelet, processes
from . import components, logs, services

_START_SECONDS = 60


def restart(programs: List[str]) -> List[str]:
    """Returns those that were restarted. A kubelet that someone has stopped stays stopped."""
    if not (kubelet.pid() or services.is_started("kubelet")):
        return []
    is_backing_off = components.is_any_backing_off()
    restarted = [name for name in programs if name in components.PORTS]
    for name in restarted:
        processes.end(components.running(name))
    if "kubelet" in programs or is_backing_off or (restarted and not _are_back(restarted, 3)):
        services.control("restart", "kubelet")
        restarted.append("kubelet")
    return restarted


def verify(worked: List[str], restarted: List[str]) -> Dict[str, str]:
    """What worked before its restart must work again."""
    verified = {}
    for name in (each for each in worked if each in restarted):
        if not wait_for(partial(components.is_healthy, name), _START_SECONDS):
            last = "".join(logs.last_lines(logs.of_pod(name))[:1])
            raise NodeError("{} does not work after its restart: {}".format(name, last))
        verified["{} has restarted".format(name)] = "it passes its own health check"
    return verified


def _are_back(names: List[str], seconds: float) -> bool:
    return wait_for(lambda: all(map(own_process, names)), seconds)
