"""One node's certificates, each with its use."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import urlsplit

from kuberemedy.areas.certificates.model import uses
from kuberemedy.areas.certificates.model.facts import Facts, Kubeconfig, Stored
from kuberemedy.areas.certificates.model.uses import Use
from kuberemedy.core import findings
from kuberemedy.kube import x509
from kuberemedy.kube.x509 import Certificate

_KUBESPRAYS_ETCD = "/etc/ssl/etcd/ssl/"


@dataclass(frozen=True, eq=False)
class Leaf:
    path: str
    use: Use
    stored: Stored

    @cached_property
    def chain(self) -> list[Certificate]:
        return x509.from_pem(self.stored.pem)

    @property
    def certificate(self) -> Certificate | None:
        return self.chain[0] if self.chain else None

    @property
    def kubeconfig(self) -> Kubeconfig | None:
        return self.stored if isinstance(self.stored, Kubeconfig) else None

    @property
    def name(self) -> str:
        is_kubeadms = self.path in uses.KUBEADM
        return (
            self.path.removeprefix(f"{uses.PKI}/").removeprefix("/etc/kubernetes/")
            if is_kubeadms
            else self.path
        )


@dataclass(frozen=True, eq=False)
class Holder:
    host: str
    facts: Facts
    is_server: bool
    clock_offset: float | None = None
    selected: bool = True

    def bundle(self, path: str) -> list[Certificate]:
        return self._bundles.get(path, [])

    @cached_property
    def _bundles(self) -> dict[str, list[Certificate]]:
        return {path: x509.from_pem(each.pem) for path, each in self.facts.files.items()}

    @cached_property
    def authorities(self) -> list[str]:
        """The paths of the CAs that are in use."""
        found = (p for p, some in self._bundles.items() if some and x509.is_ca(some[0]))
        return [path for path in found if path != uses.KUBELET_SERVING and self._is_in_use(path)]

    @cached_property
    def leaves(self) -> list[Leaf]:
        """The most important first."""
        return sorted(self._leaves(), key=lambda leaf: [*uses.KUBEADM, leaf.path].index(leaf.path))

    def leaf(self, path: str) -> Leaf | None:
        return next((each for each in self.leaves if each.path == path), None)

    @property
    def own_names(self) -> set[str]:
        return {*self.facts.addresses, self.facts.node_name, self.host.lower()}

    def _leaves(self) -> Iterator[Leaf]:
        for path, stored in self.facts.files.items():
            is_other = self._is_in_use(path) and self.bundle(path) and path not in self.authorities
            if path in uses.KUBEADM or is_other:
                yield Leaf(path, uses.KUBEADM.get(path, uses.OTHER), stored)
        for path, config in self.facts.kubeconfigs.items():
            is_operators = path.endswith("/.kube/config")
            if not config.has_certificate or (
                is_operators and not self._is_of_this_cluster(config)
            ):
                continue
            use = uses.OPERATORS if is_operators else uses.KUBEADM.get(path, uses.OTHER)
            is_spare = use.ca and path != uses.KUBELET and not self.is_server
            yield Leaf(path, uses.SPARE if is_spare else use, config)

    def _is_of_this_cluster(self, config: Kubeconfig) -> bool:
        own = [each for path, each in self.facts.kubeconfigs.items() if path in uses.KUBEADM]
        has_its_ca = x509.share_a_key(x509.from_pem(config.ca), self.bundle(uses.CA))
        return has_its_ca or any(each.server == config.server for each in own)

    def _is_in_use(self, path: str) -> bool:
        """People leave old certificates beside the real ones."""
        if path.startswith("/etc/kubernetes/"):
            known = (uses.CA, uses.ETCD_CA, uses.FRONT_PROXY_CA, *self.facts.named_files)
            return path in known or (path.startswith("/etc/kubernetes/ssl/") and "old" not in path)
        if path.startswith(_KUBESPRAYS_ETCD):
            # The first etcd node keeps every node's, also of nodes that are gone.
            stem = posixpath.basename(path).removesuffix(".pem")
            return stem == "ca" or stem.partition("-")[2].lower() in self.own_names
        if path.startswith("/var/lib/kubelet/"):
            return path == uses.KUBELET_ROTATED_SERVING
        return "/temporary-certs/" not in path


def host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


@dataclass(frozen=True, kw_only=True)
class Fault(findings.Fault):
    # The repair: new certificates for these, with any further names, and restarts.
    renew: list[Leaf] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    restart: list[str] = field(default_factory=list)
    # Files that a program makes again when it starts.
    remove: list[str] = field(default_factory=list)
    # Why the repair needs --allow.
    risk: str = ""

    @property
    def has_repair(self) -> bool:
        return bool(self.renew or self.restart)
