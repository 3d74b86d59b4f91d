from tests.support.kube.pods import NO_IMAGE, crashing, diagnosed, node, owned, pod, workload

DNS, CALICO = {"k8s-app": "kube-dns"}, {"k8s-app": "calico-node"}
READY = [{"type": "Ready", "status": "True"}]


def said(*objects):
    found = diagnosed("health", *objects)
    return [(f.severity, f.summary) for f in found if f.id == "health.system-pod-down"]


def test_dns_is_down_only_if_no_replica_is_ready():
    down = owned(pod("kube-system/coredns-a", DNS, crashing(message="[FATAL] Loop detected")))
    objects = [node(), workload("kube-system/coredns", DNS), down]
    ((severity, summary),) = said(*objects)
    assert (severity, "cannot resolve names" in summary, "Loop" in summary) == ("error", True, True)
    up = owned(pod("kube-system/coredns-b", DNS, conditions=READY))
    assert [severity for severity, _ in said(*objects, up)] == ["warning"]
    assert said(*objects[:2], up) == []


def test_the_plugins_pod_is_explained_unless_its_node_is_gone():
    plugin = workload("kube-system/calico-node", CALICO, "DaemonSet")
    down = owned(pod("kube-system/calico-node-a", CALICO, NO_IMAGE), "DaemonSet")
    ((severity, summary),) = said(node("False"), plugin, down)
    assert (severity, "cannot pull the image" in summary) == ("error", True)
    assert said(node("Unknown"), plugin, down) == []
