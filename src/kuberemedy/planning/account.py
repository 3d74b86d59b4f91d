"""How each host, file and area ended: checked, absent, or not checked with a reason.

The account starts from what was given, not from what the areas say, so no area can forget a thing.
"""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kuberemedy.core import grouping
from kuberemedy.core.area import Area, Examination, file_types
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Finding, Outcome
from kuberemedy.core.kinds import Kind
from kuberemedy.core.snapshot import Document, Snapshot
from kuberemedy.kube import manifests, view
from kuberemedy.kube.objects import Object
from kuberemedy.planning import areas

# No extension can add a kind to these groups, so a kind that nearly matches is a typo.
_BUILT_IN_GROUPS = ("", "apps", "batch", "policy", "admissionregistration.k8s.io")
_NEAR_MATCH = 0.9
_STATIC_POD = re.compile(r"\b(?:etcd|kube-(?:apiserver|controller-manager|scheduler))\b")


@dataclass
class Account:
    outcomes: list[Outcome]
    # These make the exit code 3: evidence that was not checked, or nothing checked at all.
    findings: list[Finding]


def of(snapshot: Snapshot, examined: Mapping[str, Examination], found: list[Finding]) -> Account:
    """`found` has every finding so far."""
    by_area = [_of_area(name, each, snapshot) for name, each in examined.items()]
    asked, busy = list(examined), [each.name for each in by_area if each.state == "checked"]
    account = Account([*by_area, *_of_hosts(snapshot, busy), *_of_the_cluster(snapshot)], [])
    account.outcomes += (outcome for each in examined.values() for outcome in each.account)
    _add_files(account, snapshot, asked, busy, {f.subject for f in found if f.unchecked})
    account.outcomes += _of_charts(snapshot, asked)
    if busy or any(f.unchecked or f.severity == "error" for f in (*found, *account.findings)):
        return account
    if (snapshot.documents or snapshot.charts) and not (snapshot.nodes or snapshot.cluster):
        _require_manifests(snapshot, asked)
    elif not all(o.state == "absent" and areas.load(o.name).may_be_absent for o in by_area):
        reasons = "; ".join(f"for {each.name}, {each.reason}" for each in by_area)
        summary = f"Nothing was checked: {reasons}."
        account.findings.append(
            Finding.not_checked("input.nothing-checked", None, ", ".join(asked), summary)
        )
    return account


def _of_area(name: str, examined: Examination, snapshot: Snapshot) -> Outcome:
    area, cluster = areas.load(name), snapshot.cluster
    if examined.checked or any(not finding.unchecked for finding in examined.findings):
        return Outcome("area", name, "checked")
    has_facts = any(area.observes(node) for node in snapshot.nodes.values())
    unread = [k.resource for k in area.kinds if cluster and k.resource in cluster.unread]
    if examined.findings:
        reason = "its input could not be checked"
    elif area.kinds and cluster and cluster.error:
        reason = "the API server could not be read"
    elif unread:
        reason = f"{', '.join(unread)} could not be listed"
    elif has_facts or (area.kinds and cluster):
        return Outcome("area", name, "absent", f"no {area.looks_for} was found")
    elif not (snapshot.nodes or cluster):
        return Outcome("area", name, "absent", f"the files hold no {area.looks_for}")
    else:
        reason = _missing_access(area, snapshot)
    return Outcome("area", name, "not-checked", reason)


def _missing_access(area: Area, snapshot: Snapshot) -> str:
    if not area.nodes:
        return "no API server was read; give --kubeconfig FILE"
    if not snapshot.nodes:
        return "no node was read; give -i INVENTORY"
    if all(node.error for node in snapshot.nodes.values()):
        return "no node could be read"
    return "the snapshot does not hold its facts"


def _of_hosts(snapshot: Snapshot, busy: Sequence[str]) -> Iterator[Outcome]:
    loaded = [areas.load(name) for name in busy]
    for name, node in snapshot.nodes.items():
        if node.error:
            yield Outcome("host", name, "not-checked", "could not be read")
        elif any(area.observes(node) for area in loaded):
            yield Outcome("host", name, "checked")
        elif node.facts:
            yield Outcome("host", name, "absent", "it runs nothing that the chosen areas check")
    for name in snapshot.left_out:
        yield Outcome("host", name, "not-checked", "in no group of the cluster's nodes")


def _of_the_cluster(snapshot: Snapshot) -> Iterator[Outcome]:
    if not (cluster := snapshot.cluster):
        return
    if cluster.error:
        yield Outcome("cluster", cluster.server, "not-checked", "could not be read")
    else:
        yield Outcome("cluster", cluster.server, "checked")
    for resource, why in cluster.unread.items():
        reason = "the account may not list them" if view.is_forbidden(why) else why
        yield Outcome("kind", resource, "not-checked", reason)


def _of_charts(snapshot: Snapshot, asked: Sequence[str]) -> Iterator[Outcome]:
    readers = [name for name in areas.names() if file_types([areas.load(name)], "chart")]
    for chart in snapshot.charts:
        if chart.error:
            yield Outcome("file", chart.path, "not-checked", "could not be rendered")
        elif set(readers).isdisjoint(asked):
            yield Outcome("file", chart.path, "not-checked", f"--only leaves out {readers[0]}")
        else:
            yield Outcome("file", chart.path, "checked")


def _add_files(
    account: Account, snapshot: Snapshot, asked: list[str], busy: list[str], doubtful: set[str]
) -> None:
    for each in snapshot.skipped:
        account.outcomes.append(Outcome("file", each.name, "not-checked", each.reason))
        if each.is_evidence:
            account.findings.append(_not_judged(each.name, each.reason))
    if not snapshot.documents:
        return
    wanted = {(k.group, k.kind): k for k in areas.kinds()}
    read = {(k.group, k.kind) for name in busy for k in areas.load(name).kinds}
    items = view.of(snapshot).files.every() if _reads_manifests(asked) else ()
    by_file = grouping.index((item.origin.file if item.origin else "", item) for item in items)
    for document in snapshot.documents:
        objects = by_file.get(document.name, [])
        typos = [text for item in objects if (text := _typo(item, wanted))]
        if any((item.group, item.kind) in read for item in objects):
            outcome = Outcome("file", document.name, "checked")
        else:
            outcome = _of_document(document, asked, busy)
        if document.name in doubtful or (typos and outcome.state != "checked"):
            outcome = Outcome("file", document.name, "not-checked", "could not be judged")
        account.outcomes.append(outcome)
        account.findings += (_not_judged(document.name, typo) for typo in dict.fromkeys(typos))


def _reads_manifests(names: Sequence[str]) -> bool:
    return any(areas.load(name).kinds for name in names)


def _of_document(document: Document, asked: Sequence[str], busy: Sequence[str]) -> Outcome:
    """For a file that holds no object of a kind that was checked."""
    is_manifest = bool(manifests.kinds_in(document.text))
    readers = []
    for name, area in zip(areas.names(), areas.every(), strict=True):
        found = area.files.type_of(document.text)
        # An area that reads the API accepts every manifest, so that says nothing about this one.
        if found and (not (is_manifest and area.kinds) or (found.form == "chart" and name in busy)):
            readers.append(name)
    if set(readers) & set(busy):
        return Outcome("file", document.name, "checked")
    if readers and set(readers).isdisjoint(asked):
        return Outcome("file", document.name, "not-checked", f"--only leaves out {readers[0]}")
    return Outcome("file", document.name, "absent", "it holds nothing that kuberemedy checks")


def _typo(item: Object, wanted: Mapping[tuple[str, str], Kind]) -> str:
    """A kind that the API server would refuse must not look like one that no area reads."""
    if (item.group, item.kind) in wanted:
        return ""
    is_built_in = item.group in _BUILT_IN_GROUPS
    for kind in wanted.values():
        written, known = item.kind.lower(), kind.kind.lower()
        if item.group != kind.group:
            if is_built_in and written == known:
                return f"there is no {item.kind} in {item.api_version}; check its apiVersion"
        elif written == known or (
            is_built_in and difflib.get_close_matches(written, [known], cutoff=_NEAR_MATCH)
        ):
            return f"Kubernetes has no kind {item.kind}; it may mean {kind.kind}"
    return ""


def _not_judged(name: str, reason: str) -> Finding:
    return Finding.not_checked("input.not-judged", None, name, f"{name} was not checked: {reason}.")


def _require_manifests(snapshot: Snapshot, asked: Sequence[str]) -> None:
    """A manifest may hold nothing that we check. Any other file was given to be checked."""
    texts = [each.text for each in snapshot.documents]
    kinds = {kind for text in texts for kind in manifests.kinds_in(text)}
    # Someone gives a static pod because it fails, so "nothing to check" would mislead them.
    is_evidence = kinds == {"Pod"} and any(_STATIC_POD.search(t) or "image" not in t for t in texts)
    if texts and (is_evidence or not kinds or not _reads_manifests(asked)):
        held = f" in its {', '.join(sorted(kinds))}" if kinds else ""
        raise InputError(
            f"{snapshot.documents[0].name} is not a file that kuberemedy reads by itself: the"
            f" chosen areas found nothing to check{held}. Give the files that go with it too."
        )
