"""The steps of kind `network_dns`: correct the kubelet's resolvConf, and restart DNS pods on it."""

import os
import signal
import socket
from contextlib import suppress
from typing import Dict

from ..agent.pods import inside, pod_addresses
from ..agent.system import NodeError, network_namespace, process_ids, wait_for
from ..host.repair import StepKind
from ..network import dns, packets
from ..node.steps import NodeRepair

# The kubelet waits up to five minutes before it starts a crashing pod, unless it was restarted.
_START_SECONDS, _BACK_OFF_SECONDS = 150, 330
_ENDED = "ended the sandboxes"


class ResolverRepair(NodeRepair):
    def perform(self) -> Dict[str, str]:
        verified = super().perform()
        seconds = _START_SECONDS if self.order["restart"] else _BACK_OFF_SECONDS
        self.work.once(_ENDED)
        for pod in self.order["pods"]:
            _end_sandbox(pod)
        for pod in self.order["pods"]:
            if not wait_for(lambda: self._answers(pod), seconds):  # noqa: B023
                why = dns.last_words().get(pod, "its log gives no reason")
                raise NodeError("the DNS pod {} does not answer: {}".format(pod, why))
            verified["the DNS pod {} answers".format(pod)] = "for 4 s, and its log shows no loop"
        return verified

    def undo(self) -> None:
        """The pods go back to the old file too, or their next start would differ from this one."""
        super().undo()
        for pod in (
            self.order["pods"] if self.order["edits"] and _ENDED in self.work.progress else ()
        ):
            _end_sandbox(pod)

    def _answers(self, pod: str) -> bool:
        """CoreDNS answers for a moment even in a loop, so it must answer for some seconds."""
        starts = [
            packets.question(address, self.order["port"], self.order["query"])
            for address in _addresses(pod)
        ]

        def is_silent() -> bool:
            return packets.repeat(starts, 4, packets.SERVED) not in packets.SERVED

        has_stayed = bool(starts) and not wait_for(is_silent, 4)
        return has_stayed and "plugin/loop" not in dns.last_words().get(pod, "")


def _end_sandbox(pod: str) -> None:
    """A pod keeps its resolv.conf as long as its sandbox. The kubelet then makes a new one."""
    namespaces = set(map(network_namespace, _addresses(pod).values())) - {None}
    for pid in process_ids():
        if network_namespace(pid) in namespaces:
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)


def _addresses(pod: str) -> Dict[str, str]:
    found = {}
    for address, pid in pod_addresses().items():
        with suppress(OSError):
            if inside(pid, socket.gethostname, "uts") == pod:
                found[address] = pid
    return found


_KIND = StepKind(ResolverRepair)
prepare, perform, verify = _KIND.prepare, _KIND.perform, _KIND.verify
obstacles, undo, witnesses = _KIND.obstacles, _KIND.undo, _KIND.witnesses
