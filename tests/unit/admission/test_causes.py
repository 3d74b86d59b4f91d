"""Why a webhook, an API or a namespace is stuck, and what each release of Kyverno does."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from kuberemedy.areas.admission import area
from kuberemedy.areas.admission.checks.webhooks import errors
from kuberemedy.core.snapshot import ClusterState, Snapshot
from kuberemedy.planning.analysis import make_plan
from lab import admission_faults
from lab.api_server import definition
from tests.support.admission import policies
from tests.support.admission.authorities import bundle, issue
from tests.support.admission.policies import thing
from tests.support.kube.pods import NO_IMAGE, crashing, diagnosed, node, owned, pod, workload

HOOK = {"app": "hook"}
CALL = (
    'Error from server (InternalError): error when applying patch: {"data": {"a": "plum"}}:'
    ' Internal error occurred: failed calling webhook "check.example.test": failed to call'
    ' webhook: Post "https://hook.gate.svc:443/validate?timeout=10s": '
)


def said(*objects):
    return " ".join(f"{f.id} {f.summary} {f.remedy}" for f in diagnosed("admission", *objects))


def webhook(*, is_ready=False):
    made = admission_faults.objects()
    made[2]["spec"]["replicas"], made[2]["status"] = 1, {"readyReplicas": int(is_ready)}
    made[3]["webhooks"][0]["clientConfig"]["caBundle"] = bundle(issue())
    return made


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ('service "hook" not found', "its Service gate/hook does not exist"),
        ("no endpoints\navailable for service", "gate/hook has no ready pod"),
        ("context deadline exceeded", "no answer comes"),
        ("Address is not allowed", "hostNetwork"),
        ("tls: failed to verify: x509: certificate signed by unknown authority", "caBundle"),
        ("something new", "the call fails"),
    ],
)
def test_a_pasted_error_is_explained_and_its_object_is_not_kept(cli, ending, words):
    Path("error.txt").write_text(f"$ kubectl apply -f a.yaml\n{CALL}{ending}\n")
    assert cli("snapshot", "error.txt", "-o", "saved").code == 0
    assert "plum" not in Path("saved").read_text()
    for given in ("error.txt", "saved"):
        answer = cli("diagnose", given, "--json")
        (found,) = answer.json["findings"]
        assert (answer.code, found["subject"]) == (1, "check.example.test")
        assert words in found["summary"] + found["remedy"]


def test_the_webhooks_pod_is_explained_and_a_circle_is_named():
    made = webhook()
    assert "hook-a cannot pull the image" in said(*made, owned(pod("gate/hook-a", HOOK, NO_IMAGE)))
    unscheduled = [{"type": "PodScheduled", "status": "False", "message": "no nodes available"}]
    waiting = owned(pod("gate/hook-a", HOOK, None, "Pending", "", conditions=unscheduled))
    assert "circle" not in said(*made, waiting)
    made[3]["webhooks"][0]["rules"] = [policies.rule(["nodes"], operations=["CREATE"])]
    assert "needs a working node, and it blocks the registration of nodes" in said(*made, waiting)


def test_an_overlay_matters_only_on_eks_and_off_the_hosts_network():
    made, cilium = webhook(is_ready=True), workload("kube-system/cilium", {"a": "b"}, "DaemonSet")
    eks = node(nodeInfo={"kubeletVersion": "v1.31.0-eks-1"})
    assert "hostNetwork: true" in said(*made, cilium, eks)
    eni = thing("ConfigMap", "kube-system/cilium-config", data={"ipam": "eni"})
    vpc = workload("kube-system/aws-node", {"c": "d"}, "DaemonSet")
    for others in ([node()], [eks, eni], [eks, vpc]):
        assert "hostNetwork" not in said(*made, cilium, *others)
    made[2]["spec"]["template"]["spec"]["hostNetwork"] = True
    assert "hostNetwork" not in said(*made, cilium, eks)


def test_an_api_service_is_an_orphan_only_without_its_workload():
    service = {"namespace": "kube-system", "name": "metrics-server"}
    spec = {"group": "metrics.k8s.io", "version": "v1beta1", "service": service}
    status = {"conditions": [{"type": "Available", "status": "False"}]}
    dead = thing("APIService", "a", "apiregistration.k8s.io/v1", spec=spec, status=status)
    assert "api-service-orphaned" in said(dead, workload("kube-system/coredns", {"a": "b"}))
    server = workload("kube-system/metrics-server", HOOK, readyReplicas=0)
    assert "api-service-down" in said(dead, server)
    own = thing(
        "Service", "kube-system/metrics-server", spec={"selector": HOOK, "ports": [{"port": 443}]}
    )
    assert "cannot pull" in said(dead, server, own, owned(pod("kube-system/m", HOOK, NO_IMAGE)))
    status["conditions"][0]["status"] = "True"
    assert said(dead, server, own) == ""


@pytest.mark.parametrize(("versions", "is_needed"), [(["v1"], False), (["v1", "v2"], True)])
def test_a_conversion_webhook_matters_if_there_is_a_second_version(versions, is_needed):
    made = definition("example.test", "Widget", versions, is_wide=False)
    called = {"clientConfig": {"service": {"namespace": "gone", "name": "hook"}}}
    made["spec"]["conversion"] = {"strategy": "Webhook", "webhook": called}
    assert ("its Service gone/hook does not exist" in said(made)) == is_needed


def test_a_stuck_namespace_names_the_object_the_finalizer_and_the_controller():
    namespace = thing("Namespace", "shop", status={"phase": "Terminating"})
    held = thing("Volume", "shop/data", "longhorn.io/v1")
    held["metadata"]["finalizers"] = ["longhorn.io"]
    assert "longhorn.io holds Volume data, and no workload seems" in said(namespace, held)
    manager = workload("storage/longhorn-manager", HOOK, readyReplicas=0)
    assert "storage/longhorn-manager has no ready pod" in said(namespace, held, manager)
    manager["status"]["readyReplicas"] = 1
    assert said(namespace, held, manager) == ""
    namespace["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z"
    assert "has not removed it" in said(namespace, held, manager)


def protected_by(target, *objects, version="v1.18.1", flags=()):
    kyverno = policies.kyverno(flags=flags)[:3]
    kyverno[2]["spec"]["template"]["spec"]["containers"][0]["image"] = f"kyverno/kyverno:{version}"
    kind, _, key = target.partition("/")
    there = thing(kind, key, "v1" if kind == "Service" else "apps/v1")
    result = policies.examined(
        *kyverno, thing("Namespace", "shop"), there, *objects, protect=target
    )
    return policies.rows_of(result)[f"{kind} {key}"]["protected_by"]


ON, ELSEWHERE = "--enablePolicyException=true", "--exceptionNamespace=kyverno"


@pytest.mark.parametrize(
    ("version", "flags", "expires", "expected"),
    [
        ("v1.18.1", [], "", "Kyverno"),
        ("v1.14.0", [], "", "nothing"),
        ("v1.18.1", [ON], "", "nothing"),
        ("v1.17.1", [ON, ELSEWHERE], "", "nothing"),
        ("v1.17.2", [ON, ELSEWHERE], "", "Kyverno"),
        ("latest", [ON, ELSEWHERE], "", "unknown"),
        ("v1.21.0", [ON, ELSEWHERE], "", "unknown"),
        ("v1.18.1", [ON], "2020-01-01T00:00:00Z", "nothing"),
        ("v1.19.0", [ON], "2020-01-01T00:00:00Z", "Kyverno"),
    ],
)
def test_which_exceptions_a_release_reads(version, flags, expires, expected):
    spec = {"policyRefs": [{"kind": "ValidatingPolicy", "name": "keep"}], "expiresAt": expires}
    exception = thing("PolicyException", "shop/go", "policies.kyverno.io/v1beta1", spec=spec)
    policy = policies.validating_policy("oldObject.metadata.name != 'db'")
    assert (
        protected_by("Service/shop/db", policy, exception, version=version, flags=flags) == expected
    )


@pytest.mark.parametrize(("version", "expected"), [("v1.10.7", "Kyverno"), ("v1.11.0", "nothing")])
def test_exceptions_were_on_by_default_only_for_a_while(version, expected):
    match = {"any": [{"resources": {"kinds": ["Service"]}}]}
    spec = {"exceptions": [{"policyName": "keep", "ruleNames": ["stay"]}], "match": match}
    exception = thing("PolicyException", "shop/go", "kyverno.io/v2", spec=spec)
    assert (
        protected_by("Service/shop/db", policies.cluster_policy(), exception, version=version)
        == expected
    )


def test_a_rule_for_pods_is_generated_for_their_controllers():
    target, pods = "Deployment/shop/db", {"kinds": ["Pod"], "names": None}
    policy = policies.cluster_policy(pods)
    assert protected_by(target, policy) == "Kyverno"
    assert protected_by(target, policy, version="v1.20.0") == "unknown"
    policy["metadata"]["annotations"] = {"pod-policies.kyverno.io/autogen-controllers": "Job"}
    assert protected_by(target, policy) == "nothing"
    assert protected_by(target, policies.cluster_policy({"kinds": ["Pod"]})) == "nothing"
    rules = [{**policies.rule(["pods"]), "apiVersions": ["v1"]}]
    assert protected_by(target, policies.validating_policy("false", rules=rules)) == "Kyverno"
    by_name = policies.validating_policy("oldObject.metadata.name != 'db'", rules=rules)
    assert protected_by(target, by_name) == "unknown"


def test_an_entry_that_is_not_json_is_ignored_by_kyverno():
    made = policies.kyverno()[:3]
    assert "config-ignored" not in said(*made)
    made[1]["data"]["webhooks"] = "{namespaceSelector: {}}"
    assert "Kyverno ignores `webhooks`" in said(*made)


def test_a_namespace_that_only_waits_for_the_next_retry_is_no_error():
    failure = {"type": "NamespaceDeletionDiscoveryFailure", "status": "True", "message": "a/v1"}
    namespace = thing("Namespace", "shop", status={"conditions": [failure]})
    namespace["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z"
    assert [each.severity for each in diagnosed("admission", namespace)] == ["error"]
    served = {"apiservices.apiregistration.k8s.io": "v1"}
    state = ClusterState(server="api", objects=[namespace], served=served)
    (found,) = area.examine(Snapshot(taken="", cluster=state)).findings
    assert (found.severity, "wait" in found.remedy) == ("warning", True)


def test_a_workload_with_a_service_of_its_own_is_not_the_server_of_another_api():
    spec = {"group": "a.test", "version": "v1", "service": {"namespace": "tools", "name": "gone"}}
    status = {"conditions": [{"type": "Available", "status": "False"}]}
    dead = thing("APIService", "a", "apiregistration.k8s.io/v1", spec=spec, status=status)
    other = workload("tools/graphs", HOOK)
    assert "may be for Deployment tools/graphs" in said(dead, other)
    own = thing("Service", "tools/graphs", spec={"selector": HOOK})
    assert "api-service-orphaned" in said(dead, other, own)


def test_a_webhook_that_is_called_by_url_gets_no_advice_about_a_service():
    cause, remedy = errors.explained('Post "https://192.0.2.1:9443/a": connection refused')
    assert (cause, "the server at 192.0.2.1:9443" in remedy) == (
        "nothing listens on its port",
        True,
    )


def test_a_stuck_namespace_does_not_blame_a_webhook_that_skips_it():
    namespace = thing("Namespace", "shop", status={"phase": "Terminating"})
    namespace["metadata"].update(deletionTimestamp="2020-01-01T00:00:00Z", finalizers=["a.test/b"])
    found = {f.id: f for f in diagnosed("admission", namespace, *admission_faults.objects())}
    assert found["admission.webhook-down"].severity == "error"
    assert found["admission.namespace-stuck"].may_follow == []


@pytest.mark.parametrize(
    ("remaining", "is_cause"),
    [
        ("widgets.example.test has 1 resource instances", True),
        ("conversion webhook for example.test/v1, Kind=Widget failed: no", True),
        ("conversion webhook for example.test/v1, Kind=WidgetSet failed: no", False),
        ("old-widgets.example.test has 1 resource instances", False),
    ],
)
def test_a_stuck_namespace_blames_only_the_conversion_of_a_kind_that_it_holds(remaining, is_cause):
    made = definition("example.test", "Widget", ["v1", "v2"], is_wide=False)
    called = {"clientConfig": {"service": {"namespace": "gone", "name": "hook"}}}
    made["spec"]["conversion"] = {"strategy": "Webhook", "webhook": called}
    namespace, held = terminating(60, "a.test/b")
    left = {"type": "NamespaceContentRemaining", "status": "True", "message": remaining}
    namespace["status"]["conditions"] = [left]
    found = {f.id: f for f in diagnosed("admission", namespace, held, made)}
    causes = [found["admission.conversion-down"].key] if is_cause else []
    assert found["admission.namespace-stuck"].may_follow == causes
    assert not is_cause or next(iter(found)) == "admission.conversion-down"


def terminating(minutes, finalizer):
    namespace = thing("Namespace", "shop", status={"phase": "Terminating"})
    since = datetime.now(UTC) - timedelta(minutes=minutes)
    namespace["metadata"]["deletionTimestamp"] = since.isoformat()
    held = thing("Service", "shop/db")
    held["metadata"]["finalizers"] = [finalizer]
    return namespace, held


@pytest.mark.parametrize(
    ("finalizer", "by_minutes"),
    [
        ("nobody.test/cleanup", {0: ["warning"], 3: ["error"]}),
        ("service.kubernetes.io/load-balancer-cleanup", {0: [], 3: ["warning"], 20: ["error"]}),
    ],
)
def test_how_long_a_namespace_may_take(finalizer, by_minutes):
    for minutes, expected in by_minutes.items():
        assert [
            f.severity for f in diagnosed("admission", *terminating(minutes, finalizer))
        ] == expected


def test_a_controller_with_a_short_name_is_found():
    operator = workload("tools/pg-operator", HOOK, readyReplicas=0)
    assert "pg-operator has no ready pod" in said(*terminating(3, "pg.acme.io/a"), operator)
    assert "no workload seems" in said(*terminating(3, "op.acme.io/a"), operator)


def test_a_webhook_does_not_hide_a_finalizer():
    made = admission_faults.objects()
    made[3]["webhooks"][0]["rules"] = [policies.rule(["*"], operations=["DELETE"])]
    found = diagnosed("admission", *terminating(3, "nobody.test/cleanup"), *made)
    (stuck,) = (each for each in found if each.id == "admission.namespace-stuck")
    assert stuck.may_follow == [admission_faults.ALLOW]
    assert "nobody.test/cleanup holds Service db" in stuck.evidence[-1]


def test_a_webhook_whose_pod_crashes_is_not_in_a_deadlock():
    made = webhook()
    del made[3]["webhooks"][0]["namespaceSelector"]
    assert "admission.webhook-deadlock" in said(*made)
    first = diagnosed("admission", *made, owned(pod("gate/hook-a", HOOK, crashing())))[0]
    assert (first.id, "hook-a crashes" in first.summary) == ("admission.webhook-down", True)


@pytest.mark.parametrize("resource", ["pods", "*"])
def test_a_webhook_that_blocks_leases_is_the_cause_of_their_expiry_and_fails_open(resource):
    made = webhook()
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource], "operations": ["*"]}
    made[3]["webhooks"][0].update(rules=[rule], namespaceSelector={})
    made[0]["metadata"]["labels"] = {"kubernetes.io/metadata.name": "gate"}
    old = {"renewTime": "2020-01-01T00:00:00Z"}
    lease = thing("Lease", "kube-system/apiserver-a", "coordination.k8s.io/v1", spec=old)
    state = ClusterState(server="api", objects=[*made, lease], read_at=2e9)
    plan = make_plan(Snapshot(taken="", cluster=state), ["health", "admission"])
    (writes,) = (each for each in plan.findings if each.id == "health.writes-failing")
    is_cause = resource == "*"
    assert bool(writes.may_follow) == ("fail open" in plan.steps[0].summary) == is_cause
    assert plan.findings[0].id == "admission.webhook-deadlock" or not is_cause
