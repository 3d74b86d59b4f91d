"""The API objects in a snapshot: a live cluster's, or those of its files."""

import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from kuberemedy.core import variables
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Finding
from kuberemedy.core.kinds import Kind
from kuberemedy.core.snapshot import ClusterState, Snapshot
from kuberemedy.core.wording import listed
from kuberemedy.kube import manifests
from kuberemedy.kube.objects import Object, Objects


@dataclass(frozen=True)
class _Settings:
    as_cluster: bool = False
    namespace: str = "default"


VARIABLES = variables.names_of(_Settings)
_views: dict[int, "View"] = {}


@dataclass
class View:
    # What is diagnosed: the live cluster if one was read, and otherwise the files.
    objects: Objects
    files: Objects
    namespace: str
    unreadable: list[Finding] = field(default_factory=list)


def of(snapshot: Snapshot) -> View:
    """Every area asks, and they share the objects and what is derived from them."""
    if id(snapshot) not in _views:
        _views[id(snapshot)] = _of_snapshot(snapshot)
        weakref.finalize(snapshot, _views.pop, id(snapshot))
    return _views[id(snapshot)]


def _of_snapshot(snapshot: Snapshot) -> View:
    settings = variables.read(_Settings, snapshot.variables)
    files = Objects(is_whole=settings.as_cluster, time=snapshot.time)
    view = View(files, files, settings.namespace)
    for document in snapshot.documents:
        # A kubelet's configuration has a kind, and is no API object.
        if (kinds := manifests.kinds_in(document.text)) - {"KubeletConfiguration"}:
            try:
                files.add(manifests.read(document.text, document.name, settings.namespace))
            except InputError as error:
                # A chart's template is no mistake, and a static pod has an area of its own.
                if "{{" not in document.text and kinds != {"Pod"}:
                    raise
                view.unreadable.append(_unreadable_file(document.name, error))
    if (state := snapshot.cluster) and not state.error:
        how = state.server, state.uid, state.served, state.unread, state.dry_runs
        # The objects' times are by the cluster's clock, and ours may differ.
        time = datetime.fromtimestamp(state.read_at, UTC) if state.read_at else snapshot.time
        view.objects = Objects(True, *how, time).add(map(Object, state.objects))
    return view


def findings(state: ClusterState | None, wanted: Iterable[Kind]) -> Iterator[Finding]:
    """What could not be read of the cluster. It is said once, for all areas."""
    optional = {kind.resource: kind.is_optional for kind in wanted}
    resources = set(optional)
    if state is None or not resources:
        return
    if state.error:
        yield Finding(
            id="cluster.unreachable",
            severity="error" if state.is_needed else "info",
            host=None,
            subject=state.server,
            summary=f"The API server {state} cannot be used, so none of its objects were"
            f" checked: {state.error}",
            remedy=""
            if state.through
            else "Check the kubeconfig. With -i INVENTORY, each node is checked over SSH.",
        )
    unread = {
        name: why
        for name, why in state.unread.items()
        if name in resources and not (optional[name] and is_forbidden(why))
    }
    if unread:
        yield Finding(
            id="cluster.kind-unread",
            severity="warning",
            host=None,
            subject=", ".join(unread),
            summary=f"The cluster's {listed(unread)} could not be read, so they were not checked.",
            evidence=list(unread.values()),
            remedy="rbac/reader.yaml and rbac/helm.yaml have the ClusterRoles that reading needs."
            if any(map(is_forbidden, unread.values()))
            else "Try `kubectl get` for that kind, and read the API server's log.",
            unchecked=True,
        )


def is_forbidden(why_unread: str) -> bool:
    return why_unread.endswith("(HTTP 403)")


def _unreadable_file(name: str, error: InputError) -> Finding:
    summary = f"The objects in a file were not checked, because {error}"
    remedy = "If it is a chart's template, give the output of `helm template` instead."
    return Finding.not_checked("cluster.manifest-unread", None, name, summary, remedy)
