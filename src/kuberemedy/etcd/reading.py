"""Finds the members in a snapshot's nodes, and in pasted files."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kuberemedy import inventory, storage
from kuberemedy.etcd.facts import Facts, Process, Stated
from kuberemedy.etcd.member import Member, etcd_container
from kuberemedy.snapshot import Document, Node
from kuberemedy.staticpod.folder import read_folder
from kuberemedy.staticpod.manifest import ManifestError

_RUNS_ETCD = re.compile(
    r"""image["']?:\s*["']?[^\s"']*\betcd|^\s*-\s+["']?(\S*/)?etcd["']?\s*$""", re.MULTILINE
)
_KIND = re.compile(r"""(?:^|^\s{1,4}(?=")|\A\s*\{.*?)["']?kind["']?:\s*["']?(\w+)""", re.MULTILINE)
_CONFIG_KEY = re.compile(
    r"""^\s{0,4}["']?(data-dir|listen-(?:client|peer)-urls|initial-cluster)["']?:\s""", re.MULTILINE
)


@dataclass
class Found:
    members: list[Member] = field(default_factory=list)
    # By host, the files that the kubelet would refuse.
    broken: dict[str, list[ManifestError]] = field(default_factory=dict)
    # By host, why nothing is known of its etcd.
    unread: dict[str, str] = field(default_factory=dict)
    # Nodes meant for etcd that have data, and nothing that runs it.
    abandoned: dict[str, Facts] = field(default_factory=dict)


def is_manifest(text: str) -> bool:
    """Also one that does not parse."""
    has_containers = "containers" in text and re.search(r"\bcontainers\b", text)
    is_pod = has_containers and set(_KIND.findall(text)) <= {"Pod"}
    return bool(is_pod and _RUNS_ETCD.search(text))


def is_config_file(text: str) -> bool:
    return len(set(_CONFIG_KEY.findall(text))) > 1 and not _KIND.search(text)


def is_for_etcd(node: Node) -> bool:
    return bool(inventory.roles(node.groups) & {"etcd", "control-plane"})


def from_nodes(nodes: Mapping[str, Node]) -> Found:
    found = Found()
    for host, node in nodes.items():
        facts = storage.typed(node.facts.get("etcd", {}), Facts, f"The etcd facts of {host}")
        if node.error or facts.problem:
            found.unread[host] = node.error or facts.problem
            continue
        members = list(_static_pods(Member(host=host, facts=facts, selected=node.selected), found))
        taken = [member.process for member in members]
        # Elsewhere, an etcd that is no static pod belongs to some application.
        members += [
            Member(host=host, facts=facts, process=process, selected=node.selected)
            for process in facts.processes
            if process not in taken
            and (process.is_in_static_pod or (is_for_etcd(node) and not process.pod_uid))
        ]
        if not members and facts.stores and (is_for_etcd(node) or host in found.broken):
            found.abandoned[host] = facts
        found.members += members
    return found


def from_documents(documents: Sequence[Document], stated: Stated) -> Found:
    found = Found()
    configs = {each.name: each.text for each in documents if is_config_file(each.text)}
    folders: dict[tuple[str, str], dict[str, str]] = {}
    for document in documents:
        if is_manifest(document.text):
            folders.setdefault(_folder_of(document), {})[document.name] = document.text
    for manifests in folders.values():
        facts = Facts(manifests=manifests, configs=configs, addresses=stated.addresses)
        blank = Member(host=posixpath.basename(min(manifests)), facts=facts, stated=stated.etcd)
        for member in _static_pods(blank, found):
            is_named = member.settings.is_set("name") and member.settings.is_known("name")
            found.members.append(replace(member, host=member.settings.name) if is_named else member)
    used = {posixpath.basename(m.settings.config_file or "") for m in found.members}
    for name in (each for each in configs if posixpath.basename(each) not in used):
        facts = Facts(configs=configs, addresses=stated.addresses)
        process = Process([f"--config-file={name}"])
        host = posixpath.basename(name)
        found.members.append(Member(host=host, facts=facts, process=process, stated=stated.etcd))
    return found


def _folder_of(document: Document) -> tuple[str, str]:
    """Outside a kubelet's own folder, files that name different members are different nodes'."""
    folder = posixpath.dirname(document.name)
    name = re.search(r"--name=(\S+)", document.text)
    return folder, name[1] if name and not folder.endswith("manifests") else ""


def _static_pods(blank: Member, found: Found) -> Iterator[Member]:
    facts = blank.facts
    folder = read_folder(facts.manifests, **facts.downward)
    if folder.broken:
        found.broken[blank.host] = list(folder.broken.values())
    pods = [each for each in folder.pods if etcd_container(each.pod)]
    prefixes = [f"{each.pod.namespace}_{each.pod.name}-" for each in pods]
    for definition, prefix in zip(pods, prefixes, strict=True):
        longer = [other for other in prefixes if other != prefix and other.startswith(prefix)]
        pattern = "".join(f"(?!{re.escape(other)})" for other in longer) + re.escape(prefix)
        member = replace(
            blank,
            file=definition.file,
            text=facts.manifests[definition.file],
            strays=definition.strays,
            effective_file=definition.effective_file,
            logs_pattern=pattern,
            is_beside_broken_file=bool(folder.broken),
        )
        yield replace(member, process=_process_of(member, is_alone=len(pods) == 1))


def _process_of(member: Member, *, is_alone: bool) -> Process | None:
    uids = {*member.stated_uids, *(pod.uid for pod in member.pods)}
    own = [
        process
        for process in member.facts.processes
        if process.pod_uid in uids or (is_alone and process.is_in_static_pod)
    ]
    # Two run at once only while a new one fails on the old one's ports.
    return max(own, key=lambda process: bool(process.store), default=None)
