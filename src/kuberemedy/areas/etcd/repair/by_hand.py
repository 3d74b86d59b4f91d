"""The exact steps for what kuberemedy does not do itself."""

import posixpath
import re
from collections.abc import Sequence
from shlex import quote

from kuberemedy.areas.etcd.model.facts import Listed
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.partitions import Partition
from kuberemedy.areas.etcd.model.startup.settings import PEER_URLS
from kuberemedy.areas.etcd.model.startup.version import Version

HAS_LEARNERS = Version(3, 4)
_PKI = "/etc/kubernetes/pki/etcd"
# kubeadm replaces no certificate, and makes none beside a cluster CA whose key is missing.
_DRAFTS = "/etc/kubernetes/new-pki"


def whole_list(member: Member, others: Sequence[Listed]) -> str:
    entries = [f"{entry.name}={url}" for entry in others for url in entry.peer_urls]
    return ",".join(sorted(entries + [f"{member.settings.name}={u}" for u in member.peer_urls]))


def join(member: Member, listed: Sequence[Listed]) -> str:
    if member.distribution:
        return member.distribution.rejoin
    entry = member.entry_in(listed)
    return _joining(
        Listed(name=member.settings.name, peer_urls=member.peer_urls),
        member.version,
        data=member.data or member.settings.data_dir,
        replaces=(entry.id or "ID") if entry else "",
        whole=whole_list(member, [each for each in listed if each is not entry]),
    )


def join_from_log(lines: Sequence[str], version: Version | None) -> str:
    found = re.search(r"([\w.-]+)=(https?://[^\s,\"]+)", re.sub(r"--[\w-]+=", "", " ".join(lines)))
    advertised = re.search(r"advertise-peer-urls=(https?://[^\s\"]+)", " ".join(lines))
    own = Listed(
        name=found[1] if found else "NAME", peer_urls=[advertised[1] if advertised else "URL"]
    )
    return _joining(own, version, data="DATA_DIR", replaces="", whole="THE_LIST_THAT_IT_PRINTED")


def _joining(own: Listed, version: Version | None, *, data: str, replaces: str, whole: str) -> str:
    has_learners = version is None or version >= HAS_LEARNERS
    add = f"etcdctl member add {quote(own.name)} --peer-urls={quote(','.join(own.peer_urls))}"
    steps = [
        "On a healthy member: etcdctl snapshot save /root/etcd-before-join.db",
        f"On {own.name}: stop etcd. For a static pod, move its manifest out of the folder.",
        f"On {own.name}, if it is there: mv {quote(data)}/member {quote(data)}.set-aside",
        *([f"On a healthy member: etcdctl member remove {quote(replaces)}"] if replaces else []),
        f"On a healthy member: {add}{' --learner' if has_learners else ''}",
        f"Start etcd again, with --initial-cluster={whole} and --initial-cluster-state=existing.",
    ]
    if has_learners:
        steps.append("On a healthy member, until it succeeds: etcdctl member promote NEW_ID")
        head = "`kuberemedy fix -i INVENTORY` joins it, first as a learner. To do it by hand:"
    else:
        head = (
            f"etcd {version} has no learners, so join it by hand, with ETCDCTL_API=3. It is a voter"
            " as soon as it is added. In a cluster of one, nothing can be written until it runs."
        )
    return "\n".join([head, *_numbered(steps)])


def lost_quorum(partition: Partition) -> str:
    survivor = max(partition.members, key=lambda m: (m.view.revision or 0) if m.view else 0)
    if survivor.distribution:
        return f"if those servers will never return, and are off: {survivor.distribution.reset}"
    if survivor.container:
        return (
            "if those members will never return, `kuberemedy fix` with --allow continues without"
            " them. That loses every write that only they had."
        )
    data = survivor.settings.data_dir
    steps = [
        "Stop etcd on every other node.",
        f"On {survivor.host}: cp -a {quote(data)} {quote(data)}.before-force",
        f"On {survivor.host}: add --force-new-cluster to etcd's flags, and restart it.",
        "When `etcdctl member list` shows it alone, remove that flag again.",
        "Restart every API server, and join the other members again.",
    ]
    head = (
        f"if those members will never return, continue with {survivor.host} alone. That loses"
        " every write that had not reached it:"
    )
    return "\n".join([head, *_numbered(steps)])


def removal(partition: Partition, entry: Listed, *, is_gone: bool) -> str:
    member = partition.members[0]
    if member.distribution:
        return "run `kubectl delete node NAME`, which also removes the member."
    if is_gone:
        return (
            f"`kuberemedy fix` removes it, with --allow {quote(f'etcd.member-unreachable:{entry}')}"
        )
    return f"run on a healthy member: etcdctl member remove {entry.id}"


def certificates(member: Member, source: str | None) -> str:
    """`source` is a node that has the cluster's CA."""
    if member.distribution:
        return member.distribution.certificates
    if member.unit and _PKI not in member.settings.value("cert-file"):
        return f"Make new certificates for {member.host}, with the tool that installed etcd."
    folder = posixpath.dirname(member.on_host(member.settings.value("cert-file")) or "")
    if posixpath.basename(folder) != "etcd":
        folder = _PKI
    address = next((url.host for url in member.settings.urls(PEER_URLS)), "ADDRESS")
    version = "apiVersion: kubeadm.k8s.io/v1beta4"
    lines = [
        *(version, "kind: InitConfiguration", f"localAPIEndpoint: {{advertiseAddress: {address}}}"),
        *(f"nodeRegistration: {{name: {member.settings.name}}}", "---"),
        *(version, "kind: ClusterConfiguration", f"certificatesDir: {_DRAFTS}"),
    ]
    config, place = f"{_DRAFTS}/kubeadm.yaml", quote(folder)
    commands = [
        f"mkdir -p {_DRAFTS}/etcd && cp -p {place}/ca.crt {place}/ca.key {_DRAFTS}/etcd/",
        f"printf '%s\\n' {' '.join(map(_always_quoted, lines))} > {config}",
        *(
            f"kubeadm init phase certs etcd-{name} --config {config}"
            for name in ("server", "peer", "healthcheck-client")
        ),
        f"cp -p --backup=numbered {_DRAFTS}/etcd/[hps]* {place}/ && rm -r {_DRAFTS}",
    ]
    where = f"Run on {member.host}"
    if source:
        where = f"Copy ca.crt and ca.key from {source}:{_PKI} to {member.host}:{folder}. Run there"
    return "\n".join(
        [f"{where} (with v1beta3 before kubeadm 1.31):", *(f"  {c}" for c in commands)]
    )


def _always_quoted(line: str) -> str:
    return "'" + line.replace("'", "'\\''") + "'"


def _numbered(steps: Sequence[str]) -> list[str]:
    return [f"  {number}. {step}" for number, step in enumerate(steps, 1)]
