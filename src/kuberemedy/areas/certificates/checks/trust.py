"""Certificates that come from another CA, or that lack a name or a right which is needed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from ipaddress import ip_network

from kuberemedy.areas.certificates.model import uses
from kuberemedy.areas.certificates.model.holder import Fault, Holder, Leaf, host_of
from kuberemedy.areas.certificates.repair import by_hand
from kuberemedy.core.wording import listed
from kuberemedy.kube import x509

_SERVICE_NAMES = ("kubernetes", "kubernetes.default", "kubernetes.default.svc")


def check(node: Holder, servers: Sequence[Holder], now: datetime) -> Iterator[Fault]:
    """`servers` are the control-plane nodes."""
    others = [each for each in servers if each is not node and each.bundle(uses.CA)]
    if foreign := _foreign_ca(node, others):
        yield foreign
        return
    for ca in (uses.CA, uses.ETCD_CA, uses.FRONT_PROXY_CA):
        yield from _signed_by_others(node, ca, servers)
    for leaf in node.leaves:
        if leaf.use.ca and _is_signed(node, leaf, servers):
            yield from _of_the_server(node, leaf, now)
    yield from _at_the_kubelet(node, now)


def _at_the_kubelet(node: Holder, now: datetime) -> Iterator[Fault]:
    leaf = node.leaf(uses.FOR_KUBELETS)
    if not (leaf and leaf.chain and leaf.path in node.facts.named_files):
        return
    subject = leaf.chain[0].subject.rfc4514_string()
    # An API server that has just started refuses everyone for a moment.
    is_administrator = "O=system:masters" in subject or "O=kubeadm:cluster-admins" in subject
    if node.facts.kubelet_status == 403 and not is_administrator:
        yield Fault(
            "certificates.no-rights",
            leaf.name,
            f"The certificate {leaf.name} is for a user with no rights, so {leaf.use.effect}.",
            [f"the kubelet answers Forbidden to {subject}"],
            f"Move {leaf.path} and its key away, and run `kubeadm init phase certs"
            " apiserver-kubelet-client`.",
        )
    is_sound = leaf.stored.key == "matches" and not x509.why_invalid(leaf.chain[0], now)
    is_ca_valid = any(not x509.why_invalid(each, now) for each in node.bundle(uses.CA))
    if node.facts.kubelet_status == 401 and is_sound and is_ca_valid and _is_signed(node, leaf, []):
        yield Fault(
            "certificates.kubelet-refuses",
            "clientCAFile",
            f"The kubelet refuses {leaf.name}, though it is valid, so {leaf.use.effect}.",
            [f"the kubelet answers Unauthorized to {subject}"],
            f"In the kubelet's configuration, set authentication.x509.clientCAFile to {uses.CA}."
            " Then restart the kubelet.",
        )


def _foreign_ca(node: Holder, others: Sequence[Holder]) -> Fault | None:
    own = node.bundle(uses.CA)
    if node.is_server:
        # An inventory may hold several clusters.
        others = [each for each in others if _endpoint(each) == _endpoint(node)]
    alike = [each for each in others if x509.share_a_key(own, each.bundle(uses.CA))]
    is_outvoted = (len(alike) + 1) * 2 <= len(others) + 1 if node.is_server else not alike
    if not (own and others and is_outvoted):
        return None
    hosts = listed(each.host for each in others if each not in alike)
    return Fault(
        "certificates.foreign-ca",
        uses.CA,
        f"The node's {uses.CA} is another CA than that of {hosts}, so they refuse each other.",
        [],
        "If the file was replaced, copy the right one to the node. If the node joined an earlier"
        " cluster, run `kubeadm reset` there, and join it again.",
    )


def _endpoint(node: Holder) -> str:
    config = node.facts.kubeconfigs.get(uses.ADMIN)
    return config.server if config else node.host


def _is_signed(node: Holder, leaf: Leaf, servers: Sequence[Holder]) -> bool:
    trusted = [*node.bundle(leaf.use.ca)]
    if leaf.kubeconfig:
        trusted += (ca for each in servers for ca in each.bundle(uses.CA))
    elif leaf.path == uses.API_SERVER and (kubelets := node.facts.kubeconfigs.get(uses.KUBELET)):
        # A company's CA may sign what the API server presents, and nothing else.
        trusted += x509.from_pem(kubelets.ca)
    return not (leaf.chain and node.bundle(leaf.use.ca)) or bool(
        x509.trust_path(leaf.chain, trusted)
    )


def _signed_by_others(node: Holder, ca: str, servers: Sequence[Holder]) -> Iterator[Fault]:
    if node.facts.named_files and ca not in node.facts.named_files:
        return
    own = [leaf for leaf in node.leaves if leaf.use.ca == ca]
    foreign = [leaf for leaf in own if not _is_signed(node, leaf, servers)]
    if len(foreign) > 2 and len(foreign) * 4 >= len(own) * 3:
        yield Fault(
            "certificates.foreign-ca",
            ca,
            f"The CA {ca} did not sign the node's certificates, so they are refused.",
            [f"not signed by it: {listed(leaf.name for leaf in foreign)}"],
            "The CA was probably replaced. Restore it and its key from another node or a backup.",
        )
        return
    for leaf in foreign:
        yield Fault(
            "certificates.foreign-ca",
            leaf.name,
            f"The certificate {leaf.name} is not signed by {ca}, so {leaf.use.effect}.",
            [f"{leaf.path}: issued by another CA, named {leaf.chain[0].issuer.rfc4514_string()}"],
            by_hand.FIX,
            renew=[leaf],
            risk=f"This cluster's CA will sign for {leaf.chain[0].subject.rfc4514_string()}",
        )


def _of_the_server(node: Holder, leaf: Leaf, now: datetime) -> Iterator[Fault]:
    """A kubeconfig must also trust the server that it names."""
    config, real = leaf.kubeconfig, node.bundle(uses.CA)
    if not (config and real and (trusted := x509.from_pem(config.ca))):
        return
    served = x509.from_pem(config.served)
    is_stale = x509.is_expired(x509.best_of(trusted, now), now) and not x509.is_expired(
        x509.best_of(real, now), now
    )
    is_other = not x509.share_a_key(trusted, real) and bool(
        served and x509.trust_path(served, real)
    )
    if is_stale or is_other:
        state = (
            "an expired copy of the cluster's CA" if is_stale else "another CA than the cluster's"
        )
        yield Fault(
            "certificates.foreign-ca",
            leaf.name,
            f"{leaf.name} trusts {state}, so {leaf.use.effect}.",
            [leaf.path],
            f"`kuberemedy fix` puts {uses.CA} into it, with a new certificate.",
            renew=[leaf],
        )


def names(server: Holder, everyone: Sequence[Holder], endpoint: str) -> Iterator[Fault]:
    """`endpoint` is the operator's own server, if it was refused for its certificate."""
    leaf = server.leaf(uses.API_SERVER)
    if leaf is None or leaf.certificate is None or not server.facts.api_server:
        return
    users: dict[str, list[str]] = {}
    for name, user in _names_in_use(server, everyone, endpoint):
        if name and not x509.is_for(leaf.certificate, name):
            users.setdefault(name, []).append(user)
    has = listed([*x509.dns_names(leaf.certificate), *x509.addresses(leaf.certificate)])
    for name, some in users.items():
        # Pods call the Service by its name too.
        also = [
            n for n in _SERVICE_NAMES if "pods" in some and not x509.is_for(leaf.certificate, n)
        ]
        yield Fault(
            "certificates.name-missing",
            name,
            f"The certificate apiserver.crt is not valid for {name}, so clients that use that"
            " address refuse the API server.",
            [f"used by {listed(some, 3)}", f"it is valid for {has or 'no name'}"],
            f"If {name} is right, `kuberemedy fix` adds it. Add it to apiServer.certSANs in the"
            " ConfigMap kubeadm-config too.",
            renew=[leaf],
            names=[name, *also],
            risk=f"The API server will be trusted as {listed([name, *also])}",
        )


def _names_in_use(
    server: Holder, everyone: Sequence[Holder], endpoint: str
) -> Iterator[tuple[str, str]]:
    own = x509.from_pem(server.facts.served)[:1] + server.bundle(uses.API_SERVER)[:1]
    for node in everyone:
        for leaf in node.leaves:
            if not (config := leaf.kubeconfig):
                continue
            host = host_of(config.server)
            # Behind a balancer, only a handshake shows who answers.
            is_here = host in server.own_names and (node is server or not host.startswith("127."))
            if is_here or any(each in own for each in x509.from_pem(config.served)[:1]):
                yield config.server_name or host, f"{leaf.name} on {node.host}"
    if (
        advertised := host_of(server.facts.api_server)
    ) in server.facts.addresses and advertised != "127.0.0.1":
        yield advertised, "its own --advertise-address"
    with suppress(ValueError, IndexError):
        yield str(ip_network(server.facts.service_range.partition(",")[0], strict=False)[1]), "pods"
    if (host := host_of(endpoint)) and not any(
        x509.is_for(each, host) for node in everyone for each in node.bundle(uses.API_SERVER)[:1]
    ):
        yield host, "your kubeconfig"
