from datetime import UTC, datetime, timedelta

import pytest
from ansible_collections.kuberemedy.k8s.plugins.module_utils.kube import api_fields

from kuberemedy.core import storage
from kuberemedy.core.snapshot import DryRun
from kuberemedy.kube import kinds, pod_causes
from kuberemedy.kube.objects import Object, Objects
from kuberemedy.kube.shared import api_dry_runs, api_lookups, api_reading
from lab import ingress
from tests.support.kube.pods import NO_IMAGE, crashing, diagnosed, event, node, owned, pod, workload

APP = {"app": "web"}
CREATING = {"state": {"waiting": {"reason": "ContainerCreating"}}}
NO_CONFIG = {"reason": "CreateContainerConfigError", "message": 'secret "db" not found'}
UNSCHEDULED = [{"type": "PodScheduled", "status": "False", "message": "0/1: untolerated taint"}]
CALL = 'Error creating: failed calling webhook "a.test": Post "https://hook.shop.svc:443/": EOF'
SERVICE = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "hook", "namespace": "shop"}}


def web(*arguments, **options):
    return owned(pod("shop/web-1", APP, *arguments, **options))


def refusal(message):
    return event("ReplicaSet/shop/web-6c9f", "FailedCreate", message)


def cause_of(*bodies, answers=None):
    owner = Object(workload("shop/web", APP))
    objects = Objects(answers=answers or {}).add([owner, *map(Object, bodies)])
    return pod_causes.of([owner], objects)


@pytest.mark.parametrize(
    ("bodies", "topic", "words"),
    [
        (
            [web(NO_IMAGE)],
            "image",
            "pull the image images.test/gone:1 (ImagePullBackOff: not found)",
        ),
        (
            [web(crashing(2, message="a\nerror: no flag\nusage"))],
            "crash",
            "code 2 (error: no flag)",
        ),
        (
            [web(crashing(0)), event("Pod/shop/web-1", "Unhealthy", "Liveness probe failed: 500")],
            "probe",
            "its container main fails a probe (Liveness probe failed: 500)",
        ),
        (
            [web({"state": {"waiting": {"reason": "ErrImagePull", "message": "dial tcp: EOF"}}})],
            "registry",
            "cannot pull the image images.test/gone:1 (ErrImagePull: dial tcp: EOF)",
        ),
        ([web(crashing(137, reason="OOMKilled"))], "memory", "runs out of memory"),
        ([web({"state": {"waiting": NO_CONFIG}})], "missing", 'secret "db" not found'),
        (
            [web(CREATING, "Pending"), event("Pod/shop/web-1", "FailedMount", "a: not found")],
            "missing",
            "cannot mount a volume",
        ),
        (
            [web(CREATING, "Pending"), event("Pod/shop/web-1", "FailedCreatePodSandBox", "no IP")],
            "network",
            "no IP",
        ),
        (
            [web(None, "Pending", "", conditions=UNSCHEDULED), node("False", "no CNI")],
            "unscheduled",
            "and the node n1 is NotReady (no CNI)",
        ),
        ([web(crashing()), node("Unknown")], "node", "n1, which no longer reports"),
        (
            [refusal('Error creating: pods "a" is forbidden: exceeded quota: q')],
            "quota",
            "quota: q",
        ),
        (
            [refusal(CALL), {**SERVICE, "spec": {"selector": APP}}],
            "admission",
            "each waits for the other",
        ),
        (
            [
                refusal(CALL),
                {**SERVICE, "spec": {"selector": {"app": "hook"}}},
                pod("shop/hook-1", {"app": "hook"}, NO_IMAGE),
            ],
            "admission",
            "That webhook is down because the pod hook-1 cannot pull",
        ),
    ],
)
def test_the_cause_is_named(bodies, topic, words):
    cause = cause_of(*bodies)
    assert cause.topic == topic
    assert words in cause.text


def test_a_pod_that_is_starting_or_has_recovered_has_no_cause():
    assert cause_of(web(CREATING, "Pending")) is None
    ready = [{"type": "Ready", "status": "True"}]
    assert cause_of(web({**crashing(), "ready": True}, conditions=ready), refusal("old")) is None


def test_only_the_redacted_end_of_a_log_is_kept():
    log = "panic: no database\n" + "frame\n" * 20 + "password=hunter2-hunter2\n"

    def send(_method, path, *_):
        return api_reading.reply_of(200, log.encode() if "/log" in path else b"{}", {}, path)

    crashed = Object(web(crashing()))
    (probe,) = pod_causes.log_probes([crashed], Objects())
    answer = api_dry_runs.send_all(send, {probe.key: storage.plain(probe)})[probe.key]
    cause = cause_of(crashed.body, answers={probe.key: DryRun(**answer)})
    assert "(panic: no database)" in cause.text
    assert (len(cause.log), "hunter2" in str(answer)) == (5, False)
    unread = cause_of(crashed.body, answers={probe.key: DryRun(status=0, message="timed out")})
    assert unread.evidence == ["Its log could not be read: timed out"]


def test_a_snapshot_keeps_no_output_that_explains_nothing():
    def kept(body, kind):
        return str(api_fields.Filter().keep(body, storage.plain(kind)))

    assert "plum" not in kept(event("Pod/a/b", "Unhealthy", "Liveness failed: plum"), kinds.EVENT)
    assert "plum" not in kept(event("Pod/a/b", "Other", "plum"), kinds.EVENT)
    assert "plum" not in kept(web({**crashing(message="plum"), "ready": True}), kinds.POD)
    assert "plum" in kept(web(crashing(message="plum")), kinds.POD)


def test_a_rollout_a_reboot_and_an_old_failure_are_no_crash():
    killed = {"state": {"terminated": {"exitCode": 143}}}
    leaving = web(killed)
    leaving["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    assert cause_of(leaving) is None
    assert cause_of(web(killed, "Failed"), pod("shop/web-2", APP, CREATING, "Pending")) is None
    again = {**crashing(255), "state": {"running": {}}, "restartCount": 1}
    assert cause_of(web(again)).topic == "unready"
    assert cause_of(web({**again, "restartCount": 5})).topic == "crash"


@pytest.mark.parametrize(
    ("lasted", "runs_for", "is_looping"), [(20, 10, True), (20, 90, False), (86400, 10, False)]
)
def test_a_controller_that_is_ready_between_two_crashes(lasted, runs_for, is_looping):
    def ago(seconds):
        return (datetime.now(UTC) - timedelta(seconds=seconds)).isoformat()

    status = crashing(message="no database", startedAt=ago(200 + lasted), finishedAt=ago(200))
    status.update(state={"running": {"startedAt": ago(runs_for)}}, ready=True, restartCount=4)
    ready = [{"type": "Ready", "status": "True"}]
    door, service = ingress.traefik()
    door["status"] = {"observedGeneration": 1, "readyReplicas": 1}
    own = owned(pod("edge/door-1", {"app": "door"}, status, conditions=ready))
    said = [each.summary for each in diagnosed("ingress", door, service, own)]
    expected = (
        "Deployment edge/door has no pod that stays ready: the pod door-1 crashes: its container"
        " main exits with code 1 (no database)."
    )
    assert said == ([expected] if is_looping else [])


@pytest.mark.parametrize(
    ("reason", "after"),
    [
        ("panic: nil map", ["goroutine 1 [running]:", "panic({0x1, 0x2})", "\t/go/panic.go:770"]),
        ("F0101 09:00:00.000 1 main.go:64] port 80 is in use", ["goroutine 1 [running]:"]),
        ("nginx: [emerg] bind() to 0.0.0.0:80", ["bye"]),
        ("java.net.BindException: in use", ["\tat a.b.Error(c.java:1)"]),
        ("open /etc/a.yaml: no such file", ["bye"]),
    ],
)
def test_the_reason_is_found_above_what_follows_it(reason, after):
    log = "\n".join(["error: an old one", reason, *after * 6])
    assert api_lookups.last_error(api_lookups.last_lines(log)) == reason


def waiting(conditions, **spec):
    made = web(None, "Pending", "", conditions=conditions)
    made["spec"].update(spec)
    return made


CLAIM = [{"persistentVolumeClaim": {"claimName": "data"}}]
UNBOUND = [{**UNSCHEDULED[0], "message": "pod has unbound immediate PersistentVolumeClaims"}]
GATE = [{"type": "Ready", "status": "False", "reason": "ReadinessGatesNotReady", "message": "lb"}]
INIT = [{"name": "wait", "state": {"running": {}}}]


@pytest.mark.parametrize(
    ("bodies", "words", "advice"),
    [
        (
            [
                waiting(UNBOUND, volumes=CLAIM),
                event("PersistentVolumeClaim/shop/data", "ProvisioningFailed", '"fast" not found'),
            ],
            'waits for PersistentVolumeClaim shop/data ("fast" not found)',
            "StorageClass",
        ),
        ([waiting([], schedulerName="other")], "waits for the scheduler other", "schedulerName"),
        ([waiting([{**UNSCHEDULED[0], "reason": "SchedulingGated"}])], "gate", "remove the gate"),
        ([web({"ready": True}, conditions=GATE)], "a readiness gate (lb)", "sets that condition"),
        ([web(CREATING, "Pending", initContainerStatuses=INIT)], "init container wait", "-c wait"),
        ([web(crashing(0))], "keeps ending", "foreground"),
        ([web({"state": {"waiting": {"reason": "ErrImageNeverPull"}}})], "image", "Never"),
        ([refusal('pod rejected: RuntimeClass "a" not found')], "RuntimeClass", "Create what"),
        ([web(phase="Failed", reason="NodePorts")], "was ended: NodePorts", "hostPort"),
        ([web(phase="Failed", reason="Evicted")], "was ended: Evicted", "Free disk space"),
    ],
)
def test_the_advice_fits_the_cause(bodies, words, advice):
    cause = cause_of(*bodies)
    assert (words in cause.text, advice in cause.remedy) == (True, True), cause
