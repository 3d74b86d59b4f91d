"""The node's own code, in a namespace of its own."""

import pytest

from kuberemedy.areas.network.checks.fault import Fault, Repair, Setting
from kuberemedy.areas.network.model.facts import Facts, Wiring
from kuberemedy.areas.network.model.hosts import Host
from kuberemedy.areas.network.repair import planner
from tests.support import wait_for
from tests.support.firewall.node_side import NodeSide

pytestmark = pytest.mark.kernel

OURS = "/etc/sysctl.d/zz-kuberemedy.conf"
STATE = "sysctl -a --pattern '^net.ipv4.(conf|ip_forward)'; ls /etc/sysctl.d"
FORWARDING = Setting("net/ipv4/ip_forward", 0, 1)


@pytest.fixture
def side(box):
    box.make_files_private()
    box.run(
        """ip link add flannel.1 type vxlan id 1 dstport 8472
        sysctl -w net.ipv4.ip_forward=0 net.ipv4.conf.lo.forwarding=1
        sysctl -w net.ipv4.conf.flannel/1.rp_filter=1"""
    )
    made = NodeSide(box)
    yield made
    made.close()


def steps(has_ethtool=False, **repair):
    host = Host("node", set(), Facts(has_ethtool=has_ethtool), Wiring())
    fault = Fault("network.forwarding-off", "x", "", [], "", "node", repair=Repair(**repair))
    return list(planner.steps({"node": host}, [fault], (), ["node"]))


def test_the_node_undoes_an_unconfirmed_change_alone_with_its_side_effects(box, side):
    before = box.run(STATE)
    assert side.apply(steps(settings=[FORWARDING]), undo_after=1)[0] == "armed"
    assert box.run(STATE) != before
    wait_for(lambda: box.run(STATE) == before)


def test_a_second_repair_adds_to_the_file_and_a_rollback_takes_only_that_back(box, side):
    side.apply(steps(settings=[FORWARDING]))
    assert side.confirm()[0] == "confirmed"
    first = box.run(f"cat {OURS}")
    side.apply(steps(settings=[Setting("net/ipv4/conf/flannel.1/rp_filter", 1, 2)]))
    side.confirm()
    assert box.run(f"cat {OURS}") == f"{first}-net.ipv4.conf.flannel/1.rp_filter = 2\n"
    value = "cat /proc/sys/net/ipv4/conf/flannel.1/rp_filter"
    assert (
        box.run(f"sysctl -qw net.ipv4.conf.flannel/1.rp_filter=0; sysctl -qp {OURS}; {value}")
        == "2\n"
    )
    assert side.roll_back()[0] == "rolled-back"
    assert box.run(f"cat {OURS}; {value}") == f"{first}1\n"


def test_a_value_that_someone_has_changed_is_left_alone(box, side):
    name = "net.ipv4.conf.flannel/1.rp_filter"
    change = steps(settings=[Setting("net/ipv4/conf/flannel.1/rp_filter", 1, 2)])
    box.run(f"sysctl -w {name}=0")
    assert "has changed since it was read" in side.apply(change)[0]
    box.run(f"sysctl -w {name}=1")
    side.apply(change)
    side.confirm()
    box.run(f"sysctl -w {name}=0")
    assert "someone has changed" in side.roll_back()[0]


@pytest.mark.parametrize(
    ("has_ethtool", "file", "words"),
    [
        (True, "/etc/udev/rules.d/90-kuberemedy.rules", "ethtool -K flannel.1 tx off"),
        (False, "/etc/systemd/network/10-kuberemedy-flannel.1.link", "OriginalName=flannel.1"),
    ],
)
def test_offload_is_kept_off_by_a_file(box, side, has_ethtool, file, words):
    side.apply(steps(has_ethtool, offload="flannel.1"))
    side.confirm()
    assert words in box.run(f"cat {file}")
    side.roll_back()
    box.run(f"[ ! -e {file} ]")
