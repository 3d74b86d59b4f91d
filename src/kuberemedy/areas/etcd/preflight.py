"""What would break when an upgrade brings a new etcd."""

from collections.abc import Iterator

from kuberemedy.areas.etcd.checks.startup.every import upgrade_faults
from kuberemedy.areas.etcd.model import reading
from kuberemedy.areas.etcd.model.facts import Stated
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.startup import releases
from kuberemedy.areas.etcd.model.startup.settings import Settings
from kuberemedy.areas.etcd.model.startup.version import Version
from kuberemedy.core import grouping
from kuberemedy.core.area import Examination
from kuberemedy.core.findings import Fault, Finding, Outcome
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.kube import kubeadm
from kuberemedy.kube.preflight import Target
from kuberemedy.kube.staticpod import flags

# kubeadm writes these itself, and writes their successors for an etcd that lacks them.
_KUBEADMS = ("experimental-initial-corrupt-check", "experimental-watch-progress-notify-interval")


def upgrade(snapshot: Snapshot, target: Target) -> Examination:
    result, new = Examination(), Version.parse(target.etcd)
    members = reading.from_nodes(snapshot.nodes).members
    members += reading.from_documents(snapshot.documents, Stated()).members
    stored = [member.view.kubeadm for member in members if member.view]
    checked = []
    for member in members:
        if not member.container and not (target.programs and "etcd" in target.programs):
            why = "it is no static pod, so kubeadm does not upgrade it"
            result.account.append(Outcome("part", f"etcd on {member.host}", "not-checked", why))
        elif new is None or not releases.is_covered(new.series):
            summary = f"etcd was not checked: its flags for Kubernetes {target} are not known."
            result.findings.append(
                Finding.not_checked("preflight.not-judged", member.host, "etcd", summary)
            )
        else:
            faults = _faults(member, new, [*stored, *member.facts.kubeadm.values()])
            result.findings += (each.finding(member.host) for each in faults)
            checked.append(member.host)
    if checked:
        result.checked.append(
            f"The flags and version of etcd on {grouping.hosts(checked)}, for etcd {new}."
        )
    return result


def _faults(member: Member, new: Version, stored: list[str]) -> Iterator[Fault]:
    now, safe = member.version, releases.SAFE_FOR_3_6
    if now and new <= now:
        return
    if now and now.series == safe.series != new.series and now < safe:
        yield Fault(
            "preflight.etcd-refuses",
            f"etcd/{now}",
            f"etcd {new} may exit on the data of etcd {now}.",
            [f"before {safe}, a removed member or a promoted learner can stay in etcd's data"],
            f"First upgrade every member to etcd {safe} or a later 3.5.",
            is_error=False,
        )
    extra: dict[str, str] = {}
    for text in stored:
        extra |= kubeadm.pairs((kubeadm.section(text, "etcd", "local") or {}).get("extraArgs"))
    settings = member.settings
    if member.container and not settings.config_file:
        kept = {k: v for k, v in flags.values(settings.arguments).items() if k not in _KUBEADMS}
        settings = Settings([f"--{k}={v}" for k, v in (kept | extra).items()], settings.env, now)
    for each in upgrade_faults(settings, new):
        yield Fault(
            "preflight.etcd-refuses", each.subject, each.summary, each.evidence, each.remedy
        )
