"""Hooks that do not end, names in certificates, and charts with many hooks."""

from pathlib import Path

import pytest
from ansible_collections.kuberemedy.k8s.plugins.module_utils.kube import api_fields

from kuberemedy import Cluster
from kuberemedy.areas.hooks import filters
from kuberemedy.areas.hooks.model import scenarios
from kuberemedy.core import storage
from kuberemedy.core.snapshot import ClusterState, Snapshot
from kuberemedy.kube import kinds, releases
from kuberemedy.planning.analysis import make_plan
from lab.made_up import objects as made_up
from tests.support.hooks.made_up import job, thing, written
from tests.support.kube.pods import NO_IMAGE, diagnosed, event, owned, pod


def running(*more, as_cluster=True):
    hook = job("clean", "post-upgrade", namespace="shop")
    hook["metadata"]["uid"], hook["status"] = "", {"active": 1}
    found = diagnosed("hooks", hook, *more, as_cluster=as_cluster)
    return [(each.severity, each.summary) for each in found if each.id == "hooks.cannot-finish"]


def its_pod(container):
    return owned(pod("shop/clean-a", {}, container), "Job", "clean")


@pytest.mark.parametrize("as_cluster", [True, False])
def test_a_missing_image_is_named(as_cluster):
    ((severity, summary),) = running(its_pod(NO_IMAGE), as_cluster=as_cluster)
    assert (severity, "cannot pull the image images.test/gone:1" in summary) == ("error", True)


def test_a_quota_and_a_sidecar_are_named_and_a_hook_at_work_is_not():
    assert (
        "exceeded quota" in running(event("Job/shop/clean", "FailedCreate", "exceeded quota"))[0][1]
    )
    at_work = its_pod({"state": {"running": {}}})
    assert running(at_work) == []
    done = its_pod({"state": {"terminated": {"exitCode": 0}}})
    done["status"]["containerStatuses"].append({"name": "istio-proxy", "state": {"running": {}}})
    assert "istio-proxy still runs" in running(done)[0][1]


@pytest.mark.parametrize(
    ("command", "is_needed"),
    [
        ("create --host=web,web.default.svc --secret-name=tls", False),
        ("create --host web.default.svc,web.default.svc.cluster.local", False),
        ("certgen --host=web.default.svc", False),
        ("openssl req -subj /CN=web.default.svc -addext subjectAltName=DNS:web.default.svc", False),
        ("psql --host=web.default.svc", True),
        ("client --servers=web:9092,web:9093", True),
        ("openssl s_client -connect web:443", True),
    ],
)
def test_a_name_in_a_certificate_is_no_need(command, is_needed):
    text = written([thing("Service", "web"), job("j", "pre-install", command=command)])
    for given in (text, written(releases.outline(text))):
        assert ("hooks.need-missing" in [f["id"] for f in filters.findings(given)]) == is_needed


def long_chart(count):
    events = "pre-install,pre-upgrade"
    objects = [job("last", "pre-delete", account="s3")]
    for n in range(count):
        policy = ("hook-succeeded", "hook-failed", None)[n % 3]
        objects.append(thing("ServiceAccount", f"s{n}", events, n - 1, policy if n % 2 else None))
        objects.append(job(f"j{n}", events, n, policy, account=f"s{n}"))
    return written(objects)


def test_a_long_chart_gets_the_findings_that_every_scenario_would_give(monkeypatch):
    def found():
        return {(f["id"], f["subject"], f["severity"]) for f in filters.findings(long_chart(7))}

    in_full = found()
    monkeypatch.setattr(scenarios, "_MOST_IN_FULL", 2)
    assert found() == in_full
    assert {name for name, _, _ in in_full} >= {"hooks.retry-blocked", "hooks.need-missing"}


def test_many_hooks_are_fixed_in_one_step_and_a_harmful_edit_is_left_out():
    jobs = [job(f"j{n}", "pre-install", n, "hook-succeeded") for n in range(14)]
    data = thing("PersistentVolumeClaim", "data", "pre-install", 0, "hook-failed")
    Path("all.yaml").write_text(written([*jobs, data]))
    plan = Cluster(files="all.yaml", only="hooks").plan()
    (step,) = plan.steps
    assert sorted(step.mends) == sorted(f"hooks.retry-blocked:Job/j{n}" for n in range(14))
    assert [each.finding for each in plan.unmended] == [
        "hooks.retry-blocked:PersistentVolumeClaim/data"
    ]


def test_a_release_that_argo_cd_drives_gets_its_command_and_no_step():
    made = [o for o in made_up.release(0) if o["kind"] in ("Secret", "Deployment")]
    made[1]["metadata"]["labels"]["status"] = "pending-upgrade"

    def examined():
        state = api_fields.Filter().keep(made[1], {**storage.plain(kinds.SECRET), "outline": None})
        cluster = ClusterState(server="api", objects=[made[0], state])
        plan = make_plan(Snapshot(taken="", cluster=cluster), ["hooks"])
        (stuck,) = (each for each in plan.findings if each.id == "hooks.release-stuck")
        return [step.kind for step in plan.steps], stuck.remedy

    assert examined()[0] == ["pending-release"]
    made[0]["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"] = (
        "shop:apps/Deployment:a/b"
    )
    steps, remedy = examined()
    assert (steps, remedy.splitlines()[0].endswith("argocd app sync shop")) == ([], True)
