"""The command that resumes a stuck release."""

from dataclasses import dataclass, replace
from shlex import quote

from kuberemedy.areas.hooks.model.records import Record
from kuberemedy.core import grouping
from kuberemedy.kube import owners
from kuberemedy.kube.objects import Object, Objects, texts

_CHART = "CHART is the chart, with the same values and flags as before."
_NO_HELM = "Do not use Helm's own commands on it"


@dataclass(frozen=True)
class Resume:
    # Empty where no command is known to be safe.
    command: str
    note: str = ""
    # Helm's operations that it takes.
    operations: tuple[str, ...] = ()
    # No other tool drives the release, so its record may be changed.
    is_helms: bool = False

    def __str__(self) -> str:
        return "\n".join(filter(None, (self.command, self.note)))


def objects_of(record: Record, cluster: Objects) -> list[Object]:
    return cluster.derived(_by_release).get((record.namespace, record.name), [])


def of(record: Record, cluster: Objects) -> Resume:
    own = objects_of(record, cluster)
    helms = _with_helm(record, has_objects=bool(own), is_pending=record.is_pending)
    source = next(filter(None, map(owners.helm_release_of, own)), None)
    tools = (owners.of(each).reconciler for each in own)
    driver = next((each for each in tools if each in ("Flux", "Argo CD")), "")
    tool = "Flux" if source else owners.of(record.latest).reconciler or driver
    if record.namespace != record.latest.namespace:
        why = (
            f"Its record is in {record.latest.namespace} and its objects are in {record.namespace}."
            f" {_NO_HELM}: they would create a second copy of its objects."
        )
    elif tool:
        why = f"{tool} manages this release. {_NO_HELM}."
    else:
        return replace(helms, is_helms=True)
    if tool == "Argo CD":
        marks = (each.annotations.get("argocd.argoproj.io/tracking-id", "") for each in own)
        name = quote(next(filter(None, marks), "APPLICATION").partition(":")[0].replace("_", "/"))
        why += f" If a sync is still running, first end it: argocd app terminate-op {name}"
        return Resume(f"argocd app sync {name}", why, helms.operations)
    if tool not in ("", "Flux"):
        return Resume("", f"{why} Make {tool} try again.", helms.operations)
    if source:
        return Resume(_with_flux(*map(quote, source)), why, helms.operations)
    why += " `flux get helmreleases -A` shows the NAME and NAMESPACE of its HelmRelease."
    if not tool:
        why += " If Flux did not install it, try again with the tool that did."
    return Resume(_with_flux("NAMESPACE", "NAME"), why, helms.operations)


def once_failed(record: Record) -> Resume:
    """The command for a pending release, after it has been marked as failed."""
    return _with_helm(record, has_objects=True, is_pending=False)


def _with_flux(namespace: str, name: str) -> str:
    return f"flux reconcile helmrelease {name} -n {namespace} --reset"


def _with_helm(record: Record, *, has_objects: bool, is_pending: bool) -> Resume:
    driver = "HELM_DRIVER=configmap " if record.latest.kind == "ConfigMap" else ""

    def helm(verb: str, operand: str = "", flag: str = "") -> str:
        words = verb, quote(record.name), operand, "-n", quote(record.namespace), flag
        return f"{driver}helm {' '.join(filter(None, words))}"

    status, good = record.status, record.last_good
    if status == "uninstalling":
        return Resume(helm("uninstall"), "", ("uninstall",))
    if not is_pending:
        if good:
            return Resume(helm("upgrade", "CHART"), _CHART, ("upgrade",))
        return Resume(helm("install", "CHART", "--replace"), _CHART, ("install",))
    latest, note = int(record.latest.labels["version"]), _CHART
    if status == "pending-install" and not good:
        if latest == 1 and not has_objects and _is_before_its_objects(record):
            reinstall = f"{helm('uninstall', flag='--no-hooks')} && {helm('install', 'CHART')}"
            return Resume(reinstall, _CHART, ("install",))
        # To uninstall would delete what is running, and its claims.
        revision = latest
        note += " This keeps the objects that already exist, and runs no install hook."
    else:
        revision = int(good.labels["version"]) if good else latest - 1
    back = helm("rollback", str(revision))
    if status == "pending-rollback":
        return Resume(back, "", ("rollback", "upgrade"))
    return Resume(f"{back} && {helm('upgrade', 'CHART')}", note, ("rollback", "upgrade"))


def _is_before_its_objects(record: Record) -> bool:
    first = (hook for hook in record.hooks.values() if "pre-install" in texts(hook, "events"))
    return any(hook["last_run"] != "Succeeded" for hook in first)


def _by_release(cluster: Objects) -> dict[tuple[str, str], list[Object]]:
    return grouping.index((owners.release_of(each), each) for each in cluster.every())
