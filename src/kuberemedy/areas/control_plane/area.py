"""Finds why the API server, the scheduler or the controller manager does not start."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kuberemedy.areas.control_plane.checks import agreement, network, next_upgrade, pasted
from kuberemedy.areas.control_plane.checks.diagnosis import diagnose
from kuberemedy.areas.control_plane.model import component
from kuberemedy.areas.control_plane.model.component import API_SERVER, KINDS, Component
from kuberemedy.areas.control_plane.model.facts import Answer, ComponentFacts, Facts
from kuberemedy.areas.control_plane.repair import planner
from kuberemedy.core import grouping, resuming, storage
from kuberemedy.core.area import Area, Examination, Files, FileType, Nodes, Observer, Working
from kuberemedy.core.findings import Finding, Outcome
from kuberemedy.core.plan import Step
from kuberemedy.core.probes import Probe
from kuberemedy.core.snapshot import Document, Snapshot
from kuberemedy.core.wording import listed
from kuberemedy.inputs import inventory
from kuberemedy.kube import etcd_members, health_facts
from kuberemedy.kube.staticpod import pod_files
from kuberemedy.kube.staticpod.manifest import ManifestError

_UNREADABLE = "control-plane.unreadable"


def probes(snapshot: Snapshot) -> Iterator[Probe]:
    """A component that works with its manifest's arguments is asked nothing."""
    health = health_facts.of(snapshot.nodes)
    for own, broken in _on_nodes(snapshot):
        server = getattr(health.get(own.host), "api_server", None)
        refuses_logins = own.name == API_SERVER and server and server.status == 401
        is_preflight = "preflight" in snapshot.nodes[own.host].facts
        if (own.file or not broken) and (refuses_logins or is_preflight or not own.is_up):
            yield own.regeneration
        if own.container and not own.container.doubt:
            asked = [extra for _, extra in next_upgrade.untried(own)]
            yield from map(own.question, asked if own.is_settled else [own.arguments, *asked])


def examine(snapshot: Snapshot) -> Examination:
    result = Examination()
    if snapshot.nodes:
        _examine_nodes(snapshot, result)
    for own, broken in _in_documents(snapshot.documents):
        _examine_pasted(own, broken, result)
    return result


def components(snapshot: Snapshot) -> list[Component]:
    return [own for own, _ in (*_on_nodes(snapshot), *_in_documents(snapshot.documents))]


def _facts(snapshot: Snapshot) -> dict[str, Facts]:
    return {
        host: storage.typed(node.facts["control_plane"], Facts, f"The control plane of {host}")
        for host, node in snapshot.nodes.items()
        if node.facts.get("control_plane")
    }


def _on_nodes(snapshot: Snapshot) -> Iterator[tuple[Component, list[ManifestError]]]:
    for host, facts in _facts(snapshot).items():
        node = snapshot.nodes[host]
        for own, broken in component.on(host, facts, selected=node.selected):
            said = node.probes.get(own.regeneration.key, {})
            yield replace(own, regenerated=storage.typed(said, Answer, "kubeadm's answer")), broken


def _examine_nodes(snapshot: Snapshot, result: Examination) -> None:
    nodes, found = snapshot.nodes, dict(_on_nodes(snapshot))
    servers = inventory.hosts_with(nodes, "control-plane", "etcd")
    members = {host: etcd_members.on(snapshot, host) for host in servers}

    def ask(own: Component, arguments: list[str]) -> Answer:
        said = nodes[own.host].probes.get(
            own.question(arguments).key, {"error": "it was not tried"}
        )
        answer = storage.typed(said, Answer, f"The answer of {own.name}")
        if answer.error:
            name = f"the flags of {own.name} on {own.host}"
            why = f"its program could not be asked: {answer.error}"
            result.account.append(Outcome("part", name, "not-checked", why))
        return answer

    problems = {
        own: diagnose(own, broken, partial(ask, own), members) for own, broken in found.items()
    }
    running = [own for own in found if own.container and not own.container.doubt]
    located = [(own.host, each) for own in found for each in problems[own]]
    for own in running:
        located += ((own.host, each) for each in next_upgrade.check(own, partial(ask, own)))
    for same in grouping.by(running, lambda own: _cluster_of(snapshot, own.host)):
        located += agreement.check(same)
    for host, facts in _facts(snapshot).items():
        own_ones = [own for own in running if own.host == host]
        located += ((host, each) for each in network.addresses(facts, own_ones))
        if facts.problem:
            summary = f"The control plane could not be checked on this node: {facts.problem}"
            result.findings.append(Finding.not_checked(_UNREADABLE, host, host, summary))
    result.findings += (
        p.finding(host) for host, p in located if nodes[host].selected or p.is_error
    )
    objections = {
        own.host: etcd_members.why_not_to_start(snapshot, own.host, servers) for own in found
    }
    steps, result.unmended = planner.Planner(list(found), objections).plan(problems)
    result.steps += resuming.first(steps, nodes, "control-plane", "control_plane", planner.SECONDS)
    if found:
        hosts = grouping.hosts(own.host for own in found)
        result.checked.append(f"The manifests of {listed(own.name for own in found)} on {hosts}.")


def _cluster_of(snapshot: Snapshot, host: str) -> str:
    """An inventory may hold several clusters. Their etcd tells them apart."""
    stores = etcd_members.on(snapshot, host).stores.values()
    clusters = {each.cluster for each in stores if each.cluster}
    everywhere = {
        s.cluster for h in snapshot.nodes for s in etcd_members.on(snapshot, h).stores.values()
    }
    return min(clusters, default="") if len(everywhere) > 1 else ""


def _in_documents(documents: list[Document]) -> Iterator[tuple[Component, list[ManifestError]]]:
    for kind in KINDS:
        every = {each.name: each.text for each in documents}
        for excerpt in (e for each in documents for e in pod_files.excerpts(kind, each)):
            every.setdefault(excerpt.document.name, excerpt.document.text)
        own = [name for name, text in every.items() if pod_files.is_manifest(kind, text)]
        # Only in a kubelet's own folder does one file shadow another.
        for names in grouping.by(
            own, lambda n: folder if (folder := posixpath.dirname(n)).endswith("manifests") else n
        ):
            facts = ComponentFacts(manifests={name: every[name] for name in names})
            node = Facts(components={kind.program.name: facts})
            yield from component.on(posixpath.basename(min(names)), node, is_pasted=True)


def _examine_pasted(own: Component, broken: list[ManifestError], result: Examination) -> None:
    answer, unknown = pasted.answer(own) if own.container else (Answer(), [])
    problems = diagnose(own, broken, lambda _: answer, {})
    result.findings += (each.finding(own.host) for each in problems)
    if unknown:
        summary = f"Only {own.name} itself can say whether it accepts {listed(unknown)}."
        remedy = "Diagnose the node, with -i INVENTORY. Its own program is then asked."
        subject = own.subject(unknown[0])
        result.findings.append(
            Finding.not_checked("control-plane.flag-unjudged", own.host, subject, summary, remedy)
        )
    steps, unfixed = planner.Planner([own], {}).plan({own: problems})
    result.steps += steps
    result.unmended += unfixed
    result.checked.append(
        f"The flags' names, the mounts and the probes of {own.name} in {own.host}."
    )
    name = f"the files, ports and flag values of {own.name}"
    result.account.append(Outcome("part", name, "not-checked", "a manifest does not show them"))


def _needs(step: Step) -> list[Working]:
    if step.runs_on != "node" or step.resumes:
        return []
    of_the_server = [Working("etcd"), Working("api-server-certificates")]
    return [Working("kubelet"), *(of_the_server if step.change["program"] == API_SERVER else ())]


def _split(document: Document) -> list[Document]:
    return [document, *(e.document for kind in KINDS for e in pod_files.excerpts(kind, document))]


AREA = Area(
    nodes=Nodes((Observer("control_plane"), Observer("etcd")), roles=("control-plane", "etcd")),
    files=Files(
        "a manifest of the API server, the scheduler or the controller manager",
        (
            *(
                FileType(partial(pod_files.is_manifest, kind), kind.redact, "static-pod")
                for kind in KINDS
            ),
            FileType(lambda text: len(_split(Document("", text))) > 1),
        ),
        split=_split,
    ),
    probes=probes,
    examine=examine,
    looks_for="static pod of the control plane",
    needs=_needs,
)
