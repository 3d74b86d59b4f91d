"""Every example that ansible-doc prints is run as it is printed."""

import os
import shutil
from pathlib import Path

import pytest
import yaml
from ansible.release import __version__ as ansible_version
from ansible_collections.kuberemedy.k8s.plugins.filter.analyses import FilterModule

from lab import Lab, admission_faults, faults, firewalld, helm, ingress, programs
from lab.api_server import inside
from tests.support import DATA, ROOT, kubelet
from tests.support.hooks.made_up import chart, job, written
from tests.support.project import examples
from tests.support.project.examples import plays_of, printed, require, run

# What each example that needs no lab prints, given HEALTHY's files.
ON_FILES = {
    "filter admission_findings": "All assertions passed",
    "filter certificate_expiry": "All assertions passed",
    "filter control_plane_findings": "All assertions passed",
    "filter etcd_check": "All assertions passed",
    "filter etcd_flags": '"msg": "oak"',
    "filter hook_findings": "All assertions passed",
    "filter hook_order": '"name": "shop-hook"',
    "filter hook_timeline": "All assertions passed",
    "filter ingress_findings": "All assertions passed",
    "filter iptables_parse": '"msg": "DROP"',
    "filter iptables_shadowed": "All assertions passed",
    "filter iptables_trace": "All assertions passed",
    "filter kyverno_ha_values": "changed: ",
    "filter protection_policy": "changed: ",
    "filter protection_coverage": "All assertions passed",
    "filter required_flows": '"kubelet"',
    "filter static_pod_flags": '"msg": "/var/lib/etcd"',
    "filter tcp_services_entry": '"msg": "shell"',
    "filter tcp_services_to_gateway": "changed: ",
}
HEALTHY = {
    "admin.conf": DATA / "certificates/far-from-expiry.conf",
    "kube-apiserver.yaml": DATA / "control_plane/kube-apiserver.yaml",
    "edge.yaml": DATA / "ingress/healthy-named-port-remapped.yaml",
    "etcd.yaml": DATA / "etcd/cases/healthy-first-member/manifests/etcd.yaml",
    "gate.yaml": DATA / "admission/cases/ok-fail-closed-ha.yaml",
    "kyverno.yaml": DATA / "admission/installation.yaml",
    "node.rules": DATA / "cases/healthy-narrow-drops-first.rules",
    "shop.yaml": DATA / "hooks/cases/fixed/pre-install-needs-release-sa.yaml",
}
FAULTY = {
    "edge.yaml": DATA / "ingress/mapping-names-target-port.yaml",
    "etcd.yaml": DATA / "etcd/cases/self-url-mismatch/manifests/etcd.yaml",
    "gate.yaml": DATA / "admission/cases/gates-own-pods.yaml",
    "node.rules": ROOT / "examples/accept-below-drop.rules",
    "policies.yaml": DATA / "admission/core-policies.yaml",
    "shop.yaml": DATA / "hooks/cases/pre-install-needs-release-sa.yaml",
}
# What each example that asserts says of FAULTY's files.
REFUSALS = {
    "filter admission_findings": "own pods",
    "filter etcd_check": "initial-cluster",
    "filter hook_findings": "seed-data",
    "filter hook_timeline": "seed-data",
    "filter ingress_findings": "tcp/22",
    "filter iptables_shadowed": "--dport 10250 -j ACCEPT",
    "filter iptables_trace": "drop, by",
    "filter protection_coverage": "Namespace shop",
}
# In order, each with its host and what it prints.
ON_NODES = {
    "module iptables_info": ("worker-b", "--dport 10250 -j ACCEPT"),
    "module iptables_flow": ("worker-b", "changed: "),
    "module static_pod_flags": ("control-a", "changed: "),
    "module firewalld_direct": ("control-a", "changed: "),
    "module firewalld_info": ("control-a", "All assertions passed"),
    "filter firewalld_zone_of": ("control-a", "changed: "),
    "filter firewalld_drift": ("control-a", '"value": "10250/tcp"'),
    "module run_stage": ("control-a", "tcp/6443"),
    "role etcd": ("all", "etcd.yaml.backup"),
    "module kubelet_info": ("worker-b", "All assertions passed"),
    "role node": ("all", "Show the result"),
    "role certificates": ("all", "Show the result"),
    "role control_plane": ("all", "Show the result"),
    "role calico_firewalld": ("all", "tcp/179"),
    "role firewall": ("all", "changed: "),
    "module network_probe": ("control-a", "bytes pass"),
    "role network": ("all", "Show the result"),
    "role engine": ("all", "fix, finished"),
}
ON_ETCD = {"module etcd_backup": "/var/backups/etcd/oak-", "role etcd_backup": "Verified snapshots"}
IN_CHECK_MODE = (
    "module run_stage",
    "role etcd",
    "role calico_firewalld",
    "role node",
    "role certificates",
    "role control_plane",
    "role network",
)
ON_THE_API = {
    "module webhook_exclusion": "changed: ",
    "module webhook_failure_policy": "changed: ",
    "role admission": "changed: ",
    "role protect_core": "changed: ",
    "module deletion_protection": "changed: ",
    "role hooks": "changed: ",
    "module ingress_exposure": "changed: ",
    "role ingress": "answered the key exchange",
}
KUBELET = """
mkdir -p /var/lib/kubelet /run/bin; touch /var/lib/kubelet/kubeadm-flags.env
mount --bind /run/bin /usr/local/bin
printf '#!/bin/sh\\necho v1.34.3\\n' > /run/bin/kubelet; chmod +x /run/bin/kubelet
"""
MANIFESTS = "/etc/kubernetes/manifests"


@pytest.mark.parametrize("kind", ["module", "filter", "role"])
def test_every_plugin_has_an_example_and_a_test_runs_it(kind):
    found = printed(kind)
    tried = {found[name] for name in (*ON_FILES, *ON_NODES, *ON_ETCD, *ON_THE_API) if name in found}
    assert [name for name, text in found.items() if not text.strip() or text not in tried] == []


def test_every_filter_has_a_page():
    assert {f"filter {name}" for name in FilterModule().filters()} == set(printed("filter"))


def test_a_roles_page_and_its_readme_show_the_same_example():
    """Before ansible-core 2.18, ansible-doc gives a role's example only with --json."""
    public = {name.split()[1]: text for name, text in printed("role").items()}
    del public["engine"]
    pages = examples.ansible_doc("role", *(examples.PREFIX + name for name in public))
    for name, text in public.items():
        assert text.strip() in pages or tuple(map(int, ansible_version.split(".")[:2])) < (2, 18)
        assert f"```yaml\n{text}```" in (ROOT / "roles" / name / "README.md").read_text()


def test_the_examples_on_files():
    # One example judges the policy that another has written.
    Path("policies.yaml").symlink_to("protect-core.yaml")
    require(ON_FILES, examples.run_on_files(ON_FILES, HEALTHY))
    assert (
        yaml.safe_load(Path("kyverno-ha.yaml").read_text())["admissionController"]["replicas"] > 1
    )
    objects = yaml.safe_load_all(Path("gateway.yaml").read_text())
    assert {"Gateway", "TCPRoute"} <= {each["kind"] for each in objects}


def test_those_that_assert_refuse_a_faulty_file_and_say_why():
    outputs = examples.run_on_files(REFUSALS, FAULTY, ignore_errors=True)
    require(
        REFUSALS, {n: text.partition('"evaluated_to": false')[2] for n, text in outputs.items()}
    )


@pytest.mark.lab
def test_the_examples_on_nodes():
    with Lab({"control-a": ("kube_control_plane", "etcd"), "worker-b": ("kube_node",)}) as lab:
        faults.accept_below_drop(lab)
        control = lab["control-a"]
        control.run("iptables -F; iptables -X")
        firewalld.start(control, "iptables")
        etcd = HEALTHY["etcd.yaml"].read_text().replace("192.0.2.11", control.address)
        control.run(f"mkdir -p {MANIFESTS}; cd {MANIFESTS}; tee etcd.yaml etcd.yaml.backup", etcd)
        control.run(f"cat > {MANIFESTS}/api.yaml", etcd.replace("etcd", "kube-apiserver"))
        # A STAND-IN that accepts all its settings. tests/e2e/node asks the real kubelet.
        lab["worker-b"].run(KUBELET)

        plays = [
            plays_of(name, host, **{"check_mode": True} if name in IN_CHECK_MODE else {})
            for name, (host, _) in ON_NODES.items()
        ]
        outputs = run(plays, lab.inventory)
        require({name: text for name, (_, text) in ON_NODES.items()}, outputs)
        assert kubelet(lab) == lab["worker-b"].connect(control.address, 6443) == "open"
        assert "--profiling=false" in control.run(f"cat {MANIFESTS}/api.yaml")
        assert "-A blocklist -j DROP" in control.run("iptables -t raw -S")


@pytest.mark.cluster
def test_the_examples_on_etcd():
    with Lab({"oak": ("etcd",)}) as lab:
        lab["oak"].run(
            f"""mount -t tmpfs -o mode=755 none /var/backups
            echo 127.0.0.1 localhost >> /etc/hosts
            setsid {programs.etcd("3.5")} --name=oak --data-dir=/run/etcd >/run/log 2>&1 &
            {programs.path("etcdctl")} --command-timeout=30s --dial-timeout=30s put a b"""
        )
        require(ON_ETCD, run([plays_of(name, "oak") for name in ON_ETCD], lab.inventory))


@pytest.mark.cluster
def test_the_examples_on_an_api_server(lab, tmp_path):
    edge = ingress.ssh_is_not_exposed(lab)
    api = edge.api
    admission_faults.dead_webhook(api)
    injector = admission_faults.objects("injector", gates_itself=True)[-1]
    injector["webhooks"][0].pop("namespaceSelector")
    api.apply({**injector, "kind": "MutatingWebhookConfiguration"})
    Path(".kube").mkdir()
    shutil.copy(api.kubeconfig, ".kube/config")
    shutil.copy(DATA / "charts/door/values.yaml", "ingress-values.yaml")
    hook = job("migrate", "pre-install", 0, "hook-succeeded")
    shop = chart(tmp_path / "charts/shop", "replicas: 1\n", job=written([hook]))
    Path("production.yaml").write_text("replicas: 3\n")

    with inside(lab.controller):
        bench = helm.Bench(api.kubeconfig)
        bench.namespace("shop")
        bench.helm(
            "3.19", "shop", "install", "shop", str(shop), accident=("Job", "migrate", "fails")
        )
        path = f"{helm.program('3.19').parent}:{os.environ['PATH']}"
        outputs = run(list(map(plays_of, ON_THE_API)), "localhost,", HOME=str(tmp_path), PATH=path)

    require(ON_THE_API, outputs)
    (mutating,) = api.get("mutatingwebhookconfiguration", "injector")["webhooks"]
    assert mutating["namespaceSelector"]["matchExpressions"][0]["values"] == ["kube-system"]
    (validating,) = api.get("validatingwebhookconfiguration", "gate")["webhooks"]
    assert mutating["failurePolicy"] == validating["failurePolicy"] == "Ignore"
    assert api.kubectl("delete", "namespace", "shop", "--dry-run=server", check=False) == ""
    assert api.get("job", "migrate", "-n", "shop") is None
    assert "before-hook-creation" in (shop / "templates/job.yaml").read_text()
    assert edge.log_in() == "worker-c"
