"""A real cluster on a lab's nodes, laid out by kubeadm's own phases."""

import json
import re
import shlex
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from lab import images, kubeadm_config, kubelets, programs
from lab.boxes import Box, LabError
from lab.cgroups import Cgroups
from lab.cluster import Lab

ETCD_MANIFEST = "/etc/kubernetes/manifests/etcd.yaml"
_PKI = "/etc/kubernetes/pki"
_CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
_ETCD_CERTIFICATES = (
    "etcd-server", "etcd-peer", "etcd-healthcheck-client", "apiserver-etcd-client",
)  # fmt: skip
_ETCDCTL = (
    f"ETCDCTL_API=3 ETCDCTL_CACERT={_PKI}/etcd/ca.crt"
    f" ETCDCTL_CERT={_PKI}/etcd/healthcheck-client.crt"
    f" ETCDCTL_KEY={_PKI}/etcd/healthcheck-client.key"
)
_CLEAR_ETCD = """find /etc/kubernetes/manifests -type f -delete
for comm in $(grep -lsx etcd /proc/[0-9]*/comm); do kill -9 $(echo $comm | cut -d/ -f3) || :; done
"""
_PATIENCE_SECONDS = 180


class Kubeadm:
    """`Kubeadm(lab)` returns when the cluster is up, which then lasts as long as the lab.

    Every node runs containerd and a kubelet, and those of the group `etcd` run a member. With
    `api_servers=0` the kubelets are standalone, unless `stuck_kubelets` gives them a kubeconfig
    that names an API server which never answers.
    """

    def __init__(
        self,
        lab: Lab,
        etcd: str = "3.5",
        api_servers: int = 1,
        *,
        kube_proxy: bool = False,
        stuck_kubelets: bool = False,
    ) -> None:
        self.lab = lab
        self.members = self._group("etcd")
        self.api_servers = self._group("kube_control_plane")[:api_servers]
        if not self.members or len(set(self.api_servers) & set(self.members)) != api_servers:
            raise LabError(f"It takes an etcd node, and {api_servers} in kube_control_plane too")
        if (kube_proxy and not api_servers) or (stuck_kubelets and api_servers):
            raise LabError("kube_proxy needs an API server, and stuck_kubelets needs none")
        self._etcd_version, self._formed = etcd, count(20001)
        self.etcd_image = images.etcd(etcd).name
        self._first = lab[(self.api_servers or self.members)[0]]
        self._standalone = not api_servers and not stuck_kubelets
        self._images = [images.pause(), images.etcd(etcd)]
        for image in self._images:
            image.archive()
        self._cgroups = Cgroups(lab)

        _on_each(lab.nodes, self._install)
        self._make_authorities()
        _on_each(lab.nodes, self._start)
        # Forming etcd is mostly waiting, so the rest is made ready meanwhile.
        with ThreadPoolExecutor() as pool:
            meanwhile = [pool.submit(self._prepare_control_plane)]
            if kube_proxy:
                meanwhile.append(pool.submit(self.load, images.kube_proxy(lab.backend)))
            self._form_etcd()
        for each in meanwhile:
            each.result()
        if api_servers:
            self._form_kubernetes(kube_proxy)

    def prepare_etcd_node(self, name: str) -> str:
        """Gives a node etcd's certificates. It returns kubeadm's manifest, which lists only it."""
        self._certify_etcd(self.lab[name])
        return self.etcd_manifest(name)

    def etcd_manifest(self, name: str, flags: Mapping[str, str] | None = None) -> str:
        """What kubeadm would write on that node, with those flags. Nothing is installed."""
        # In mounts of its own, since kubeadm also makes the data folder.
        aside = f"""mount -t tmpfs none /etc/kubernetes; mount -t tmpfs none /var/lib
            kubeadm init phase etcd local --config /dev/stdin >&2; cat {ETCD_MANIFEST}"""
        node = self.lab[name]
        text = node.run(f"unshare --mount sh -ec {shlex.quote(aside)}", self._config(node, flags))
        if self._etcd_version == "3.4":
            return re.sub(r"path: /(livez|readyz)", "path: /health", text)
        return text

    def form(self, flags: Mapping[str, str] | None = None) -> None:
        """A new, empty etcd, whatever state the members were in. There must be no API server."""
        urls = (f"{name}=https://{self.lab[name].address}:2380" for name in self.members)
        # A pod with other flags is a new one, so the kubelet does not back off from it.
        new = {"initial-cluster": ",".join(urls), "snapshot-count": str(next(self._formed))}

        def clear(name: str) -> None:
            self.lab[name].run(_CLEAR_ETCD)
            self._retry(name, lambda: self.lab[name].run('[ -z "$(ls /var/lib/kubelet/pods)" ]'))
            self.lab[name].run("rm -rf /var/lib/etcd* /var/lib/kuberemedy /var/log/pods/*")

        _on_each(self.members, clear)
        _on_each(self.members, lambda name: self._install_etcd(name, {**new, **(flags or {})}))
        _on_each(self.members, self.wait_for_etcd)

    def etcdctl(self, name: str, *arguments: str, check: bool = True) -> str:
        """Run on that node, with its certificates, and by default against its own member."""
        command = shlex.join([str(programs.path("etcdctl")), *arguments])
        if not any(argument.startswith("--endpoints") for argument in arguments):
            command = f"ETCDCTL_ENDPOINTS=https://127.0.0.1:2379 {command}"
        return self.lab[name].run(f"{_ETCDCTL} {command}", check=check)

    def kubectl(self, *arguments: str, stdin: str = "", check: bool = True) -> str:
        """Run on the first API server's node, as the cluster's administrator."""
        command = shlex.join(["kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", *arguments])
        return self._first.run(f"HOME=/run/home/root {command}", stdin, check=check)

    def wait_for_etcd(self, name: str, seconds: float = _PATIENCE_SECONDS) -> None:
        """Until that node's member serves a read that needs the quorum."""
        self._retry(name, lambda: self._probed(name, "endpoint", "health"), seconds)

    def apply(self, *objects: Mapping[str, object]) -> None:
        listing = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "--validate=false", "-f", "-", stdin=json.dumps(listing))

    def load(self, image: images.Image, *nodes: str) -> None:
        """Makes an image available on those nodes, or else on all."""
        image.archive()
        _on_each(nodes or self.lab.nodes, lambda name: kubelets.load(self.lab[name], image))

    def phases(self, name: str, *phases: str) -> None:
        """Runs further phases of `kubeadm init` on that node."""
        self._phases(self.lab[name], *phases)

    def _group(self, group: str) -> list[str]:
        return [name for name, groups in self.lab.groups.items() if group in groups]

    def _config(self, node: Box, etcd_flags: Mapping[str, str] | None = None) -> str:
        return kubeadm_config.text(node, self._first, self.etcd_image, etcd_flags or {})

    def _phases(self, node: Box, *phases: str) -> None:
        for phase in phases:
            node.run(f"kubeadm init phase {phase} --config /dev/stdin", self._config(node))

    def _install(self, name: str) -> None:
        self._cgroups.give_to(self.lab[name])
        kubelets.install(self.lab[name])

    def _make_authorities(self) -> None:
        self._phases(self._first, "certs etcd-ca")
        if not self._standalone:
            self._phases(self._first, "certs ca")
        if self.api_servers:
            self._phases(self._first, "certs front-proxy-ca")
            self._first.run("kubeadm init phase certs sa")

    def _share(self, node: Box, files: str) -> None:
        if node is not self._first:
            packed = self._first.run(f"tar -cC {_PKI} {files} | base64")
            node.run(f"mkdir -p {_PKI}; base64 -d | tar -xC {_PKI}", packed)

    def _certify_etcd(self, node: Box) -> None:
        self._share(node, "etcd/ca.crt etcd/ca.key")
        if not self._standalone:
            # Where ca.crt has no key beside it, kubeadm signs nothing, not even for etcd.
            self._share(node, "ca.crt ca.key")
        self._phases(node, *(f"certs {name}" for name in _ETCD_CERTIFICATES))

    def _start(self, name: str) -> None:
        node = self.lab[name]
        if name in self.members:
            self._certify_etcd(node)
        if not self._standalone:
            self._share(node, "ca.crt ca.key")
            self._phases(node, "kubeconfig kubelet")
            if name not in self.api_servers:
                # The phase takes every node for one that has an API server of its own.
                server = f"s|server: .*|server: https://{self._first.address}:6443|"
                node.run(f"sed -i '{server}' /etc/kubernetes/kubelet.conf")
            if name not in self.members:
                node.run(f"rm {_PKI}/ca.key")
        for image in self._images:
            kubelets.load(node, image)
        if name in self.members or not self.api_servers:
            kubelets.start(node, standalone=self._standalone)

    def _form_etcd(self) -> None:
        """As `kubeadm join` does it: each further member is a learner first."""
        first = self.members[0]
        self._install_etcd(first, {})
        self.wait_for_etcd(first)
        for size, name in enumerate(self.members[1:], 2):
            self.join_etcd(name, self.members[:size])

    def _install_etcd(self, name: str, flags: Mapping[str, str]) -> None:
        self.lab[name].run("mkdir -p -m 700 /var/lib/etcd")
        kubelets.write(self.lab[name], ETCD_MANIFEST, self.etcd_manifest(name, flags), "600")

    def join_etcd(self, name: str, members: Sequence[str]) -> None:
        """`members` is the whole list, with this node in it."""

        def member(*arguments: str) -> str:
            return self._retry(name, lambda: self.etcdctl(members[0], "member", *arguments))

        urls = {each: f"https://{self.lab[each].address}:2380" for each in members}
        added = member("add", name, "--learner", f"--peer-urls={urls[name]}", "-w", "json")
        everyone = ",".join(f"{each}={url}" for each, url in urls.items())
        self._install_etcd(name, {"initial-cluster": everyone, "initial-cluster-state": "existing"})
        member("promote", f"{json.loads(added)['member']['ID']:x}")
        self.wait_for_etcd(name)

    def _probed(self, name: str, *arguments: str) -> str:
        # etcdctl would wait out its timeout, and back off, on a port that is still closed.
        self.lab[name].run("ss -Hltn 'sport = :2379' | grep -q .")
        return self.etcdctl(name, "--command-timeout=2s", *arguments)

    def _form_kubernetes(self, kube_proxy: bool) -> None:
        _on_each(self.api_servers, self._start_control_plane)
        # Started any sooner, these would back off from the API server.
        for name in self.lab.nodes.keys() - self.members:
            kubelets.start(self.lab[name], standalone=False)
        self._phases(self._first, "upload-config all")
        networks = {name: self._pod_network(name) for name in self.lab.nodes}
        for name, node in self.lab.nodes.items():
            others = {self.lab[n].address: pods for n, pods in networks.items() if n != name}
            kubelets.connect_pods(node, networks[name], others)
        for name in self.api_servers:
            self._phases(self.lab[name], "mark-control-plane")
        patience = f"--timeout={_PATIENCE_SECONDS}s"
        if kube_proxy:
            self._phases(self._first, "addon kube-proxy")
        self.kubectl("wait", "--for=condition=Ready", "nodes", "--all", patience)
        self.kubectl("wait", "--for=create", "serviceaccount/default", patience)
        if kube_proxy:
            _on_each(self.lab.nodes, self._wait_for_kube_proxy)

    def _wait_for_kube_proxy(self, name: str) -> None:
        has_synced = "iptables -t nat -S KUBE-SERVICES | grep -q default/kubernetes"
        self._retry(name, lambda: self.lab[name].run(has_synced))

    def _prepare_control_plane(self) -> None:
        for name in self.api_servers:
            for program in _CONTROL_PLANE:
                self.load(images.kubernetes(program), name)
            self._share(self.lab[name], "front-proxy-ca.crt front-proxy-ca.key sa.key sa.pub")
            self._phases(self.lab[name], "certs all", "kubeconfig all")

    def _start_control_plane(self, name: str) -> None:
        node = self.lab[name]
        self._phases(node, "control-plane all")
        ready = "HOME=/run/home/root kubectl --kubeconfig=/etc/kubernetes/super-admin.conf"
        ready += f" --server=https://{node.address}:6443 get --raw /readyz"
        self._retry(name, lambda: node.run(f"ss -Hltn 'sport = :6443' | grep -q .; {ready}"))

    def _pod_network(self, name: str) -> str:
        ask = ("wait", f"node/{name}", "--for=jsonpath={.spec.podCIDR}")
        return self._retry(name, lambda: self.kubectl(*ask, "-o=jsonpath={.spec.podCIDR}"))

    def _retry(
        self, name: str, attempt: Callable[[], str], seconds: float = _PATIENCE_SECONDS
    ) -> str:
        give_up = time.monotonic() + seconds
        while True:
            try:
                return attempt()
            except LabError as error:
                if time.monotonic() > give_up:
                    logs = "tail -n 8 /var/log/kubelet.log /var/log/pods/*/*/*.log"
                    raise LabError(f"{error}\n{self.lab[name].run(logs, check=False)}") from None
            time.sleep(0.2)


def _on_each(names: Iterable[str], work: Callable[[str], None]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, names))
