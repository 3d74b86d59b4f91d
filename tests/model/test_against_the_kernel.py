"""Real packets through real rules. The model must give the kernel's verdict, from every form."""

import json
import os
import random
import subprocess
from collections import Counter

import pytest

from kuberemedy.firewall.readers import read_ruleset
from kuberemedy.firewall.trace import Question, trace
from lab import Box
from tests.model import random_rules
from tests.model.random_rules import DEVICES, PORTS, address

pytestmark = pytest.mark.kernel

RULESETS = int(os.environ.get("KERNEL_RULESETS", "8"))
TABLES = ("raw", "mangle", "nat", "filter")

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


@pytest.fixture
def peer(box):
    made = Box("peer")
    for net, device in enumerate(DEVICES, 1):
        link = f"ip link add name {device} up type veth peer name {device} netns {made.pid}"
        subprocess.run([*box.entry("net"), *link.split()], check=True)
        made.run(f"ip link set {device} up")
        for family, suffix in ((4, "/24"), (6, "/64 nodad")):
            box.run(f"ip address add {address(family, net, 1)}{suffix} dev {device}")
            for source in random_rules.sources(family)[device]:
                made.run(f"ip address add {source}{suffix} dev {device}")
    box.run("cd /proc/sys/net; echo 0 > ipv4/icmp_ratemask; echo > ipv6/icmp/ratemask")
    yield made
    made.close()


@pytest.mark.parametrize("family", [4, 6])
@pytest.mark.parametrize("backend", ["nft", "legacy"])
def test_the_model_agrees_with_the_kernel(box, peer, backend, family):
    program = f"{'iptables' if family == 4 else 'ip6tables'}-{backend}"
    box.run("ipset restore", stdin=random_rules.ipsets(family))
    sets = ("sets", box.run("ipset save"))
    local = [address(family, net, 1) for net in (1, 2)]
    packets = [
        (device, protocol, source, target, port)
        for device, target in zip(DEVICES, local, strict=True)
        for source in random_rules.sources(family)[device]
        for protocol in ("tcp", "udp")
        for port in PORTS
    ]

    def send(first_port):
        orders = [(p, s, first_port + n, t, port) for n, (_, p, s, t, port) in enumerate(packets)]
        return json.loads(peer.python(SEND, stdin=json.dumps(orders)))

    for attempt in range(30):  # Until the neighbours know each other.
        if set(send(21000 + 100 * attempt)) == {"accept"}:
            break
    seen = Counter()
    for seed in range(RULESETS):
        text = random_rules.ruleset(random.Random(f"{backend}{family}{seed}"), family)
        box.run(f"{program}-restore", stdin=text)
        real = send(25000 + seed % 500 * len(packets))
        seen.update(real)
        forms = [f"{program}-save"] + [
            "; ".join(f"{program} -t {name} {flags}" for name in TABLES) for flags in ("-S", "-nvL")
        ]
        for form in forms:
            ruleset = read_ruleset([(form, box.run(form)), sets])
            predicted = [
                trace(
                    ruleset,
                    Question(
                        chain="INPUT", proto=protocol, src=source, dst=target, dport=str(port),
                        in_interface=device, local=local,
                    ),
                ).verdict
                for device, protocol, source, target, port in packets
            ]  # fmt: skip
            wrong = [row for row in zip(packets, real, predicted, strict=True) if row[1] != row[2]]
            assert not wrong, f"seed {seed}, {form}\n{text}"
    assert {"accept", "drop"} <= set(seen)
