"""The ways to break a site that take more than a line."""

import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from lab import (
    admission_faults,
    certificate_faults,
    control_plane_faults,
    coredns,
    etcd_faults,
    helm,
    images,
    kubelets,
)
from lab.api_server import ADMIN
from lab.boxes import LabError
from lab.control_plane_faults import MANIFESTS
from lab.ingress import named
from lab.outages.judge import failing, passes
from lab.outages.site import LABELS, Site

Fault = Callable[[Site], object]

KUBELET_CONFIG = "/var/lib/kubelet/config.yaml"
_HOOK = """
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: POLICY
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 0
      containers:
      - name: main
        image: IMAGE
        command: [sh, -c, SCRIPT]
"""


def shell(node: str, script: str) -> Fault:
    return lambda site: site[node].run(script)


def edit(node: str, path: str, expression: str, service: str) -> Fault:
    return shell(node, f"sed -i '{expression}' {path}; systemctl restart {service}")


def both(*faults: Fault) -> Fault:
    return lambda site: [fault(site) for fault in faults]


def wait(for_what: str, condition: Callable[[], object]) -> None:
    if not passes(condition, time.monotonic() + 120):
        raise LabError(f"Waited in vain for {for_what}")


def manifest(program: str, old: str, new: str) -> Fault:
    """An edit of a static pod on the first control-plane node, which the kubelet has taken up."""

    def fault(site: Site) -> None:
        text = control_plane_faults.manifest(site.control, program)
        assert old in text, old
        control_plane_faults.install(site.control, program, text.replace(old, new, 1))

    return fault


def api_is_back(site: Site) -> None:
    wait("the API server", lambda: not failing(site, "api"))


def flags(program: str, *added: str) -> Fault:
    lines = "".join(f"    - {each}\n" for each in (program, *added))
    return manifest(program, f"    - {program}\n", lines)


def ended(program: str, node: str = "control-a") -> Fault:
    """Its connections end with it, as at a reboot."""
    return lambda site: control_plane_faults.kill(site[node], program)


def expired(node: str, path: str) -> Fault:
    return lambda site: certificate_faults.reissue(site.cluster, node, f"/etc/kubernetes/{path}")


def undone_by(node: str, script: str, undo: str) -> Fault:
    return both(lambda site: site.afterwards(partial(site[node].run, undo)), shell(node, script))


def met_by_a_pod(fault: Fault) -> Fault:
    """A new pod has waited for a minute. Until then, nothing tells this from a slow start."""
    return both(fault, lambda site: failing(site, "deploy on worker-c", 55))


def dns_service_deleted(site: Site) -> None:
    service = json.loads(site.kubectl("get -nkube-system service/kube-dns -ojson"))
    for key in ("resourceVersion", "uid"):
        del service["metadata"][key]
    site.afterwards(partial(site.kubectl, "apply -f -", service))
    site.kubectl("delete -nkube-system service/kube-dns")


def kubectl(words: str, undo: str) -> Fault:
    def fault(site: Site) -> None:
        site.afterwards(partial(site.kubectl, undo))
        site.kubectl(words)

    return fault


def of_ingress(fault: Fault) -> Fault:
    return both(lambda site: site.afterwards(site.expose_ssh), fault)


def disk_full(site: Site) -> None:
    """The node's /var/lib is a tmpfs of its own."""
    site["worker-c"].run(
        """mount -o remount,size=$(($(df --output=used /var/lib | tail -n 1) + 4096))k /var/lib
        ! cat /dev/zero > /var/lib/filler"""
    )


def full_store(site: Site) -> None:
    flags("etcd", "--quota-backend-bytes=16777216")(site)
    site.cluster.wait_for_etcd(site.control.name)
    etcd_faults.fill(site.cluster, with_history=True)
    # The filler is no Event, so the API server could not list events. Its history stays.
    site.cluster.etcdctl(site.control.name, "del", "/registry/events/default/noisy")


def with_etcd_stopped(node: str, script: str) -> Fault:
    def fault(site: Site) -> None:
        site[node].run(f"mv {MANIFESTS}/etcd.yaml /run/")
        wait("etcd to stop", lambda: not control_plane_faults.pids(site[node], "etcd"))
        site[node].run(f"{script}; cp -p /run/etcd.yaml {MANIFESTS}/")

    return fault


def dns_loop(site: Site) -> None:
    def restart() -> None:
        site.kubectl("delete pods -nkube-system -lk8s-app=kube-dns", seconds=60)

    node = site["worker-b"]
    site.afterwards(restart)
    node.run("echo 'nameserver 127.0.0.53' > /etc/resolv.conf")
    edit(node.name, KUBELET_CONFIG, f"s|{coredns.RESOLVER}|/etc/resolv.conf|", "kubelet")(site)
    restart()
    wait("the loop", lambda: node.run("grep -rl plugin/loop /var/log/pods"))


def webhook(*, is_installed: bool = True, for_everything: bool = False) -> Fault:
    def fault(site: Site) -> None:
        *backend, configuration = admission_faults.objects()
        if for_everything:
            (hook,) = configuration["webhooks"]
            del hook["namespaceSelector"]
            hook["rules"] = [{key: ["*"] for key in hook["rules"][0]}]
        _apply(site, *(backend if is_installed else []), configuration)

    return fault


def dead_api_service(site: Site) -> None:
    spec = {
        "group": "metrics.k8s.io",
        "version": "v1beta1",
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "insecureSkipTLSVerify": True,
        "service": {"namespace": "kube-system", "name": "metrics-server"},
    }
    made = named("apiregistration.k8s.io/v1", "APIService", "", "v1beta1.metrics.k8s.io")
    _apply(site, {**made, "spec": spec})


def policy_that_fails(site: Site) -> None:
    """Its expression reads a label that most pods lack, which is an error and so a denial."""
    version = "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    policy = {
        "matchConstraints": {"resourceRules": [{**rule, "operations": ["CREATE"]}]},
        "validations": [{"expression": "object.metadata.labels.tier != 'test'"}],
    }
    binding = {"policyName": "no-tests", "validationActions": ["Deny"]}
    _apply(
        site,
        {**named(version, "ValidatingAdmissionPolicy", "", "no-tests"), "spec": policy},
        {**named(version, "ValidatingAdmissionPolicyBinding", "", "no-tests"), "spec": binding},
    )


def _apply(site: Site, *objects: dict[str, Any]) -> None:
    for each in objects:
        each["metadata"]["labels"] = LABELS
    site.cluster.apply(*objects)


def helm_was_killed(site: Site) -> None:
    """During an upgrade, while it waited for a hook. That hook then succeeds."""
    _install_a_release(site, "before-hook-creation", "sleep 8")
    _helm(site, "upgrade shop /run/shop || :", "timeout -s KILL 5")
    assert "another operation" in _helm(site, "upgrade shop /run/shop 2>&1 || :")


def hook_failed(site: Site) -> None:
    """Its Job is deleted only when it succeeds, so it blocks the next upgrade."""
    _install_a_release(site, "hook-succeeded", "exit 1")
    _helm(site, "upgrade shop /run/shop || :")
    assert "already exists" in _helm(site, "upgrade shop /run/shop 2>&1 || :")


def _install_a_release(site: Site, policy: str, script: str) -> None:
    chart = {"apiVersion": "v2", "name": "shop", "version": "0.1.0"}
    kubelets.write(site.control, "/run/shop/Chart.yaml", json.dumps(chart))
    hook = _HOOK.replace("POLICY", policy).replace("SCRIPT", script)
    hook = hook.replace("IMAGE", images.pause().name)
    kubelets.write(site.control, "/run/shop/templates/hook.yaml", hook)
    site.afterwards(partial(site.kubectl, "delete jobs,secrets --all"))
    _helm(site, "install shop /run/shop")


def _helm(site: Site, words: str, prefix: str = "") -> str:
    program = f"{prefix} {helm.program('3.19')} --kubeconfig {ADMIN}"
    return site.control.run(f"HOME=/run/home/root {program} {words}")
