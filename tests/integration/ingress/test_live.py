"""A real API server, real Traefik and nginx, and a real SSH login. See lab/ingress.py."""

import json
import os
import subprocess
import threading
from pathlib import Path

import pytest
import yaml

from kuberemedy import Cluster
from kuberemedy.kube.shared import port_probe
from lab import ingress, programs
from tests.support import BIN, DATA, playbook, wait_for

pytestmark = pytest.mark.cluster

SSH = ("--expose", "tcp/22=lab/shell:2222")
BRIEFLY = ("-e", "kuberemedy_expose_timeout=6")
# The real chart is not part of the project. These name a checkout of it, and its rendered output.
REAL_CHART = os.environ.get("INGRESS_NGINX_CHART")
RENDERED = os.environ.get("INGRESS_NGINX_RENDERED")


def state(edge):
    """What a user wrote, of all that a fix may touch."""
    kinds = "deployments,daemonsets,services,configmaps,networkpolicies"
    found = edge.api.get(f"{kinds},ingressroutetcps,ingressrouteudps,tcproutes,gateways", "-A")
    return {
        (each["kind"], each["metadata"]["name"]): each.get("spec") or each.get("data")
        for each in found["items"]
        if each["metadata"]["namespace"] in ("edge", "lab")
    }


def config_map(name, **data):
    metadata = {"name": name, "namespace": "edge"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def verification(answer):
    return next(iter(answer.json["changes"][0]["proofs"].values()))


def test_ssh_through_nginx_is_exposed_once_removed_and_rolled_back(edge, live):
    edge.run(*ingress.nginx())
    before = state(edge)
    assert edge.log_in() == ""
    fixed = live("fix", *SSH, "--json")
    assert fixed.code == 0, fixed.out + edge.log()
    assert "answered the key exchange" in verification(fixed)
    assert fixed.err.index("the cluster is https://10.22.76.11:6443") < fixed.err.index("Route tcp")
    assert edge.log_in() == "worker-c"
    exposed = state(edge)
    assert live("fix", *SSH, "--json").json["changes"] == []

    closed = live("fix", "--unexpose", "tcp/22", "--json")
    assert (closed.code, edge.log_in()) == (0, ""), closed.out
    assert state(edge) == {**before, ("ConfigMap", "tcp-services"): None}
    assert live("rollback").code == 0
    assert state(edge) == exposed
    assert live("rollback", fixed.json["id"]).code == 0
    assert state(edge) == before


@pytest.mark.full
def test_the_circulating_answer_fails_and_is_fixed_beside_other_entries(edge, live):
    objects = ingress.nginx("--tcp-services-configmap=edge/streams")
    objects[1]["spec"]["ports"] += [{"name": f"p{n}", "port": n} for n in (22, 2200)]
    edge.run(*objects, config_map("streams", **{"22": "lab/shell:22", "2200": "lab/shell:ssh"}))
    assert (edge.log_in(), edge.log_in(2200)) == ("", "worker-c")
    found = live("diagnose")
    assert found.code == 1
    assert "22 is the targetPort" in found.out
    before = state(edge)
    assert live("plan", *SSH, "-o", "plan.json").code == 1
    assert live("apply", "plan.json").code == 0
    assert (edge.log_in(), edge.log_in(2200)) == ("worker-c", "worker-c")
    fixed = {"22": "lab/shell:2222", "2200": "lab/shell:ssh"}
    assert state(edge) == {**before, ("ConfigMap", "streams"): fixed}

    edge.api.apply(config_map("streams", **{"22": "lab/shell:23"}))
    stale = live("apply", "plan.json")
    assert (stale.code, "no longer fits" in stale.err) == (2, True)


def test_a_wrong_proxy_header_is_removed_and_udp_is_verified(edge, live):
    objects = ingress.nginx("--tcp-services-configmap=edge/streams")
    objects[1]["spec"]["ports"].append({"name": "ssh", "port": 22})
    edge.run(*objects, config_map("streams", **{"22": "lab/shell:2222::PROXY"}))
    order = {"host": ingress.BALANCER, "port": 22, "speaks": "ssh", "seconds": 20}
    assert "after its banner" in port_probe.check_connection(order)["detail"]
    assert edge.log_in() == ""
    fixed = live("fix", *SSH, "--expose", "udp/5353=lab/names:dns", "--json")
    assert (fixed.code, edge.log_in()) == (0, "worker-c"), fixed.out
    assert "a DNS query was answered" in str(fixed.json["changes"][1]["proofs"])


def test_a_port_that_does_not_work_is_undone(edge, live):
    edge.run(*ingress.nginx())
    before, rule = state(edge), "INPUT -p tcp --dport 22 -j REJECT --reject-with tcp-reset"
    edge.lab["worker-c"].run(f"iptables -I {rule}")
    try:
        failed = live("fix", *SSH, *BRIEFLY)
    finally:
        edge.lab["worker-c"].run(f"iptables -D {rule}")
    assert (failed.code, state(edge)) == (4, before), failed.out
    assert "the port did not work" in failed.out


def test_a_diagnosis_connects_and_believes_what_it_sees(edge, live):
    objects = ingress.nginx("--tcp-services-configmap=edge/streams")
    objects[1]["spec"]["ports"].append({"name": "ssh", "port": 22})
    edge.run(*objects, config_map("streams", **{"22": "lab/shell:2222"}))
    wait_for(lambda: edge.log_in() == "worker-c")
    works = live("diagnose", "--only=ingress", "--json")
    assert (works.code, "and a connection to it works" in works.out) == (0, True), works.out
    rule = "INPUT -p tcp --dport 22 -j REJECT --reject-with tcp-reset"
    edge.lab["worker-c"].run(f"iptables -I {rule}")
    try:
        fails = live("diagnose", "--only=ingress", "--json")
    finally:
        edge.lab["worker-c"].run(f"iptables -D {rule}")
    assert (fails.code, fails.json["findings"][0]["id"]) == (1, "ingress.connection-fails")


def test_a_cancelled_run_is_undone(edge):
    edge.run(*ingress.nginx())
    before, cancel = state(edge), threading.Event()
    nowhere = {"kuberemedy_expose_address": f"{ingress.BALANCER}:23"}
    cluster = Cluster(kubeconfig=edge.api.kubeconfig, expose=SSH[1], variables=nowhere)
    run = cluster.fix(on_event=lambda e: e.kind == "waiting" and cancel.set(), cancel=cancel)
    assert ([change.state for change in run.changes], state(edge)) == (["undone"], before)


@pytest.mark.full
def test_a_killed_run_is_in_the_journal_and_is_rolled_back(edge, live):
    edge.run(*ingress.nginx())
    before = state(edge)
    given = {
        "kubeconfig": edge.api.kubeconfig,
        "expose": SSH[1],
        "expose_address": "10.22.76.13:23",
    }
    options = [f"-ekuberemedy_{name}={value}" for name, value in given.items()]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    command = [BIN / "ansible-playbook", "kuberemedy.k8s.fix", "-i", "/dev/null", *options]
    # The process namespace ends Ansible's workers together with it.
    with subprocess.Popen(
        ["unshare", "--pid", "--mount-proc", "--kill-child", *command], **quiet
    ) as run:
        wait_for(lambda: "22-tcp" in str(state(edge)["Service", "door"]))
        run.kill()
    assert "not known whether the change is in place" in live("status").out
    assert (live("rollback").code, state(edge)) == (0, before)


def test_manifests_are_edited_with_the_cluster_and_give_the_same_objects(edge, live):
    Path("door.yaml").write_text(text := f"# Ours.\n{yaml.safe_dump_all(ingress.nginx())}")
    edge.api.kubectl("apply", "--server-side", "-f-", stdin=text)
    edge.wait()
    assert live("fix", "door.yaml", *SSH).code == 0
    exposed = state(edge)
    edge.api.kubectl("apply", "--server-side", "-f-", stdin=Path("door.yaml").read_text())
    assert (state(edge), edge.log_in()) == (exposed, "worker-c")
    assert (live("rollback").code, Path("door.yaml").read_text()) == (0, text)


@pytest.mark.full
def test_an_address_out_of_reach_is_applied_and_not_verified(edge, live):
    edge.run(*ingress.nginx())
    ranges = ("-e", "kuberemedy_source_ranges=10.22.76.11/32")
    before = state(edge)
    assert (live("fix", *SSH, *ranges).code, state(edge)) == (1, before)
    fixed = live("fix", *SSH, *ranges, *BRIEFLY, "--allow", "ingress.source-ranges:tcp/22")
    assert (fixed.code, "applied, not verified" in fixed.out) == (3, True), fixed.out
    assert "✓ https" not in fixed.out
    assert edge.lab["control-a"].connect(ingress.BALANCER, 22) == "open"


def test_ssh_and_udp_through_traefik(edge, live):
    edge.run(*ingress.traefik("--providers.kubernetescrd"))
    before = state(edge)
    assert edge.log_in() == ""
    assert "22 is the targetPort" in live("fix", "--expose", "tcp/22=lab/shell:22").out
    assert state(edge) == before
    fixed = live("fix", *SSH, "--expose", "udp/53=lab/names:53", "--json")
    assert (fixed.code, edge.log_in()) == (0, "worker-c"), fixed.out + edge.log()

    wrong = [{"op": "replace", "path": "/spec/routes/0/services/0/port", "value": 22}]
    route = ("ingressroutetcp", "shell-tcp-22", "-n", "lab")
    edge.api.kubectl("patch", *route, "--type=json", "-p", json.dumps(wrong))
    wait_for(lambda: edge.log_in() == "")
    assert (live("fix", *SSH).code, edge.log_in()) == (0, "worker-c")
    closing = ("--unexpose", "tcp/22", "--allow", "ingress.still-exposed:tcp/22")
    assert (live("fix", *closing).code, edge.log_in()) == (0, "")
    assert live("rollback", fixed.json["id"]).code == 0
    assert state(edge) == before


def test_ssh_through_a_gateway_that_traefik_serves(edge, live):
    api = {"apiVersion": "gateway.networking.k8s.io/v1"}
    its_class = {**api, "kind": "GatewayClass", "metadata": {"name": "traefik"}}
    its_class["spec"] = {"controllerName": "traefik.io/gateway-controller"}
    gateway = {**api, "kind": "Gateway", "metadata": {"name": "gate", "namespace": "edge"}}
    listener = {"name": "web", "protocol": "HTTP", "port": 8443}
    gateway["spec"] = {"gatewayClassName": "traefik", "listeners": [listener]}
    edge.run(
        its_class, gateway, *ingress.traefik("--providers.kubernetesgateway.experimentalChannel")
    )
    before = state(edge)
    order = {"host": ingress.BALANCER, "port": 443, "speaks": "routed", "seconds": 20}
    assert port_probe.check_connection(order)["state"] == "unrouted"
    fixed = live("fix", *SSH, "-e", "kuberemedy_expose_timeout=40")
    assert (fixed.code, edge.log_in()) == (0, "worker-c"), fixed.out + edge.log()
    assert (live("rollback").code, state(edge)) == (0, before)


@pytest.mark.parametrize(
    "chart", [DATA / "charts/door", *filter(None, [REAL_CHART])], ids=lambda c: Path(c).name
)
@pytest.mark.parametrize("major", [pytest.param(3, marks=pytest.mark.full), 4])
def test_the_port_survives_a_helm_upgrade_from_the_edited_values(edge, live, major, chart):
    def helm(*arguments):
        command = [programs.helm(major), "upgrade", "--install", "door", chart, "-n", "edge"]
        environment = {"KUBECONFIG": str(edge.api.kubeconfig), "HOME": os.getcwd()}
        done = subprocess.run(
            [*command, "-f", "values.yaml", *arguments],
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        edge.wait()

    written = "# Ours.\ncontroller:\n    admissionWebhooks: {enabled: false}  # no certificate\n"
    Path("values.yaml").write_text(written)
    helm()
    alone = live("fix", *SSH)
    assert (alone.code, '"22": lab/shell:2222' in alone.out) == (0, True), alone.out
    helm()  # From the old values, it must not fail either.
    assert live("fix", "values.yaml", *SSH).code == 0
    assert Path("values.yaml").read_text() == written + 'tcp:\n  "22": lab/shell:2222\n'
    helm()
    wait_for(lambda: edge.log_in() == "worker-c")
    assert live("fix", "values.yaml", *SSH, "--json").json["changes"] == []
    # What the fix wrote is now Helm's to change.
    helm("--set", "tcp.22=lab/shell:ssh")
    assert state(edge)["ConfigMap", "door-ingress-nginx-tcp"] == {"22": "lab/shell:ssh"}


@pytest.mark.full
@pytest.mark.parametrize("name", ["default", "tcp-udp"] if RENDERED else ["own"])
def test_a_rendered_chart_is_exposed_once_removed_and_rolled_back(edge, live, name):
    if name == "own":
        command = [programs.helm(3), "template", "door", DATA / "charts/door"]
        rendered = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    else:
        rendered = Path(RENDERED, f"ingress-nginx-{name}.yaml").read_text()
    kinds = ("ConfigMap", "Service", "Deployment")
    objects = [each for each in yaml.safe_load_all(rendered) if each and each["kind"] in kinds]
    edge.run(*({**o, "metadata": {**o["metadata"], "namespace": "edge"}} for o in objects))
    before, exposure = state(edge), ("--expose", "tcp/2200=lab/shell:ssh")
    fixed = live("fix", *exposure, "--json")
    assert (fixed.code, edge.log_in(2200)) == (0, "worker-c"), fixed.out
    assert live("fix", *exposure, "--json").json["changes"] == []
    assert (live("fix", "--unexpose", "tcp/2200").code, edge.log_in(2200)) == (0, "")
    assert live("rollback").code == 0
    assert (live("rollback", fixed.json["id"]).code, state(edge)) == (0, before)


@pytest.mark.full
def test_the_module_checks_diffs_fixes_and_closes(edge, tmp_path):
    edge.run(*ingress.nginx())
    port = {"kubeconfig": str(edge.api.kubeconfig), "port": 22}
    present = {**port, "service": "lab/shell", "service_port": 2222}

    def task(name, arguments, **more):
        return {"kuberemedy.k8s.ingress_exposure": arguments, "register": name, **more}

    exposures = {
        "kuberemedy_kubeconfig": port["kubeconfig"],
        "kuberemedy_expose": ["tcp/2200=lab/shell:ssh"],
    }
    facts = [
        "dry.changed and dry.run is none and '--tcp-services-configmap' in dry.diff.prepared",
        "first.changed and first.verified and not second.changed",
        "wrong.failed and 'lab/shell (tcp/2222 (ssh))' in wrong.msg",
        "closed.changed and not again.changed",
    ]
    tasks = [
        task("dry", present, check_mode=True, diff=True),
        task("first", present),
        task("second", present),
        {"ansible.builtin.import_role": {"name": "kuberemedy.k8s.ingress"}, "vars": exposures},
        task("wrong", {**present, "port": 23, "service": "lab/shel"}, ignore_errors=True),
        task("closed", {**port, "state": "absent"}),
        task("again", {**port, "state": "absent"}),
        {"ansible.builtin.assert": {"that": facts}},
    ]
    Path("play.yml").write_text(
        json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}])
    )
    code, output, _ = playbook("play.yml", "localhost,")
    assert code == 0, output
    assert "from the controller, on https://10.22.76.11:6443" in output
    assert (edge.log_in(), edge.log_in(2200)) == ("", "worker-c")
