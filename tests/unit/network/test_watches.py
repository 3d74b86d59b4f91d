"""kube-proxy and CoreDNS that cannot read the API server. The logs' times are written here."""

from datetime import UTC, datetime, timedelta, timezone

import pytest
from ansible_collections.kuberemedy.k8s.plugins.module_utils.network import watches

from tests.support.kube.pods import event, workload
from tests.support.network import Recording

NOW = datetime(2026, 5, 1, 12, tzinfo=UTC)
FORBIDDEN = 'failed to list *v1.Node: nodes "a" is forbidden: User "b" cannot list resource "nodes"'
QUOTED = FORBIDDEN.replace('"', '\\"')
DIAL = 'failed to list *v1.Service: Get "https://a:6443/api": dial tcp 10.0.0.9:6443: i/o timeout'


def logged(line, *ages, zone=UTC):
    times = ((NOW - timedelta(seconds=age)).astimezone(zone).isoformat() for age in ages)
    return "".join(f"{each.replace('+00:00', 'Z')} stderr F {line}\n" for each in times)


def found(error, ages, program="kube-proxy", **more):
    lab = Recording()
    for answer in lab.snapshot.nodes["worker-b"].probes.values():
        watch = {"program": program, "pod": "pod-a", "error": error, "ages": ages}
        answer["watches"] = [watch | more]
    return lab


@pytest.mark.parametrize("zone", [UTC, timezone(-timedelta(hours=3, minutes=30))])
@pytest.mark.parametrize(
    "line",
    [
        f'E0501 12:00:00.1 1 reflector.go:205] "Failed to watch" err="{QUOTED}" logger="Unhandled"',
        f"E0501 12:00:00.1 1 reflector.go:138] x.go:167: Failed to watch *v1.Node: {FORBIDDEN}",
        f"[INFO] plugin/kubernetes: reflector.go:243: {FORBIDDEN}",
        f'{{"ts":1.5,"msg":"Failed to watch","err":"{QUOTED}","type":"*v1.Node"}}',
    ],
)
def test_each_form_of_the_line_gives_the_error_and_one_age_for_each_attempt(line, zone):
    log = logged(line, 900, 20.5, 20.4, 3, zone=zone)
    assert watches.in_log(log, NOW.timestamp()) == [(FORBIDDEN, [20.5, 3])]


def test_a_query_that_is_logged_is_no_failure():
    log = logged(f'[INFO] 10.0.0.1:5 - 7 "A IN E0501 {FORBIDDEN}"', 9, 5, 1)
    assert watches.in_log(log, NOW.timestamp()) == []


@pytest.mark.parametrize(
    ("ages", "is_error"),
    [
        ([9, 7.5, 4, 1], True),
        ([170, 115, 58], True),
        pytest.param([40], False, id="the API server has just started"),
        pytest.param([4, 3, 1], False, id="it takes some seconds to start"),
        pytest.param([40, 38.5, 35, 30], False, id="the next attempt has succeeded"),
        pytest.param([170, 120, 70], False, id="so has the slowest"),
    ],
)
def test_a_refusal_counts_while_it_goes_on(ages, is_error):
    assert bool(found(FORBIDDEN, ages).plan().errors) == is_error


@pytest.mark.parametrize(
    ("program", "key"),
    [("kube-proxy", "network.kube-proxy:kube-proxy"), ("coredns", "network.dns-stale:kube-dns")],
)
@pytest.mark.parametrize(
    ("error", "cause", "remedy"),
    [
        (FORBIDDEN, "forbids its requests", "ServiceAccount"),
        ("failed to list *v1.Service: Unauthorized", "refuses its token", "delete pod pod-a"),
        ("x509: certificate signed by unknown authority", "does not trust", "delete pod pod-a"),
        ("dial tcp: lookup lb.example: no such host", "cannot resolve", "server"),
    ],
)
def test_the_cause_is_named(program, key, error, cause, remedy):
    finding = found(error, [20, 10, 1], program).only()
    assert (finding.key, finding.host, finding.severity) == (key, "worker-b", "error")
    assert cause in finding.summary
    assert remedy in finding.remedy
    assert error in finding.evidence[0]


def test_a_failed_connection_counts_only_if_it_still_fails():
    assert found(DIAL, [20, 10, 1]).plan().findings == []
    assert "kube-system/kube-proxy" in found(DIAL, [70], cannot_connect=True).only().remedy


def test_dns_that_never_got_ready_is_given_that_cause():
    lab = found(FORBIDDEN, [20, 10, 1], "coredns")
    for each in lab.object("EndpointSlice", "kube-dns")["endpoints"]:
        each["conditions"] = {"ready": False}
    assert lab.only().key == "network.dns-down:kube-dns"
    assert "forbids its requests" in lab.only().summary


def test_a_kube_proxy_whose_pod_is_refused_is_given_that_cause():
    lab = Recording()
    every = lab.snapshot.cluster.objects
    pods = (o for o in every if o["kind"] == "Pod" and "kube-proxy" in o["metadata"]["name"])
    every.remove(next(each for each in pods if each["spec"]["nodeName"] == "worker-c"))
    del lab.facts("worker-c", "firewall")["processes"]["kube-proxy"]
    next(iter(lab.snapshot.nodes["worker-c"].probes.values()))["has_proxy"] = False
    counts = {"desiredNumberScheduled": 3, "currentNumberScheduled": 2}
    owner = workload("kube-system/kube-proxy", {"k8s-app": "kube-proxy"}, "DaemonSet", **counts)
    every += [owner, event("DaemonSet/kube-system/kube-proxy", "FailedCreate", "exceeded quota: q")]
    assert "exceeded quota: q" in lab.only().summary
    assert "ResourceQuota" in lab.only().remedy
