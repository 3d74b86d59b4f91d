"""Does the cluster work? Only kubectl, etcdctl and packets are asked, and never kuberemedy."""

import json
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import permutations

from lab import coredns, images, ingress, programs
from lab.boxes import Box, LabError
from lab.faults import KUBELET
from lab.network_faults import WEB
from lab.outages.site import KEY, LABELS, VALUE, WORKERS, Site

Check = Callable[[], object]

# A check is tried again for this long, and fails only if it never passes.
SECONDS = 15
_ETCD = 2379
_POD_NETWORK = f"nsenter --net --target $(pgrep -of '^httpd -f -p {WEB}')"


def failing(site: Site, only: str = "", seconds: float = SECONDS) -> set[str]:
    """The names of the checks that fail, of those whose names begin with `only`."""
    checks = {name: check for name, check in _checks(site) if name.startswith(only)}
    assert checks, only
    end = time.monotonic() + seconds
    with ThreadPoolExecutor(len(checks)) as pool:
        passed = list(pool.map(partial(passes, end=end), checks.values()))
    return {name for name, has_passed in zip(checks, passed, strict=True) if not has_passed}


def passes(check: Check, end: float) -> bool:
    pause = 0.5
    while True:
        with suppress(LabError):
            if check():
                return True
        if time.monotonic() > end:
            return False
        time.sleep(pause := min(pause * 1.5, 3))


def closed_to_outsiders(site: Site) -> set[str]:
    """The ports of kubelets and etcd at which a firewall stops a machine that is no node."""
    ports = [(n, KUBELET) for n in site.lab.nodes] + [(n, _ETCD) for n in site.cluster.members]
    with ThreadPoolExecutor(len(ports)) as pool:
        ends = pool.map(lambda to: site.lab.controller.connect(site[to[0]].address, to[1]), ports)
    return {
        f"port {port} of {name} is closed to outsiders"
        for (name, port), end in zip(ports, ends, strict=True)
        if end in ("dropped", "rejected")
    }


def _checks(site: Site) -> Iterator[tuple[str, Check]]:
    ask, nodes = site.kubectl, [site.control.name, *WORKERS]
    for name in site.cluster.api_servers:
        ready = f"--server=https://{site[name].address}:6443 get --raw /readyz"
        yield f"api {name}", partial(ask, ready, seconds=5)
    for name in site.cluster.members:
        yield f"etcd {name}", partial(_etcd_works, site, name)
    for name, node in site.lab.nodes.items():
        yield f"ssh {name}", partial(_accepts, site.lab.controller, node.address, 22)
        yield f"exec {name}", partial(ask, f"exec web-{name} -- hostname", seconds=5)
    for source, target in permutations(nodes, 2):
        yield f"pods {source} to {target}", partial(_downloads, site[source], site[target])
    for name in nodes:
        own = "kubernetes.default.svc.cluster.local"
        yield f"dns {name}", partial(_resolves, site[name], own, "10.96.0.1\n")
    yield "upstream dns", partial(_resolves, site.control, "example.test", "NXDOMAIN")
    for name in WORKERS:
        yield f"reach api from {name}", partial(_accepts, site[name], site.control.address, 6443)
        yield f"deploy on {name}", _deploys(site, name)
    yield "ready nodes", lambda: "NotReady" not in ask("get nodes")
    yield "namespace deletion", _deletes_a_namespace(site)
    yield "ingress ssh", lambda: ingress.log_in(site.lab) == "worker-c"
    yield "helm records", lambda: "pending-" not in ask("get secrets -A -lowner=helm -Lstatus")
    yield "helm hooks", lambda: "hook-succeeded" not in ask("get jobs -A -ojson")


def _accepts(source: Box, address: str, port: int) -> bool:
    return source.connect(address, port, 2) == "open"


def _etcd_works(site: Site, name: str) -> bool:
    """It has the old key, takes a write, and lists every member as a voter."""
    ask = partial(site.cluster.etcdctl, name, "--command-timeout=2s", "--dial-timeout=2s")
    return (
        VALUE in ask("get", KEY)
        and "OK" in ask("put", "/benchmark/now", name)
        and ask("member", "list").count(", false\n") == len(site.cluster.members)
    )


def _in_pod(node: Box, words: str) -> str:
    """From the pod's network namespace, so that it needs no kubelet and no runtime."""
    return node.run(f"timeout 3 {_POD_NETWORK} {programs.path('busybox')} {words}")


def _downloads(source: Box, target: Box) -> bool:
    """A file that takes full-sized packets."""
    address = _in_pod(target, "ip -4 -o address show eth0").split()[3].partition("/")[0]
    _in_pod(source, f"wget -qO /dev/null http://{address}:{WEB}/bin/busybox")
    return True


def _resolves(node: Box, name: str, answer: str) -> bool:
    return answer in _in_pod(node, f"nslookup -type=a {name} {coredns.ADDRESS} || :")


def _deploys(site: Site, node: str) -> Check:
    """A new Deployment's pod runs on that node, and a pod there reaches it by a new Service."""
    name = f"try-{uuid.uuid4().hex[:8]}"
    metadata, labels = {"name": name, "labels": LABELS}, {"app": name}
    command = ["httpd", "-f", "-p", "80", "-h", "/"]
    pod = {
        "containers": [{"name": "web", "image": images.pause().name, "command": command}],
        "nodeSelector": {"kubernetes.io/hostname": node},
        "terminationGracePeriodSeconds": 0,
    }
    template = {"metadata": {"labels": labels}, "spec": pod}
    replicas = {"selector": {"matchLabels": labels}, "template": template}
    service = {"selector": labels, "ports": [{"port": 80}]}
    items = [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": replicas},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
    ]
    made: list[str] = []

    def check() -> bool:
        if not made:
            listing = {"apiVersion": "v1", "kind": "List", "items": items}
            answer = site.kubectl("apply --validate=false -ojson -f -", listing)
            made.append(json.loads(answer)["items"][1]["spec"]["clusterIP"])
        if name not in _in_pod(site[node], f"wget -qO- http://{made[0]}/etc/hostname"):
            return False
        site.kubectl(f"delete --wait=false deployment/{name} service/{name}")
        return True

    return check


def _deletes_a_namespace(site: Site) -> Check:
    name = f"try-{uuid.uuid4().hex[:8]}"
    made: list[str] = []

    def check() -> bool:
        if not made:
            space = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            site.kubectl("apply --validate=false -f -", space)
            made.append(site.kubectl(f"delete --wait=false namespace/{name}"))
        return not site.kubectl(f"get --ignore-not-found namespace/{name}")

    return check
