"""A real API server behind a real HAProxy. A kubeconfig stands in for the worker's kubelet."""

import pytest

from lab import Lab, faults, programs, proxies
from lab.api_server import ApiServer
from lab.cluster import SUBNET
from tests.support import all_rules, wait_for

pytestmark = [pytest.mark.lab, pytest.mark.cluster]

OWN, VIRTUAL = f"{SUBNET}.50", f"{SUBNET}.60"


@pytest.fixture
def behind(request):
    """The lab, a test of whether the worker gets an answer, and the load balancer."""
    address = request.param
    with Lab({"control-a": ("kube_control_plane", "etcd"), "worker-b": ("kube_node",)}) as lab:
        server, balancer = ApiServer(lab), lab.add_outsider("balancer", 50)
        balancer.run(f"ip address add {VIRTUAL}/23 dev eth0")
        proxies.start_haproxy(balancer, address, server.node)
        lab["worker-b"].run(
            "mkdir -p /etc/kubernetes; cat > /etc/kubernetes/kubelet.conf",
            stdin=server.kubeconfig.read_text().replace(server.node.address, address),
        )
        ask = (
            f"{programs.path('kubectl')} --kubeconfig=/etc/kubernetes/kubelet.conf"
            " --cache-dir=/run/kubectl --tls-server-name=kubernetes --request-timeout=2s"
            " get --raw /livez/ping"
        )

        def answers():
            return lab["worker-b"].run(ask, check=False) == "ok"

        wait_for(answers)
        yield lab, answers, balancer


def run(cli, command, lab, *more):
    return cli(command, "-i", lab.inventory, "--only=firewall", "--json", *more)


@pytest.mark.parametrize("behind", [OWN], indirect=True)
def test_the_load_balancer_is_allowed_and_the_fix_is_verified_through_it(cli, behind):
    lab, answers, balancer = behind
    healthy = run(cli, "diagnose", lab)
    assert (healthy.code, healthy.json["findings"]) == (0, [])
    balancer.run("iptables -A INPUT -p tcp --dport 6443 -j DROP")
    own = run(cli, "diagnose", lab)
    assert (own.code, [f["id"] for f in own.json["findings"]]) == (
        1,
        ["firewall.load-balancer-fails"],
    )
    balancer.run("iptables -F INPUT")
    faults.default_deny(lab)
    assert not answers()
    fixed = run(cli, "fix", lab, "--yes")
    assert (fixed.code, answers()) == (0, True)
    verified = [how for change in fixed.json["changes"] for how in change["proofs"].values()]
    assert "the API server answered" in verified
    assert lab.controller.connect(lab["control-a"].address, 6443) == "dropped"


@pytest.mark.full
@pytest.mark.parametrize("behind", [VIRTUAL], indirect=True)
def test_one_that_sends_from_another_address_is_no_success_until_that_is_given(cli, behind):
    lab, answers, _ = behind
    faults.default_deny(lab)
    before = all_rules(lab)["control-a"]
    failed = run(cli, "fix", lab, "--yes")
    assert (failed.code != 0, answers(), all_rules(lab)["control-a"]) == (True, False, before)
    assert "kuberemedy_load_balancer_cidrs" in str(failed.json)

    fixed = run(cli, "fix", lab, "--yes", "-e", f"kuberemedy_load_balancer_cidrs={OWN}")
    assert (fixed.code, answers()) == (0, True)
    assert not any(VIRTUAL in rule for rule in lab["control-a"].rules())
    later = run(cli, "diagnose", lab)
    assert (later.code, {f["id"] for f in later.json["findings"]}) == (0, {"firewall.not-lasting"})
