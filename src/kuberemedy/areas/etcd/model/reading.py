"""Finds the members in a snapshot's nodes, and in pasted files."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kuberemedy.areas.etcd.model import pasted_units, services
from kuberemedy.areas.etcd.model.facts import Facts, Process, Stated
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.startup.settings import Settings
from kuberemedy.core import storage
from kuberemedy.core.snapshot import Document, Node
from kuberemedy.inputs import inventory
from kuberemedy.inputs.documents import is_kubectl_list
from kuberemedy.kube.staticpod import pod_files
from kuberemedy.kube.staticpod.manifest import ManifestError

_IN_KUBELETS_FOLDER = re.compile(r"(^|/)kubernetes/manifests/[^/]+\Z")
_CONFIG_KEY = re.compile(
    r"""^\s{0,4}["']?(data-dir|listen-(?:client|peer)-urls|initial-cluster)["']?:\s""", re.MULTILINE
)


@dataclass
class Found:
    members: list[Member] = field(default_factory=list)
    # By host, for every node that was read.
    facts: dict[str, Facts] = field(default_factory=dict)
    # By host, the files that the kubelet would refuse.
    broken: dict[str, list[ManifestError]] = field(default_factory=dict)
    # By host, why nothing is known of its etcd.
    unread: dict[str, str] = field(default_factory=dict)
    # Nodes meant for etcd that have data, but no manifest and no process.
    abandoned: dict[str, Facts] = field(default_factory=dict)
    # By host, the files that the kubelet would refuse, and that no repair of etcd waits for.
    ignored: dict[str, list[ManifestError]] = field(default_factory=dict)
    # The hosts of the group `etcd` that have no member, though the nodes hold a cluster.
    lacking: list[str] = field(default_factory=list)


def is_config_file(text: str) -> bool:
    if is_kubectl_list(text):
        return False
    return len(set(_CONFIG_KEY.findall(text))) > 1 and not pod_files.KIND.search(text)


def is_for_etcd(node: Node) -> bool:
    return bool(inventory.roles(node.groups) & {"etcd", "control-plane"})


def from_nodes(nodes: Mapping[str, Node]) -> Found:
    found, is_joined = Found(), False
    for host, node in nodes.items():
        facts = storage.typed(node.facts.get("etcd", {}), Facts, f"The etcd facts of {host}")
        if node.error or facts.problem:
            found.unread[host] = node.error or facts.problem
            continue
        found.facts[host] = facts
        blank = Member(host=host, facts=facts, selected=node.selected)
        members = _static_pods(blank, found)
        members += services.of(blank, inventory.roles(node.groups), is_taken=bool(members))
        taken = [member.process for member in members]
        # Elsewhere, any other etcd belongs to some application.
        members += [
            Member(host=host, facts=facts, process=process, selected=node.selected)
            for process in facts.processes
            if process not in taken
            and (process.is_in_static_pod or (is_for_etcd(node) and not process.pod_uid))
        ]
        if not members and facts.stores and (is_for_etcd(node) or host in found.broken):
            found.abandoned[host] = facts
        found.members += members
        is_joined |= bool(facts.is_joined or members or host in found.abandoned)
        if facts.mistyped:
            found.ignored[host] = [_mistyped(*each) for each in facts.mistyped.items()]
        is_meant = "etcd" in inventory.roles(node.groups) and "etcd" in node.facts
        if is_meant and not members and host not in found.broken:
            found.lacking.append(host)
    return found if is_joined else replace(found, lacking=[])


def _mistyped(file: str, header: Mapping[str, str]) -> ManifestError:
    key, right = ("kind", "Pod") if header.get("kind") != "Pod" else ("apiVersion", "v1")
    return ManifestError(
        file, None, f"{key} must be {right}, and is {header.get(key) or 'missing'}"
    )


def from_documents(documents: Sequence[Document], stated: Stated) -> Found:
    found = Found()
    configs = {each.name: each.text for each in documents if is_config_file(each.text)}
    folders: dict[tuple[str, str], dict[str, str]] = {}
    # By name, since a snapshot may hold the excerpts already.
    every = {document.name: document for document in documents}
    for document in documents:
        for excerpt in pod_files.excerpts(Member, document):
            every.setdefault(excerpt.document.name, excerpt.document)
            if not excerpt.is_first and _IN_KUBELETS_FOLDER.search(document.name):
                cause = "the kubelet reads only a file's first document, and no list"
                error = ManifestError(document.name, None, cause)
                found.ignored[posixpath.basename(document.name)] = [error]
    for document in every.values():
        if pod_files.is_manifest(Member, document.text):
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
    for name, launched in pasted_units.processes({each.name: each.text for each in documents}):
        facts, host = Facts(addresses=stated.addresses), posixpath.basename(name)
        if launched is None:
            found.unread[host] = "its settings are in its environment file. Give that too."
        # A configuration file that was given is a member already.
        elif not (configs and Settings(launched.arguments, launched.env, None).config_file):
            found.members.append(
                Member(host=host, facts=facts, process=launched, stated=stated.etcd)
            )
    return found


def _folder_of(document: Document) -> tuple[str, str]:
    """Outside a kubelet's own folder, files that name different members are different nodes'."""
    if pod_files.is_excerpt(document.name):
        return document.name, ""
    folder = posixpath.dirname(document.name)
    name = re.search(r"--name=(\S+)", document.text)
    return folder, name[1] if name and not folder.endswith("manifests") else ""


def _static_pods(blank: Member, found: Found) -> list[Member]:
    members, broken = blank.with_each_manifest()
    if broken:
        found.broken[blank.host] = broken
    return [replace(m, process=_process_of(m, is_alone=len(members) == 1)) for m in members]


def _process_of(member: Member, *, is_alone: bool) -> Process | None:
    uids = {*member.stated_uids, *(pod.uid for pod in member.pods)}
    own = [
        process
        for process in member.facts.processes
        if process.pod_uid in uids or (is_alone and process.is_in_static_pod)
    ]
    # Two run at once only while a new one fails on the old one's ports.
    return max(own, key=lambda process: bool(process.store), default=None)
