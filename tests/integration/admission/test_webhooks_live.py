"""The repairs, against a real API server. A small TLS server STANDS IN for a webhook's pod."""

import json
import socket
import ssl
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from kuberemedy import Cluster, KuberemedyError
from kuberemedy.areas.admission import area
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.kube.server import Server, using
from lab import Lab, admission_faults, api_client
from lab.api_server import ApiServer, definition, inside
from tests.support import DATA, ROOT, playbook, wait_for
from tests.support.admission.authorities import bundle, issue
from tests.support.admission.policies import thing
from tests.support.admission.recording import Recorder

pytestmark = pytest.mark.cluster
KIND = "ValidatingWebhookConfiguration"
ADDRESS = "10.96.0.77"


@pytest.fixture(scope="module")
def server():
    with Lab({"control-a": ("kube_control_plane",)}) as lab:
        made = ApiServer(lab)
        made.node.run(f"ip address add {ADDRESS}/32 dev lo")
        with inside(lab.controller):
            yield made


@pytest.fixture
def api(server):
    yield server
    server.kubectl("delete", KIND, "--all")


@pytest.fixture
def run(api, cli):
    def run(command, *allowed):
        words = [] if command == "status" else ["--kubeconfig", api.kubeconfig]
        words += ["--only=admission"] if command in ("fix", "diagnose") else []
        words += ["--yes"] if command in ("fix", "rollback") else []
        return cli(command, *words, *(f"--allow=admission.webhook-{each}" for each in allowed))

    return run


def admits(api, namespace="default"):
    words = "run", "web", "--image=web", "--dry-run=server", "-n", namespace
    return "created" in api.kubectl(*words, check=False)


def webhooks(api, name):
    return api.get(KIND, name)["webhooks"]


def block(api, *objects):
    api.apply(*objects)
    wait_for(lambda: not admits(api))


class Allowing(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        review["response"] = {"uid": review.pop("request")["uid"], "allowed": True}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


@contextmanager
def serving(api, pair):
    Path("pair.pem").write_bytes(pair.pem + pair.key_pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("pair.pem")
    with inside(api.node):
        listener = ThreadingHTTPServer((ADDRESS, 443), Allowing)
    listener.socket = context.wrap_socket(listener.socket, server_side=True)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    try:
        yield
    finally:
        listener.shutdown()
        listener.server_close()


def ready(name, root):
    """A webhook with an endpoint and a certificate."""
    pair, made = issue(f"hook.{name}.svc", root), admission_faults.objects(name)
    made[2]["spec"]["replicas"] = 1
    made[2]["spec"]["template"]["spec"]["volumes"] = [{"name": "a", "secret": {"secretName": "a"}}]
    made[3]["webhooks"][0]["clientConfig"]["caBundle"] = bundle(root)
    metadata = {"name": "a", "namespace": name, "labels": {"kubernetes.io/service-name": "hook"}}
    data = {"tls.crt": bundle(pair), "ca.crt": bundle(root)}
    endpoints = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": metadata,
        "addressType": "IPv4",
        "ports": [{"name": "", "port": 9443}],
        "endpoints": [{"addresses": ["192.168.1.10"]}],
    }
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
    return pair, [*made, endpoints, secret]


def test_two_dead_webhooks_fail_open_only_when_allowed_and_are_restored(api, run):
    block(api, *admission_faults.objects("one"), *admission_faults.objects("two"))
    before = webhooks(api, "one")
    assert (run("fix").code, webhooks(api, "one")) == (1, before)
    fixed = run("fix", f"down:{KIND}/one", f"down:{KIND}/two")
    # The first change is verified once the second webhook is out of the way.
    assert (fixed.code, "not verified" in fixed.out, admits(api)) == (0, False, True), fixed
    assert "Weaken" in run("status").out
    assert "still weakened" in run("diagnose").out
    assert run("rollback").code == 0
    assert webhooks(api, "one") == before
    assert "still weakened" not in run("diagnose").out


def test_a_deadlock_is_broken_by_leaving_out_one_namespace(api, run):
    made = admission_faults.objects("own", gates_itself=True)
    made[-1]["webhooks"][0]["clientConfig"]["caBundle"] = bundle(issue())
    block(api, *made)
    before = webhooks(api, "own")
    fixed = run("fix", f"deadlock:{KIND}/own")
    assert "Pod own/kuberemedy-trial gets through" in fixed.out, fixed
    assert (admits(api, "own"), admits(api)) == (True, False)
    assert (run("rollback").code, webhooks(api, "own")) == (0, before)


def test_an_orphan_is_removed_and_made_again(api, run):
    block(api, admission_faults.objects("gone")[-1])
    before = webhooks(api, "gone")
    fixed = run("fix", f"orphaned:{KIND}/gone")
    assert (fixed.code, api.get(KIND, "gone"), admits(api)) == (0, None, True), fixed
    assert (run("rollback").code, webhooks(api, "gone")) == (0, before)


def test_a_wrong_bundle_is_fixed_and_a_webhook_that_answers_is_never_touched(api, run):
    pair, made = ready("trust", root := issue())
    made[1]["spec"]["clusterIP"] = ADDRESS
    made[3]["webhooks"][0]["clientConfig"]["caBundle"] = bundle(issue())
    with serving(api, pair):
        block(api, *made)
        fixed = run("fix")
        assert (fixed.code, admits(api)) == (0, True), fixed
        (webhook,) = webhooks(api, "trust")
        assert webhook["clientConfig"]["caBundle"] == bundle(root)

        # No network plugin runs here, so the policy that seems to shut it out does not.
        metadata = {"name": "shut", "namespace": "trust"}
        shut = {"kind": "NetworkPolicy", "metadata": metadata, "spec": {"podSelector": {}}}
        api.apply({"apiVersion": "networking.k8s.io/v1", **shut})
        assert "it answers now, but traffic from the API server" in run("diagnose").out
        Cluster(kubeconfig=api.kubeconfig, only="admission").snapshot("saved")
        unprobed = Snapshot.load("saved")
        unprobed = replace(unprobed, cluster=replace(unprobed.cluster, dry_runs={}))
        (step,) = area.examine(unprobed).steps
        with (
            api_client.opened(str(api.kubeconfig), None) as send,
            using(Server(send)),
            pytest.raises(KuberemedyError, match="already gets through"),
        ):
            area.AREA.executors[step.kind].prepare(step)

        # So a firewall rule on the node STANDS IN for it, until the opening is there.
        def opening():
            return api.get("networkpolicy", "-ntrust", "api-server-to-hook-9443")

        def enforce():
            wait_for(opening)
            api.node.run(f"iptables -D {rule}")

        rule = f"OUTPUT -d {ADDRESS} -p tcp --dport 443 -j REJECT --reject-with tcp-reset"
        api.node.run(f"iptables -A {rule}")
        (plugin := threading.Thread(target=enforce)).start()
        fixed = run("fix", f"down:{KIND}/trust")
        plugin.join()
        assert (fixed.code, webhooks(api, "trust")) == (0, [webhook]), fixed
        (ingress,) = opening()["spec"]["ingress"]
        assert ingress["from"] == [{"ipBlock": {"cidr": f"{api.node.address}/32"}}]
        assert (run("rollback").code, opening()) == (0, None)


@pytest.mark.full
def test_a_webhook_that_is_ready_and_mute_is_down_and_is_freed(api, run):
    _, made = ready("mute", issue())
    made[1]["spec"]["clusterIP"] = address = "10.96.0.78"
    api.node.run(f"ip address add {address}/32 dev lo")
    with inside(api.node):
        mute = socket.create_server((address, 443))
    with mute:
        block(api, *made)
        before, found = webhooks(api, "mute"), run("diagnose")
        assert (found.code, "dry runs failed: no answer comes" in found.out) == (1, True), found
        fixed = run("fix", f"down:{KIND}/mute")
        assert (fixed.code, admits(api)) == (0, True), fixed
        assert (run("rollback").code, webhooks(api, "mute")) == (0, before)


@pytest.fixture
def mute_url(api):
    with socket.create_server((api.lab.controller.address, 0), backlog=512) as listener:
        yield "https://{}:{}/".format(*listener.getsockname())


def by_url(name, url, **more):
    made = admission_faults.objects(name)[-1]
    made["webhooks"][0].update(clientConfig={"url": url}, **more)
    return made


@pytest.mark.full
def test_a_mutating_and_a_validating_webhook_of_one_name_are_both_freed(api, run, mute_url):
    """So cert-manager names them. An error then fits either."""
    second = by_url("twin", mute_url)
    first = {**second, "kind": "MutatingWebhookConfiguration"}
    block(api, first, second)
    fixed = run("fix", f"down:{KIND}/twin", f"down:{first['kind']}/twin")
    is_admitted = admits(api)
    api.kubectl("delete", first["kind"], "twin")
    assert (fixed.code, is_admitted) == (0, True), fixed


@pytest.mark.full
def test_two_mute_webhooks_are_named_at_once(api, run, mute_url):
    """Both time out at the same moment, and the API server names either."""
    names = "one", "two"
    block(api, *(by_url(name, mute_url + name) for name in names))
    found = run("diagnose")
    assert all(f"check.{name}.example.test is down" in found.out for name in names), found


@pytest.mark.full
def test_a_mute_webhook_behind_another_is_named_and_freed_in_the_same_run(api, run, mute_url):
    block(api, by_url("near", mute_url), by_url("far", mute_url, timeoutSeconds=4))
    before, found = webhooks(api, "far"), run("diagnose")
    assert f"admission.webhook-down:{KIND}/far" in found.out, found
    fixed = run("fix", f"down:{KIND}/near", f"down:{KIND}/far")
    assert (fixed.code, admits(api), webhooks(api, "far")[0]["timeoutSeconds"]) == (0, True, 3)
    assert (run("rollback").code, webhooks(api, "far")) == (0, before)


@pytest.mark.parametrize("plural", [pytest.param("configmaps", marks=pytest.mark.full), "gadgets"])
def test_a_webhook_that_checks_only_updates_is_tried_with_a_stored_object(
    api, run, mute_url, plural
):
    def passes():
        words = "label", plural, "kept", "a=b", "--dry-run=server"
        return "labeled" in api.kubectl(*words, check=False)

    api.define("shop.test", {"Gadget": ["v1"]})
    api.apply(thing("Gadget", "default/kept", "shop.test/v1"), thing("ConfigMap", "default/kept"))
    before = api.get(plural, "kept")
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": [plural]}
    api.apply(by_url("edits", mute_url, rules=[{**rule, "operations": ["UPDATE"]}]))
    wait_for(lambda: not passes())
    fixed = run("fix", f"down:{KIND}/edits")
    assert (fixed.code, "a dry-run UPDATE of" in fixed.out, passes()) == (0, True, True), fixed
    assert api.get(plural, "kept") == before


def test_a_dead_webhook_is_found_behind_its_selector_or_condition(api, run):
    url = f"https://{api.lab.controller.address}:1/"
    tests = {
        "named": "object.metadata.name.startsWith('app-')",
        "users": "!('system:nodes' in request.userInfo.groups)",
    }
    made = [by_url(n, url, matchConditions=[{"name": "a", "expression": tests[n]}]) for n in tests]
    made[1]["webhooks"][0]["rules"][0]["resources"] = ["configmaps"]
    opt_in = by_url("opt-in", url, objectSelector={"matchLabels": {"inject": "true"}})
    api.apply(*made, opt_in)
    words = "run", "a", "--image=a", "-linject=true", "--dry-run=server"
    wait_for(lambda: "created" not in api.kubectl(*words, check=False))
    found = run("diagnose")
    for name in (*tests, "opt-in"):
        assert f"[admission.webhook-down:{KIND}/{name}]" in found.out, found


@pytest.mark.full
def test_a_webhook_that_checks_only_scaling_is_tried(api, run, mute_url):
    def scales():
        words = "scale", "deployment/hook", "-nsize", "--replicas=2", "--dry-run=server"
        return "scaled" in api.kubectl(*words, check=False)

    rule = {"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments/scale"]}
    hook = by_url("scaling", mute_url, rules=[{**rule, "operations": ["UPDATE"]}])
    api.apply(*admission_faults.objects("size")[:3], hook)
    wait_for(lambda: not scales())
    fixed = run("fix", f"down:{KIND}/scaling")
    assert (fixed.code, "UPDATE of the scale of" in fixed.out, scales()) == (0, True, True), fixed


@pytest.mark.parametrize(
    ("is_mute", "words"),
    [pytest.param(True, "no answer comes", marks=pytest.mark.full), (False, "nothing listens")],
)
def test_a_conversion_webhook_is_tried_with_a_list(api, run, mute_url, is_mute, words):
    kind = "Bolt" if is_mute else "Nut"
    made = definition("parts.test", kind, ["v1", "v2"], is_wide=False)
    url = mute_url if is_mute else f"https://{api.lab.controller.address}:1/"
    api.apply(made)
    api.kubectl("wait", "--for=condition=Established", "crd", "--all")
    api.apply(thing(kind, "default/one", "parts.test/v1"))
    called = {"clientConfig": {"url": url}, "conversionReviewVersions": ["v1"]}
    made["spec"]["conversion"] = {"strategy": "Webhook", "webhook": called}
    api.apply(made)
    found = run("diagnose")
    made["spec"]["conversion"] = {"strategy": "None"}
    api.apply(made)
    assert (found.code, words in found.out) == (1, True), found
    assert f"The conversion webhook of {made['metadata']['name']} is down" in found.out


def test_a_denial_is_an_answer_and_the_dry_run_needs_its_own_role(api, cli):
    def diagnose(kubeconfig):
        answer = cli("diagnose", "--kubeconfig", kubeconfig, "--only=admission", "--json")
        return answer.code, [
            f["id"] for f in answer.json["findings"] if f["severity"] != "info" or f["unchecked"]
        ]

    for name in ("reader", "helm", "probes"):
        api.kubectl("apply", "-f-", stdin=(ROOT / f"rbac/{name}.yaml").read_text())
    config = yaml.safe_load(api.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = "ops"
    Path("ops.conf").write_text(json.dumps(config))
    for role in ("kuberemedy-reader", "kuberemedy-helm-reader"):
        api.kubectl("create", "clusterrolebinding", role, f"--clusterrole={role}", "--user=ops")
    with Recorder(api.lab) as recorder:
        threading.Thread(target=recorder.serve_forever, daemon=True).start()
        made = admission_faults.objects("url")[-1]
        made["webhooks"][0].update(recorder.at("url"), timeoutSeconds=3)
        recorder.denies = lambda *_: True
        block(api, made)
        assert diagnose("ops.conf") == (3, ["admission.webhook-unchecked"])
        api.kubectl("create", "rolebinding", "a", "--clusterrole=kuberemedy-dry-runs", "--user=ops")
        recorder.seen.clear()
        # The first call times out.
        recorder.denies = lambda *_: len(recorder.seen) > 1 or time.sleep(4)
        assert diagnose("ops.conf") == (0, [])
        assert len(recorder.seen) > 1
        assert all(request["dryRun"] is True for _, request in recorder.seen)
        recorder.shutdown()


@pytest.mark.full
def test_a_dead_api_service_is_deleted_and_what_else_holds_a_namespace_is_named(api, run, cli):
    name, allow = (
        "v1.gone.example.test",
        "admission.api-service-orphaned:APIService/v1.gone.example.test",
    )
    spec = {"group": name[3:], "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1}
    spec.update(service={"namespace": "nowhere", "name": "gone"}, insecureSkipTLSVerify=True)
    api.define("shop.test", {"Widget": ["v1"]})
    widget = thing("Widget", "old/big", "shop.test/v1")
    widget["metadata"]["finalizers"] = ["widgets.shop.test/cleanup"]
    api.apply(
        thing("Namespace", "old"),
        widget,
        thing("APIService", name, "apiregistration.k8s.io/v1", spec=spec),
    )
    api.kubectl("wait", "--for=condition=Available=False", f"apiservice/{name}")
    api.kubectl("delete", "namespace", "old", "--wait=false")
    # This STANDS IN for the namespace controller.
    remaining = "Some resources are remaining: widgets.shop.test has 1 resource instances"
    status = {
        "conditions": [
            {"type": "NamespaceContentRemaining", "status": "True", "message": remaining}
        ]
    }
    api.kubectl("patch", "ns", "old", "--subresource=status", "-p", json.dumps({"status": status}))
    before, held = api.get("apiservice", name)["spec"], run("fix")
    assert (held.code, "the namespace old can then finish" in held.out) == (1, True), held
    assert api.get("apiservice", name)
    fixed = cli(
        "fix", "--kubeconfig", api.kubeconfig, "--only=admission", "--yes", "--allow", allow
    )
    assert (fixed.code, api.get("apiservice", name)) == (0, None), fixed
    assert "widgets.shop.test/cleanup holds Widget big, and no workload" in run("diagnose").out
    assert api.get("widget", "big", "-nold")["metadata"]["finalizers"]
    assert (run("rollback").code, api.get("apiservice", name)["spec"]) == (0, before)
    api.kubectl("delete", "apiservice", name)
    api.kubectl("delete", "widget", "big", "-nold", "--wait=false")
    api.kubectl(
        "patch", "widget", "big", "-nold", "--type=merge", '-p{"metadata": {"finalizers": null}}'
    )


@pytest.mark.full
def test_a_controller_that_writes_it_back_is_noticed(api, run):
    made = admission_faults.objects("back")
    made[-1]["metadata"]["labels"] = {"webhook.kyverno.io/managed-by": "kyverno"}
    block(api, *made)

    def write_back():
        wait_for(lambda: webhooks(api, "back")[0]["failurePolicy"] == "Ignore")
        api.apply(made[-1])

    (controller := threading.Thread(target=write_back)).start()
    fixed = run("fix", f"down:{KIND}/back")
    controller.join()
    assert fixed.code == 4, fixed
    assert "back. A running Kyverno" in fixed.out
    assert "kuberemedy/weakened-open" not in api.get(KIND, "back")["metadata"]["annotations"]


def test_the_module_has_check_mode_and_is_idempotent(api):
    block(api, *admission_faults.objects("module"))
    before = api.get(KIND, "module")

    def task(policy, changed, **more):
        arguments = {"name": "module", "policy": policy, "kubeconfig": str(api.kubeconfig)}
        check = {"register": "it", "failed_when": f"it is failed or it.changed != {changed}"}
        return {"kuberemedy.k8s.webhook_failure_policy": arguments, **check, **more}

    tasks = [task("Ignore", True, check_mode=True), task("Ignore", True), task("Ignore", False)]
    play = {"hosts": "localhost", "gather_facts": False, "tasks": [*tasks, task("Fail", True)]}
    Path("play.yml").write_text(json.dumps([play]))
    code, said, _ = playbook("play.yml", api.lab.inventory, "--diff")
    assert (code, "failurePolicy: Ignore" in said) == (0, True), said
    after = api.get(KIND, "module")
    assert after["webhooks"] == before["webhooks"]
    assert after["metadata"]["annotations"] == before["metadata"]["annotations"]


@pytest.mark.full
def test_a_kyverno_installation_is_judged_by_what_the_server_serves(api, cli):
    api.define(
        "kyverno.io", {"ClusterPolicy": ["v1"], "Policy": ["v1"]}, cluster_wide="ClusterPolicy"
    )
    api.define("monitoring.coreos.com", {"ServiceMonitor": ["v1"]})
    api.define("external-secrets.io", {"ExternalSecret": ["v1"]})
    api.kubectl("create", "namespace", "monitoring")
    bodies = yaml.safe_load_all((DATA / "admission" / "installation.yaml").read_text())
    api.apply(*(body for body in bodies if body["metadata"]["name"] != "kubernetes"))

    def found():
        report = cli("diagnose", "--kubeconfig", api.kubeconfig, "--only=admission", "--json").json
        return [f["id"] for f in report["findings"] if f["severity"] == "error" or f["unchecked"]]

    # No Kyverno runs here, so its webhook really is down.
    assert found() == ["admission.webhook-down", "admission.kyverno-crds"]
    newer = {"ValidatingPolicy": ["v1beta1"], "NamespacedValidatingPolicy": ["v1beta1"]}
    api.define("policies.kyverno.io", newer, cluster_wide="ValidatingPolicy")
    assert found() == ["admission.webhook-down"]
