"""What a node's rules alone show of its flows."""

import pytest

from tests.support import BASICS, DROP_ALL, KUBELET_ACCEPT, added, errors, planned, table

PODS = "10.244.0.0/16"
FLANNEL = ("-A FORWARD -j FLANNEL-FWD", f"-A FLANNEL-FWD -s {PODS} -j ACCEPT")
ENDPOINT = table(
    '-A KUBE-SEP-A -p tcp -m comment --comment "default/kubernetes:https" -m tcp -j DNAT'
    " --to-destination 10.0.0.1:6443",
    name="nat",
)


def worker(*rules, **variables):
    return planned(table(*rules), node_roles="worker", **variables)


def test_pods_must_be_forwarded_to_the_endpoint_of_the_api_servers_service():
    rules = table(f"-A FORWARD -s {PODS} -d 10.0.0.0/24 -j DROP", *FLANNEL) + ENDPOINT
    plan = planned(rules)
    assert errors(plan) == [("n", "pods/tcp/6443")]
    assert added(plan.steps[0])[0].startswith(f"-s {PODS} -d 10.0.0.1/32 -p tcp ")
    assert errors(planned(rules, node_roles="control-plane")) == []


def test_with_no_endpoint_the_control_planes_address_is_a_placeholder():
    plan = worker(f"-A FORWARD -d {PODS} -j ACCEPT", "-A FORWARD -j REJECT", *FLANNEL)
    assert errors(plan) == [("n", "pods/tcp/6443")]
    assert added(plan.steps[0])[0].startswith(f"-s {PODS} -d <CONTROL_PLANE_IP/32> ")


@pytest.mark.parametrize(
    ("replies", "code"),
    [([], 1), ([BASICS[1]], 0), (["-A INPUT -p tcp --sport 6443 -j ACCEPT"], 0)],
)
def test_the_api_servers_replies_must_get_in(replies, code):
    plan = worker(*replies, KUBELET_ACCEPT, DROP_ALL)
    assert (plan.exit_code, "blocks the replies" in str(plan.findings)) == (code, bool(code))
    with_no_role = planned(table(*replies, KUBELET_ACCEPT, DROP_ALL))
    assert with_no_role.exit_code == (3 if code else 0)


def test_a_control_plane_must_reach_itself():
    rules = BASICS[1], "-A INPUT -i eth0 -p tcp -j ACCEPT", DROP_ALL
    stated = {"node_roles": "control-plane,etcd"}
    assert errors(planned(table(*rules), **stated)) == [("n", "loopback/tcp/2379")]
    assert errors(planned(table(BASICS[0], *rules), **stated)) == []


@pytest.mark.parametrize("device", ["flannel.1", "tunl0", "vxlan.calico", "cilium_host", "weave"])
def test_an_accept_for_a_pod_networks_device_lets_no_node_in(device):
    plan = worker(*BASICS, f"-A INPUT -i {device} -j ACCEPT", DROP_ALL)
    assert ("n", "tcp/10250") in errors(plan)


def test_ufws_rule_for_a_pod_networks_device_lets_no_node_in():
    status = """Status: active

     To                         Action      From
     --                         ------      ----
[ 1] 22/tcp                     ALLOW IN    Anywhere
[ 2] Anywhere on flannel.1      ALLOW IN    Anywhere
"""
    assert {("n", "tcp/10250"), ("n", "udp/8472")} <= set(errors(planned(status)))


@pytest.mark.parametrize(("port", "code"), [(53, 1), (4789, 3), (51820, 3)])
def test_an_overlay_that_is_only_the_default_is_named_as_that(port, code):
    udp = f"-A INPUT -p udp --dport {port} -j ACCEPT"
    plan = worker(*BASICS, KUBELET_ACCEPT, udp, DROP_ALL, *FLANNEL)
    (found,) = (each for each in plan.findings if each.subject == "udp/8472")
    assert (plan.exit_code, bool(plan.steps)) == (code, code == 1)
    assert found.summary.endswith("if the plugin has its default mode.")
    assert "kuberemedy_cni_modes" in found.remedy


def test_a_rule_in_docker_user_is_the_operators():
    (found, *_) = worker("-A FORWARD -j DOCKER-USER", "-A DOCKER-USER -j DROP", *FLANNEL).errors
    assert found.remedy.startswith("DOCKER-USER 1 is your own rule, not Docker's. With iptables")
    assert "managed by" not in found.evidence[-1]


def test_a_needless_rule_of_weaves_is_not_reported():
    own = "-A FORWARD -o weave -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"
    assert worker("-A FORWARD -o weave -j DROP", own, cni="none").findings == []


@pytest.mark.parametrize(
    ("rules", "subject"),
    [
        (["-m pkttype --pkt-type multicast -j DROP", "-p vrrp -j ACCEPT"], "ip/112"),
        (['-p tcp --dport 7946 -m comment --comment "MetalLB" -j ACCEPT'], "udp/7946"),
    ],
)
def test_an_accept_shows_that_its_program_runs(rules, subject):
    plan = worker(*BASICS, KUBELET_ACCEPT, *(f"-A INPUT {each}" for each in rules), DROP_ALL)
    assert [each.subject for each in plan.findings if "blocked" in each.id] == [subject]
