"""What only a member that is a service can have wrong."""

import re
from collections.abc import Iterator
from dataclasses import replace
from shlex import quote

from ansible_collections.kuberemedy.k8s.plugins.module_utils.staticpod import placeholders

from kuberemedy.areas.etcd.model.facts import Service
from kuberemedy.areas.etcd.model.logs.explanation import Explanation
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.services import K3sMember, ServiceMember
from kuberemedy.core.wording import listed
from kuberemedy.kube.staticpod.pod import Edit
from kuberemedy.kube.staticpod.problems import Problem

_SANDBOX = re.compile(r"(?m)^(ProtectSystem|ReadOnlyPaths)=")


def lacking(member: Member) -> Iterator[Problem]:
    if not isinstance(member, ServiceMember):
        return
    remedy = "Put the file back. Do not start etcd without it: it would start a new cluster."
    missing = {
        path: (f"environment file {path} is missing", remedy) for path in member.service.missing
    }
    if member.service.lacks_program:
        path, remedy = member.container.program, "Install the version of etcd that ran before."
        missing[path] = (f"program {path} is missing, or not executable", remedy)
    for path, (why, remedy) in missing.items():
        summary = f"systemd cannot start {member.unit}{' again' if member.view else ''}: its {why}."
        yield Problem(
            "etcd.file-missing", path, summary, [member.file], remedy, is_fatal=not member.view
        )


def exported(member: Member) -> Iterator[Problem]:
    for path, text in member.texts.items() if member.unit else ():
        if names := re.findall(r"(?m)^[ \t]*export[ \t]+(ETCD_\w+)=", text):
            summary = (
                f"systemd skips each line that begins with `export`, so etcd lacks {listed(names)}."
            )
            remedy = f"Remove the word `export` in {path}."
            yield Problem("etcd.setting-ignored", path, summary, [], remedy, is_fatal=False)


def located(member: Member, problem: Problem) -> Problem:
    """A service's settings may be in any of several files."""
    if not (member.unit and problem.subject.startswith(("--", "ETCD_"))):
        return problem
    setting = re.compile(rf"(?m)^[^#\n]*{re.escape(problem.subject)}\b")
    files = [f"set in {path}" for path, text in member.texts.items() if setting.search(text)]
    return replace(problem, evidence=[*problem.evidence, *files])


def down(member: ServiceMember | K3sMember) -> Problem:
    log, unit = member.log, member.unit or "k3s"
    why, remedy, fix = "its log does not say why.", f"Read `journalctl -u {unit}`.", None
    service = member.service if isinstance(member, ServiceMember) else None
    if log and log.is_fatal:
        why, remedy = log.summary, log.remedy
        if service and log.cause == "permissions":
            remedy = _for_permissions(member, service, log)
        elif (
            service
            and log.cause in ("terminated", "out-of-memory")
            and not (service.is_started or service.is_disabled)
        ):
            fix = Edit() if member.has_wal else None
    elif service and service.is_disabled and not service.is_started:
        why = f"its service {unit} is stopped and disabled."
        remedy = f"If that was not meant, run `systemctl enable --now {unit}`."
    elif service and not service.is_started:
        why, remedy = f"its service {unit} is stopped.", "`kuberemedy fix` starts it."
        fix = Edit() if member.has_wal else None
    evidence = log.lines if log else []
    return Problem(
        "etcd.not-working", member.host, f"etcd is not running: {why}", evidence, remedy, fix
    )


def _for_permissions(member: Member, service: Service, log: Explanation) -> str:
    said, data = " ".join(log.lines), member.data or ""
    if "read-only file system" in said:
        files = listed(path for path, text in service.texts.items() if _SANDBOX.search(text))
        return f"Add ReadWritePaths={data} to {files}." if files else log.remedy
    if not service.user:
        return log.remedy
    change = f"run `chown -R {quote(service.user)}: {quote(data)}`"
    how = change if data in said else "let that user read the file in the log"
    return f"The service runs as {service.user}, so {how}."


def with_old_settings(member: Member) -> Iterator[Problem]:
    """For a service."""
    container, process = member.container, member.process
    if not (container and process and member.view) or container.doubt:
        return
    names = {name for name in (*container.env, *process.env) if name.startswith("ETCD_")}
    wanted = {"arguments": container.arguments, "env": {n: container.env.get(n, "") for n in names}}
    if not placeholders.matches(process.arguments, process.env, wanted):
        yield Problem(
            "etcd.manifest-not-in-effect",
            member.unit,
            f"etcd runs with other settings than its service {member.unit} has, until it restarts.",
            list(member.texts),
            f"Check the quorum. Then run `systemctl daemon-reload`, and restart {member.unit}.",
            is_fatal=False,
        )
