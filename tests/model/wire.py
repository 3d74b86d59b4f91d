"""Real packets from one box to another, and what the model says of the same packets."""

import json

from kuberemedy.firewall.trace import Question, trace
from tests.model import random_rules
from tests.model.random_rules import DEVICES, PORTS, address

# Nothing listens, so an accepted packet is refused by its port, and a rejected one by ICMP.
SEND = """
import errno, json, select, socket, sys, time
sent = []
for protocol, source, sport, target, port in json.load(sys.stdin):
    family = socket.AF_INET6 if ":" in source else socket.AF_INET
    s = socket.socket(family, socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM)
    s.setblocking(False)
    s.bind((source, sport))
    code = s.connect_ex((target, port))
    if protocol == "udp":
        s.send(b"x")
    sent.append((s, 0 if code == errno.EINPROGRESS else code))
time.sleep(0.15)
codes = [code or s.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) for s, code in sent]
print(json.dumps([{0: "drop", errno.ECONNREFUSED: "accept"}.get(c, "reject") for c in codes]))
"""


class Wire:
    def __init__(self, peer, family):
        self._peer = peer
        self._local = [address(family, net, 1) for net in (1, 2)]
        self._packets = [
            (device, protocol, source, target, port)
            for device, target in zip(DEVICES, self._local, strict=True)
            for source in random_rules.sources(family)[device]
            for protocol in ("tcp", "udp")
            for port in PORTS
        ]
        for attempt in range(30):  # Until the neighbours know each other.
            if set(self._send(21000 + 100 * attempt)) == {"accept"}:
                break

    def _send(self, first_port):
        orders = [
            (protocol, source, first_port + n, target, port)
            for n, (_, protocol, source, target, port) in enumerate(self._packets)
        ]
        return json.loads(self._peer.python(SEND, stdin=json.dumps(orders)))

    def verdicts(self, seed):
        """Each seed has its own source ports, so that its connections are new."""
        return self._send(25000 + seed % 500 * len(self._packets))

    def disagreements(self, ruleset, real):
        predicted = [
            trace(
                ruleset,
                Question(
                    chain="INPUT", proto=protocol, src=source, dst=target, dport=str(port),
                    in_interface=device, local=self._local,
                ),
            ).verdict
            for device, protocol, source, target, port in self._packets
        ]  # fmt: skip
        return [row for row in zip(self._packets, real, predicted, strict=True) if row[1] != row[2]]
