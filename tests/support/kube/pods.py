"""Pods in the states that a kubelet reports. The states are written here, and are stand-ins."""

import yaml

from kuberemedy.core.snapshot import Document, Snapshot
from kuberemedy.planning.analysis import make_plan

NO_IMAGE = {
    "state": {
        "waiting": {
            "reason": "ImagePullBackOff",
            "message": 'Back-off pulling image "images.test/gone:1": images.test/gone:1: not found',
        }
    }
}


def crashing(code=1, **ended):
    last = {"terminated": {"exitCode": code, "reason": "Error", **ended}}
    return {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last}


def pod(key, labels=None, container=None, phase="Running", node="n1", **status):
    namespace, _, name = key.partition("/")
    containers = [{"name": "main", "ready": False, **container}] if container else []
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}},
        "spec": {"nodeName": node, "containers": [{"name": "main", "image": "images.test/gone:1"}]},
        "status": {"phase": phase, "containerStatuses": containers, **status},
    }


def owned(made, kind="ReplicaSet", name="any"):
    made["metadata"]["ownerReferences"] = [{"kind": kind, "name": name}]
    return made


def workload(key, labels, kind="Deployment", **status):
    namespace, _, name = key.partition("/")
    spec = {"containers": [{"name": "main", "image": "images.test/gone:1"}]}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"template": {"metadata": {"labels": labels}, "spec": spec}},
        "status": status,
    }


def node(ready="True", message="", **rest):
    status = {"conditions": [{"type": "Ready", "status": ready, "message": message}], **rest}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1"}, "status": status}


def event(about, reason, message):
    kind, namespace, name = about.split("/")
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"{name}.{reason}", "namespace": namespace},
        "involvedObject": {"kind": kind, "name": name},
        "reason": reason,
        "message": message,
    }


def diagnosed(area, *objects, as_cluster=True, **variables):
    """Its errors and warnings, from a file."""
    given = {f"kuberemedy_{k}": v for k, v in {"as_cluster": as_cluster, **variables}.items()}
    document = Document("all.yaml", yaml.safe_dump_all(objects))
    plan = make_plan(Snapshot(taken="", documents=[document], variables=given), [area])
    return [each for each in plan.findings if each.severity != "info"]
