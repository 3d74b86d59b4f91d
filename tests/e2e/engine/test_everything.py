"""Five incidents at once, on a kubeadm cluster: one diagnosis, and one fix.

Kubernetes, etcd, the firewalls, Helm, nginx and sshd are real. lab/ingress_pods.py names the
stand-ins for ingress-nginx. For Kyverno, a recording webhook, an idle pod and definitions with no
schema stand in.
"""

import json
import re
import shlex
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from kuberemedy.engine.folder import RunFolder
from lab import (
    Lab,
    admission_faults,
    etcd_faults,
    faults,
    helm,
    images,
    ingress,
    ingress_pods,
    programs,
)
from lab.api_server import ADMIN, definition, inside
from lab.kubeadm import Kubeadm
from tests.support import wait_for
from tests.support.admission import policies
from tests.support.admission.recording import Recorder
from tests.support.etcd.real import members, reads_the_key
from tests.support.hooks.made_up import chart, labelling, thing, written

pytestmark = pytest.mark.kubeadm

# The inventory does not know that worker-b is about to be given an etcd manifest.
NODES = {
    "control-a": ("kube_control_plane", "etcd"),
    "worker-b": ("kube_node",),
    "worker-c": ("kube_node", "etcd"),
}
PATIENCE = 180
ACCESS = ("--kubeconfig", "admin.conf")
SSH = ("--expose", "tcp/22=lab/shell:2222")
KUBELET, PEERS = "firewall.flow-blocked:tcp/10250", "firewall.flow-blocked:tcp/2380"
STARVED = "etcd.member-unreachable:worker-c"
LEFTOVER = "hooks.leftover:Job/kube-system/mark"
# So that the test decides when the hook's Job may end.
GATE = "until kubectl get ns go-on; do sleep 0.5; done; "


def answers(address, port):
    """To the test, which is on the lab's network and is no node. A closed port must drop."""
    try:
        socket.create_connection((address, port), 1).close()
    except TimeoutError:
        return False
    return True


class Site:
    """The cluster as its users see it. Nothing here asks kuberemedy."""

    def __init__(self, cluster):
        self.cluster, self.lab, self.kubectl = cluster, cluster.lab, cluster.kubectl

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "-ojson"))

    def wait(self, condition, *what):
        self.kubectl("wait", f"--for=condition={condition}", f"--timeout={PATIENCE}s", *what)

    def exec(self, seconds=PATIENCE):
        """What `hostname` says in the pod `web`, or else 124 for a command that hangs."""
        command = f"timeout {seconds} kubectl --kubeconfig={ADMIN} exec web -- hostname"
        return self.lab["control-a"].run(f"HOME=/run/home/root {command} || echo $?").strip()

    def answer(self, *words):
        """What kubectl says, also when it fails."""
        command = f"HOME=/run/home/root kubectl --kubeconfig={ADMIN} {shlex.join(words)} 2>&1"
        return self.lab["control-a"].run(command, check=False)

    def make_pod(self, *more):
        return self.answer("run", "new", f"--image={images.pause().name}", *more)

    def wait_until_pods_are_blocked(self):
        blocked = 'failed calling webhook "check.gate.example.test"'
        wait_for(lambda: blocked in self.make_pod("-nlab", "--dry-run=server"), PATIENCE)

    def delete_dns(self, *more):
        return self.answer("delete", "-nkube-system", "service/kube-dns", *more)

    def start_helm(self, *words):
        command = [helm.program("3.19"), *words, *ACCESS, f"--timeout={PATIENCE}s"]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, env={"HOME": str(Path.cwd())}, **output)

    def helm(self, *words):
        process = self.start_helm(*words)
        return process.communicate()[0], process.returncode

    def hook_phases(self):
        pods = self.get("pods", "-nkube-system", "-ljob-name=mark")["items"]
        return [pod["status"]["phase"] for pod in pods]

    def rules_of_kubernetes(self):
        return [[r for r in node.rules() if "KUBE-" in r] for node in self.lab.nodes.values()]

    def reaches_the_page(self, name):
        address = self.get("service", "web")["spec"]["clusterIP"]
        return self.lab[name].connect(address, 80) == "open"


@pytest.fixture
def site():
    with Lab(NODES) as lab:
        cluster = Kubeadm(lab, kube_proxy=True)
        Path("admin.conf").write_text(lab["control-a"].run(f"cat {ADMIN}"))
        ingress_pods.route_balancer(lab, "worker-b")
        with inside(lab.controller):
            yield Site(cluster)


@pytest.fixture
def kyverno(site):
    with Recorder(site.lab) as recorder:
        threading.Thread(target=recorder.serve_forever, daemon=True).start()
        try:
            yield recorder
        finally:
            recorder.shutdown()


@pytest.fixture
def run(cli):
    def run(*arguments):
        start, answer = time.monotonic(), cli(*arguments)
        heading = f"--- {time.monotonic() - start:.0f} s: {arguments}"
        # Past capsys, for a failure's report.
        print(heading, answer.err, answer.out, sep="\n", file=sys.__stderr__)
        return answer

    return run


def test_one_diagnosis_finds_five_incidents_and_one_fix_repairs_them(site, kyverno, run):
    nodes = ("-i", site.lab.inventory)
    helm_program = ("-e", f"kuberemedy_helm={helm.program('3.19')}")
    everything = ("it", "--release=it", *nodes, *ACCESS, *SSH, *helm_program)

    install = start_workloads(site)
    healthy = run("diagnose", *nodes, *ACCESS, "--only=firewall,admission", "--json")
    assert (healthy.code, healthy.json["findings"]) == (0, [])
    interrupt_the_install(site, install, run)
    cut_off_the_kubelets(site, run)
    break_the_rest(site, kyverno)
    cluster_id = members(site.cluster, "control-a")[0]
    webhook = site.get("validatingwebhookconfiguration", "gate")

    found = run("diagnose", *everything, "--json")
    assert found.code == 1
    check_the_diagnosis(found.json)

    asked = set(
        re.findall(r"needs? --allow (\S+)", run("fix", *everything, "--check", "--yes").out)
    )
    assert asked == {PEERS, admission_faults.ALLOW, LEFTOVER}
    fixed = run("fix", *everything, "--yes", *(f"--allow={each}" for each in asked))
    assert (fixed.code, "No error left" in fixed.out) == (0, True)
    check_the_order(list(RunFolder.every())[-1].journal.events())
    assert "gets through" in fixed.out
    assert "helm install it CHART -n default --replace" in fixed.out

    assert site.exec() == "web"
    wait_for(lambda: site.reaches_the_page("control-a"), PATIENCE)
    assert not answers(site.lab["worker-b"].address, faults.KUBELET)
    assert site.lab["control-a"].connect(site.lab["worker-c"].address, 2380, 10) == "open"
    for name in NODES:
        assert members(site.cluster, name) == (cluster_id, dict.fromkeys(NODES, False))
        assert reads_the_key(site.cluster, name)
    wait_for(lambda: ingress.log_in(site.lab) == "worker-c", PATIENCE)
    assert "kuberemedy-protect-core" in site.delete_dns()
    assert site.get("service", "kube-dns", "-nkube-system")
    assert "created" in site.make_pod()
    check_that_helm_goes_on(site)
    wait_for(lambda: site.get("pod", "new")["status"]["phase"] == "Running", PATIENCE)

    last = run("diagnose", *nodes, *ACCESS, *SSH, "--json")
    left = [f["id"] for f in last.json["findings"] if f["severity"] == "error" or f["unchecked"]]
    assert (last.code, left) == (0, [])

    # A new voter stays, and with it the ports that it needs. The webhook fails closed again.
    assert run("rollback", *nodes, *ACCESS, "--yes").code == 1
    after = site.get("validatingwebhookconfiguration", "gate")
    assert after["webhooks"] == webhook["webhooks"]
    assert after["metadata"]["annotations"] == webhook["metadata"]["annotations"]
    site.wait_until_pods_are_blocked()
    assert site.lab["control-a"].connect(site.lab["worker-c"].address, 2380, 10) == "open"


def start_workloads(site):
    """Gives a `helm install` whose first hook is running."""
    cluster = site.cluster
    cluster.etcdctl("control-a", "put", etcd_faults.KEY, etcd_faults.VALUE)
    script = "echo hello > /index.html; exec httpd -f -p 8080 -h /"
    on_b = '--overrides={"spec": {"nodeName": "worker-b"}}'
    site.kubectl("run", "web", f"--image={images.pause().name}", on_b, "--", "sh", "-c", script)
    site.kubectl("expose", "pod", "web", "--port=80", "--target-port=8080")
    tools = images.Image("tools:1", {"/usr/local/bin/kubectl": programs.path("kubectl")})
    cluster.load(tools, "worker-b", "worker-c")
    chart(Path("it"), all=written([*labelling(before=GATE), thing("ConfigMap", "body")]))
    install = site.start_helm("install", "it", "it")
    ingress_pods.install(cluster, front="worker-b", back="worker-c")
    for name in NODES:
        wait_for(lambda name=name: site.reaches_the_page(name), PATIENCE)
    assert site.exec() == "web"
    wait_for(lambda: site.hook_phases() == ["Running"], PATIENCE)
    site.wait("Available", "-nedge", "deployment/door")
    site.wait("Available", "-nlab", "deployment/shell")
    return install


def interrupt_the_install(site, install, run):
    install.kill()
    install.communicate()
    held = run("fix", *ACCESS, "--only=hooks", "--yes", f"--allow={LEFTOVER}")
    assert "has not finished, so `fix` will not delete it" in held.out
    assert site.hook_phases() == ["Running"]
    site.kubectl("create", "namespace", "go-on")


def cut_off_the_kubelets(site, run):
    """The fault is fixed on its own first, and then put back by a rollback."""
    faults.accept_below_drop_in_a_cluster(site.cluster)
    nodes, theirs = ("-i", site.lab.inventory, "--yes"), site.rules_of_kubernetes()
    assert site.exec(3) == "124"
    assert run("fix", *nodes, "--only=firewall").code == 0
    assert site.exec() == "web"
    assert site.rules_of_kubernetes() == theirs
    assert run("rollback", *nodes).code == 0
    assert site.exec(3) == "124"


def break_the_rest(site, kyverno):
    cluster = site.cluster
    site.wait("Complete", "-nkube-system", "job/mark")
    assert "cannot re-use a name" in site.helm("install", "it", "it")[0]
    assert site.helm("uninstall", "it", "--no-hooks")[1] == 0
    assert 'jobs.batch "mark" already exists' in site.helm("install", "it", "it")[0]

    etcd_faults.add_crashing_member(cluster, "worker-b")
    faults.peer_port_closed(cluster, "worker-c")
    assert site.lab["control-a"].connect(site.lab["worker-c"].address, 2380, 10) == "refused"

    # An Ingress, which carries only HTTP, and an entry that names the pod's port.
    backend = {"service": {"name": "shell", "port": {"number": 2222}}}
    cluster.apply(
        policies.thing(
            "Ingress", "lab/shell", "networking.k8s.io/v1", spec={"defaultBackend": backend}
        ),
        policies.thing("ConfigMap", "edge/tcp-services", data={"22": "lab/shell:22"}),
    )
    assert ingress.log_in(site.lab) == ""

    install_kyverno(site, kyverno)
    assert "deleted" in site.delete_dns("--dry-run=server")

    assert "created" in site.make_pod("-nlab", "--dry-run=server")
    admission_faults.dead_webhook(cluster)
    site.wait_until_pods_are_blocked()


def install_kyverno(site, recorder):
    """Its policies name kube-dns, and its filters and its webhook's selector skip kube-system."""
    recorder.denies = lambda _, request: (
        request.get("namespace") == "default"
        and (request["oldObject"]["metadata"]["name"] in ("kubernetes", "default"))
    )
    site.cluster.apply(
        definition("kyverno.io", "ClusterPolicy", ["v1"], is_wide=True),
        definition("kyverno.io", "Policy", ["v1"], is_wide=False),
        definition("policies.kyverno.io", "ValidatingPolicy", ["v1beta1"], is_wide=True),
        definition("policies.kyverno.io", "NamespacedValidatingPolicy", ["v1beta1"], is_wide=False),
    )
    site.wait("Established", "crd", "--all")
    idle = images.pause("kyverno/kyverno:v1.18.1")
    site.cluster.load(idle, "worker-b", "worker-c")
    objects = policies.kyverno(**recorder.at("kyverno"))
    objects += (
        o for o in policies.core_policies() if o["kind"] not in ("Namespace", "ServiceAccount")
    )
    objects = [each for each in objects if each["metadata"]["name"] != "kubernetes"]
    for each in objects:
        if each["kind"] == "Deployment":
            is_kyverno = each["metadata"]["namespace"] == "kyverno"
            each["spec"]["replicas"] = int(is_kyverno)
            container = each["spec"]["template"]["spec"]["containers"][0]
            container["image"] = idle.name if is_kyverno else images.pause().name
    site.cluster.apply(*objects)
    site.wait("Available", "-nkyverno", "deployment", "--all")


def check_the_diagnosis(report):
    errors = [f for f in report["findings"] if f["severity"] == "error"]
    keys = [f"{f['id']}:{f['subject']}" for f in errors]
    assert {(f["host"], key) for f, key in zip(errors, keys, strict=True)} == {
        *((host, key) for host in ("worker-b", "worker-c") for key in (KUBELET, PEERS)),
        ("worker-b", "firewall.flow-blocked:tcp/2379"),
        ("worker-b", "etcd.initial-cluster:--initial-cluster"),
        ("worker-b", "etcd.not-joined:worker-b"),
        (None, STARVED),
        (None, "ingress.port-not-published:tcp/22"),
        (None, LEFTOVER),
        (None, admission_faults.ALLOW),
        (None, "admission.unprotected:ClusterPolicy protect-system-namespaces"),
        (None, "admission.unprotected:ClusterPolicy protect-core-resources"),
    }
    assert keys[:2] == [PEERS, PEERS]
    assert errors[keys.index(STARVED)]["may_follow"] == [PEERS]


def check_the_order(events):
    """By the journal, which tells of each change before it is begun, and as it is confirmed."""
    steps = [step for event in events if event.kind == "planned" for step in event.data["steps"]]

    def times(kind, key):
        ids = {step["id"] for step in steps if any(each.startswith(key) for each in step["mends"])}
        changes = ((n, e.data["change"]) for n, e in enumerate(events) if e.kind == kind)
        return [n for n, change in changes if ids & change["steps"].keys()]

    assert not {"refused", "undone", "failed"} & {event.kind for event in events}
    assert (len(times("confirmed", PEERS)), len(times("applying", "etcd."))) == (2, 1)
    assert max(times("confirmed", "firewall.")) < min(times("applying", "etcd."))
    (freed,) = times("confirmed", admission_faults.ALLOW)
    for later in ("admission.unprotected", "ingress.", LEFTOVER):
        assert freed < min(times("applying", later))


def check_that_helm_goes_on(site):
    def labels():
        return site.get("namespace", "kube-system")["metadata"]["labels"]

    assert "policy: hook-succeeded" not in Path("it/templates/all.yaml").read_text()
    site.kubectl("label", "namespace", "kube-system", "hooked-")
    said, code = site.helm("install", "it", "it", "--replace")
    assert (code, labels().get("hooked")) == (0, "no"), said
    said, code = site.helm("uninstall", "it")
    assert (code, labels().get("hooked")) == (0, None), said
