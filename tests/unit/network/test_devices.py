"""Faults of a node's own devices, written into facts that were recorded on the kubeadm lab."""

import pytest

from tests.support.network import Recording


def test_a_loopback_device_that_is_down_is_an_error():
    lab = Recording()
    facts = lab.facts("worker-c", "firewall")
    facts["links"] = facts["links"].replace("<LOOPBACK,UP,LOWER_UP>", "<LOOPBACK>")
    assert [(e.key, e.host) for e in lab.plan().errors] == [
        ("network.loopback-down:lo", "worker-c")
    ]


@pytest.mark.parametrize(
    ("device", "qdisc", "severities"),
    [
        ("eth0", "tbf 8001: root rate 200Kbit burst 4Kb lat 400ms", ["error"]),
        ("eth0", "tbf 8001: root rate 10Mbit burst 4Kb lat 400ms", ["warning"]),
        ("eth0", "tbf 8001: root rate 1500Kbit burst 4Kb lat 400ms", ["warning"]),
        ("eth0", "tbf 8001: root rate 838860Kbit burst 4Kb lat 400ms", []),
        ("eth0", "netem 8001: root limit 1000 delay 300ms", ["warning"]),
        ("eth0", "tbf 8001: root rate 900Mbit burst 4Kb lat 400ms", []),
        ("veth1", "tbf 8001: root rate 200Kbit burst 4Kb lat 400ms", []),
    ],
)
def test_a_qdisc_that_holds_back_the_nodes_traffic(device, qdisc, severities):
    lab = Recording()
    lab.facts("worker-c")["qdiscs"] = {device: f"qdisc {qdisc}"}
    assert [each.severity for each in lab.plan().findings] == severities
