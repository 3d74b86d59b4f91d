"""Webhooks, APIs, releases and controllers that fail on a kubeadm cluster. kubectl and Helm judge.

Traefik is real. Busybox STANDS IN for the programs of the webhook, the hook and the API's server.
"""

import json
import subprocess
from pathlib import Path

import pytest

from lab import Lab, admission_faults, helm, images, ingress, programs
from lab.api_server import ADMIN, inside
from lab.kubeadm import Kubeadm
from tests.support import wait_for
from tests.support.admission.authorities import bundle, issue
from tests.support.admission.policies import thing
from tests.support.hooks.made_up import chart, job, written

pytestmark = pytest.mark.kubeadm
full = pytest.mark.full

NODES = {"control-a": ("kube_control_plane", "etcd"), "worker-b": ("kube_node",)}
PATIENCE = 120
GATE = "validatingwebhookconfiguration", "gate"
FROZEN = "httpd -f -p 9443 & sleep 1; kill -STOP $!; touch /frozen; sleep 1000d"
PASSWORD = "hunter2-hunter2"


class Site:
    def __init__(self, cluster, cli):
        self.cluster, self.kubectl, self.cli = cluster, cluster.kubectl, cli
        self.access = "--kubeconfig", str(cluster.lab.folder / "admin.conf")

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "--ignore-not-found", "-ojson") or "null")

    def wait(self, state, *what):
        self.kubectl("wait", f"--for={state}", f"--timeout={PATIENCE}s", *what)

    def wait_for_pods(self, namespace, words):
        wait_for(lambda: words in self.kubectl("get", "pods", "-n", namespace, "-oyaml"), PATIENCE)

    def admits(self):
        words = "run", "new", "--image=new", "--dry-run=server"
        return "created" in self.kubectl(*words, check=False)

    def start_helm(self, version, *words):
        command = [helm.program(version), *words, *self.access, f"--timeout={PATIENCE}s"]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, env={"HOME": str(Path.cwd())}, **output)

    def helm(self, version, *words):
        return self.start_helm(version, *words).communicate()[0]

    def errors(self, area, access=None):
        answer = self.cli("diagnose", *(access or self.access), f"--only={area}", "--json")
        found = [each for each in answer.json["findings"] if each["severity"] == "error"]
        assert answer.code == int(bool(found)), answer.out
        return {f"{each['id']}:{each['subject']}": each for each in found}

    def fix(self, area, *allowed):
        allow = (f"--allow={each}" for each in allowed)
        return self.cli("fix", *self.access, f"--only={area}", "--yes", *allow)

    def roll_back(self):
        answer = self.cli("rollback", *self.access, "--yes")
        assert answer.code == 0, answer


@pytest.fixture(scope="module")
def cluster():
    with Lab(NODES) as lab:
        made = Kubeadm(lab, kube_proxy=True)
        (lab.folder / "admin.conf").write_text(lab["control-a"].run(f"cat {ADMIN}"))
        with inside(lab.controller):
            yield made


@pytest.fixture
def site(cluster, cli):
    yield Site(cluster, cli)
    cluster.kubectl("delete", "--ignore-not-found", *GATE)


def shell(script, **more):
    return {"image": images.pause().name, "command": ["sh", "-c", script], **more}


def gate(name, container, **of_pod):
    """A webhook for new pods, with one replica."""
    made = admission_faults.objects(name)
    made[2]["spec"]["replicas"] = 1
    pod = made[2]["spec"]["template"]["spec"]
    pod.update(terminationGracePeriodSeconds=0, **of_pod)
    pod["containers"][0].update(container)
    made[3]["metadata"]["name"] = "gate"
    made[3]["webhooks"][0]["clientConfig"]["caBundle"] = bundle(issue())
    return made


def test_a_webhook_that_is_ready_and_mute(site):
    is_frozen = {"exec": {"command": ["ls", "/frozen"]}, "periodSeconds": 1}
    site.cluster.apply(*gate("mute", shell(FROZEN, readinessProbe=is_frozen)))
    site.wait("condition=Available", "-nmute", "deployment/hook")
    rules = "iptables -t nat -S"
    wait_for(lambda: "mute/hook ->" in site.cluster.lab["control-a"].run(rules), PATIENCE)
    before = site.get(*GATE)["webhooks"]
    assert not site.admits()

    fixed = site.fix("admission", admission_faults.ALLOW)
    assert "check.mute.example.test is down" in fixed.out
    assert "no answer comes from it" in fixed.out
    assert (fixed.code, site.admits()) == (0, True), fixed
    site.roll_back()
    assert site.get(*GATE)["webhooks"] == before
    wait_for(lambda: not site.admits())


@pytest.mark.parametrize(
    ("version", "goes_on"), [("3.19", False), pytest.param("4.2", True, marks=full)]
)
def test_a_release_that_is_pending_on_a_hook_whose_image_is_missing(site, version, goes_on):
    def run(*words):
        return site.helm(version, *words, "-n", name)

    def status():
        words = [helm.program(version), "history", "it", "-ojson", "-n", name, *site.access]
        listed = subprocess.run(words, capture_output=True, check=True).stdout
        return json.loads(listed)[-1]["status"]

    name = f"shop-{version[0]}"
    hook = job("migrate", "pre-upgrade", image="{{ .Values.image }}", command="echo")
    chart(Path("it"), f"image: {images.pause().name}", all=written([hook]))
    assert "STATUS: deployed" in run("install", "it", "it", "--create-namespace")
    client = site.start_helm(
        version, "upgrade", "it", "it", "-n", name, "--set=image=images.test/no:1"
    )
    try:
        site.wait_for_pods(name, "ErrImagePull")
    finally:
        client.kill()
        client.communicate()
    assert "another operation" in run("upgrade", "it", "it")

    allow = f"hooks.release-stuck:{name}/it"
    fixed = site.fix("hooks", allow)
    assert f"The release {name}/it is pending-upgrade" in fixed.out
    assert "cannot pull the image images.test/no:1" in fixed.out
    assert status() == "failed", fixed
    site.roll_back()
    assert status() == "pending-upgrade"
    if goes_on:
        site.fix("hooks", allow)
        assert "STATUS: deployed" in run("upgrade", "it", "it", "--reset-values")
        assert site.errors("hooks") == {}
    run("uninstall", "it", "--no-hooks")
    site.kubectl("delete", "jobs", "--all", "-n", name)


@pytest.fixture
def traefik(site):
    def start(name, *arguments, **context):
        made, service = ingress.traefik(*arguments)
        pod = made["spec"]["template"]["spec"]
        pod["terminationGracePeriodSeconds"] = 0
        pod["containers"][0].update(command=["/traefik"], securityContext=context)
        made["metadata"]["namespace"] = service["metadata"]["namespace"] = name
        site.cluster.apply(thing("Namespace", name), made, service)
        site.wait_for_pods(name, "exitCode: 1")
        site.wait("condition=Available=False", "-n", name, "deployment/door")

    image = images.Image("traefik:v3.7.1", {"/traefik": programs.path("traefik")})
    site.cluster.load(image, "worker-b")
    yield start
    site.kubectl("delete", "deployments", "-A", "--field-selector=metadata.name=door")


def test_a_controller_that_crashes(site, traefik):
    traefik("edge", "--entryPoints.ssh.adress=:2222")
    (found,) = site.errors("ingress").values()
    assert found["id"] == "ingress.controller-down"
    assert "exits with code 1" in found["summary"]
    assert "field not found, node: adress" in found["summary"]


@full
def test_a_controller_that_may_not_bind_its_port(site, traefik):
    traefik("low", "--entryPoints.ssh.address=:22", runAsUser=65532)
    found = site.errors("ingress", ("-i", site.cluster.lab.inventory))
    assert "bind: permission denied" in json.dumps(found)
    assert any(key.startswith("ingress.port-privileged") for key in found)


CRASH = f"echo login password={PASSWORD}; echo open /etc/rules.yaml: no such file; echo bye; exit 3"
GREEDY = "a=$(busybox yes | busybox head -c 200000000); sleep 1000d"
VOLUME = [{"name": "a", "configMap": {"name": "rules"}}]
CAUSES = {
    "crash": (shell(CRASH), {}, "exitCode: 3", "code 3 (open /etc/rules.yaml: no such file)"),
    "memory": (
        shell(GREEDY, resources={"limits": {"memory": "24Mi"}}),
        {},
        "OOMKilled",
        "runs out of memory",
    ),
    "secret": (
        shell("sleep 1000d", envFrom=[{"secretRef": {"name": "keys"}}]),
        {},
        "CreateContainerConfigError",
        'secret "keys" not found',
    ),
    "volume": (
        shell("sleep 1000d", volumeMounts=[{"name": "a", "mountPath": "/a"}]),
        {"volumes": VOLUME},
        "ContainerCreating",
        "ConfigMap volume/rules, which does not exist",
    ),
    "program": (shell("", command=["/none"]), {}, "StartError", '"/none"'),
    "node": (shell(""), {"nodeSelector": {"a": "b"}}, "Unschedulable", "no node that fits"),
    "account": (shell(""), {"serviceAccountName": "gone"}, "", 'serviceaccount "gone" not found'),
}


@full
@pytest.mark.parametrize("name", CAUSES)
def test_why_a_webhooks_pod_does_not_run(site, name):
    container, of_pod, state, words = CAUSES[name]
    never = {"readinessProbe": {"tcpSocket": {"port": 9443}}}
    site.cluster.apply(*gate(name, {**container, **never}, **of_pod))
    site.wait_for_pods(name, state)
    if not state:
        site.wait("condition=ReplicaFailure", "-n", name, "deployment/hook")
    found = site.errors("admission")
    site.kubectl("delete", "deployment", "-n", name, "hook")
    assert words in found[admission_faults.ALLOW]["summary"]
    assert PASSWORD not in json.dumps(found)


def test_a_dead_api_service(site):
    """It comes last, because a dead API slows the controllers down."""
    name = "v1.gone.example.test"
    spec = {"group": name[3:], "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1}
    spec.update(service={"namespace": "nowhere", "name": "gone"}, insecureSkipTLSVerify=True)
    dead = thing("APIService", name, "apiregistration.k8s.io/v1", spec=spec)
    site.cluster.apply(thing("Namespace", "old"), dead)
    site.wait("condition=Available=False", f"apiservice/{name}")
    before = site.get("apiservice", name)["spec"]
    site.kubectl("delete", "namespace", "old", "--wait=false")
    site.wait("condition=NamespaceDeletionDiscoveryFailure", "namespace/old")

    allow = f"admission.api-service-orphaned:APIService/{name}"
    assert set(site.errors("admission")) == {allow, "admission.namespace-stuck:Namespace/old"}
    fixed = site.fix("admission", allow)
    assert (fixed.code, "the namespace old can then finish" in fixed.out) == (0, True), fixed
    site.wait("delete", "namespace/old")
    assert site.get("apiservice", name) is None
    site.roll_back()
    assert site.get("apiservice", name)["spec"] == before
    site.kubectl("delete", "apiservice", name)
