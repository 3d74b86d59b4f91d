"""Helm's records, made up here in the form that test_live.py gets from Helm itself."""

import base64
import gzip
import json

import pytest

from kuberemedy.areas.hooks import area
from kuberemedy.areas.hooks.model import kinds
from kuberemedy.core import storage
from kuberemedy.core.snapshot import ClusterState, Document, Snapshot
from kuberemedy.kube import releases
from kuberemedy.kube.shared import api_reading
from tests.support.hooks.made_up import deployment, job, thing, written
from tests.support.kube.pods import NO_IMAGE, owned, pod, workload

NOW = "2030-01-01T00:00:00+00:00"


def record(version, status, resources=(), hooks=(), packed=None):
    def hook(body):
        stated = body["metadata"]["annotations"]
        return {
            "kind": body["kind"],
            "name": body["metadata"]["name"],
            "manifest": written([body]),
            "events": stated["helm.sh/hook"].split(","),
            "delete_policies": stated["helm.sh/hook-delete-policy"].split(","),
        }

    whole = {"info": {}, "config": {"p": "hunter2"}, "manifest": written(resources)}
    data = gzip.compress(json.dumps({**whole, "hooks": list(map(hook, hooks))}).encode())
    item = thing("Secret", f"sh.helm.release.v1.it.v{version}", namespace="default")
    labels = {"owner": "helm", "name": "it", "status": status, "version": str(version)}
    item["metadata"]["labels"] = labels
    item["data"] = {"release": packed or base64.b64encode(base64.b64encode(data)).decode()}
    want = {**storage.plain(kinds.BY_NAME["Secret"]), "outline": releases.outline}
    reply = api_reading.Reply(200, {"items": [item]})
    return api_reading.read_cluster(lambda *_: reply, [want], 60)["objects"][0]


def examined(*objects, documents=(), **variables):
    cluster = ClusterState(server="https://cluster.test", objects=list(objects))
    given = {f"kuberemedy_{name}": value for name, value in variables.items()}
    snapshot = Snapshot(taken=NOW, cluster=cluster, documents=list(documents), variables=given)
    return area.examine(snapshot)


def test_no_value_is_kept_of_a_record():
    container = {"args": ["--db=pg://u:hunter2@db"], "env": [{"name": "P", "value": "hunter2"}]}
    resources = [
        thing("Secret", "s", stringData={"name": "hunter2"}),
        thing("ConfigMap", "c", data={"image": "hunter2"}),
        {**thing("Database", "d", spec={"secret": "hunter2"}), "apiVersion": "example.test/v1"},
        deployment("d", command="run -p hunter2", container=container),
    ]
    kept = record(1, "deployed", resources, [job("j", "pre-install", container=container)])
    assert len(kept["helmRecord"]["objects"]) == 5
    assert "hunter2" not in json.dumps(kept)


def test_a_chart_is_modelled_as_an_upgrade_of_what_is_deployed():
    new = written([thing("ServiceAccount", "new"), job("j", "pre-upgrade", account="new")])
    old, documents = record(1, "deployed", [thing("ConfigMap", "c")]), [Document("it.yaml", new)]
    assert examined(old, documents=documents).findings == []
    (finding,) = examined(old, documents=documents, release="it").findings
    assert (finding.id, finding.severity) == ("hooks.need-missing", "error")


def test_a_damaged_record_is_not_called_healthy():
    (finding,) = examined(record(1, "deployed", packed="bm90IGl0")).findings
    assert (finding.id, finding.unchecked) == ("hooks.unread", True)


@pytest.mark.parametrize(
    ("status", "command"),
    [
        ("failed", "helm upgrade it CHART -n default"),
        ("pending-rollback", "helm rollback it 1 -n default"),
        ("uninstalling", "helm uninstall it -n default"),
    ],
)
def test_the_command_that_resumes(status, command):
    result = examined(record(1, "deployed"), record(2, status, hooks=[job("j", "pre-upgrade")]))
    assert result.findings[0].remedy.splitlines()[0].endswith(command)


def test_a_leftover_claim_is_never_deleted_and_an_orphaned_job_needs_allow():
    claim = thing("PersistentVolumeClaim", "store", "pre-install", 0, "hook-failed")
    done = {"conditions": [{"type": "Complete", "status": "True"}]}
    orphan = {**job("j", "pre-install", policy="hook-succeeded"), "status": done}
    result = examined(record(1, "failed", hooks=[claim]), claim, orphan)
    assert "holds data" in result.unmended[0].reason
    assert [risk.allow for step in result.steps for risk in step.risks] == [
        "hooks.leftover:Job/default/j"
    ]


@pytest.mark.parametrize("before", [("superseded", "failed"), ("failed", "failed")])
def test_an_interrupted_upgrade_is_never_resumed_by_uninstalling(before):
    revisions = [record(n, status) for n, status in enumerate((*before, "pending-upgrade"), 1)]
    (finding,) = examined(*revisions).findings
    assert "helm rollback it" in finding.remedy
    assert "uninstall" not in finding.remedy


def test_what_a_running_hook_or_a_deployed_release_may_use_is_not_removed():
    account = thing("ServiceAccount", "a", "pre-install", 0, "hook-succeeded", "default")
    running = {**job("old", "pre-install", namespace="default"), "status": {"active": 1}}
    stuck = record(1, "failed", hooks=[account])
    assert (len(examined(stuck, account).steps), examined(stuck, account, running).steps) == (1, [])
    secret = thing("Secret", "s", "pre-install", 0, "hook-failed", "default")
    assert (len(examined(secret).steps), examined(secret, record(2, "deployed")).steps) == (1, [])


def test_a_pending_release_names_the_pod_that_helm_waits_for():
    web = workload("default/web", {"app": "web"})
    owner = {"meta.helm.sh/release-name": "it", "meta.helm.sh/release-namespace": "default"}
    web["metadata"]["annotations"] = owner
    failing = owned(pod("default/web-1", {"app": "web"}, NO_IMAGE))
    (finding,) = examined(record(1, "pending-install"), web, failing).findings
    assert "The cause: the pod web-1 cannot pull the image" in finding.summary
    assert "Before that: Correct the image" in finding.remedy


@pytest.mark.parametrize(("began", "severity"), [("23:30", "warning"), ("22:30", "error")])
def test_a_hook_that_runs_for_over_an_hour_is_an_outage(began, severity):
    hook = job("j", "pre-install", namespace="default")
    pending = record(1, "pending-install", hooks=[hook])
    pending["helmRecord"]["began"] = f"2029-12-31T{began}:00Z"
    found = examined(pending, {**hook, "status": {"active": 1}}).findings[0]
    assert (found.id, found.severity) == ("hooks.release-stuck", severity)
    assert found.unchecked == (severity == "warning" and "is pending" in found.summary)


def test_a_suspended_hook_is_named():
    hook = job("j", "pre-install", namespace="default")
    pending = record(1, "pending-install", hooks=[hook])
    pending["helmRecord"]["hooks"][0]["last_run"], hook["spec"]["suspend"] = "Running", True
    assert "Job default/j has `suspend: true`" in examined(pending, hook).findings[0].summary
