"""Releases that are stuck in a cluster, and the leftover hooks that block them."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from kuberemedy.areas.hooks.checks.problem import finding
from kuberemedy.areas.hooks.checks.running import last_words
from kuberemedy.areas.hooks.model import kinds, needs, records, users, versions
from kuberemedy.areas.hooks.model.records import Record
from kuberemedy.areas.hooks.model.release import (
    BEFORE,
    HOLDS_DATA,
    POLICY,
    RUNNERS,
    SUCCEEDED,
    Item,
    Key,
)
from kuberemedy.areas.hooks.model.versions import Helm
from kuberemedy.areas.hooks.repair import pending, removal, resuming
from kuberemedy.areas.hooks.repair.resuming import Resume
from kuberemedy.core.area import Examination
from kuberemedy.core.findings import Severity, logged
from kuberemedy.core.plan import Unfixed
from kuberemedy.core.wording import listed, plural
from kuberemedy.kube import owners, pod_causes
from kuberemedy.kube.kinds import SECRET, WORKLOADS
from kuberemedy.kube.objects import Object, Objects, text, texts

_DEFAULT_TIMEOUT = timedelta(minutes=5)
_OUTAGE = timedelta(minutes=15)
# A migration may be given a long --timeout.
_LONGEST_WAIT = timedelta(hours=1)
_WORKLOADS = {each.kind for each in WORKLOADS}
_ONCE_DEPLOYED = ("upgrade", "rollback", "uninstall")


@dataclass(frozen=True)
class Inspector:
    cluster: Objects
    judged: Sequence[Helm]
    # When the cluster was read.
    now: str
    result: Examination

    def release(self, record: Record) -> None:
        present = {
            key: Item(found) for key in record.hooks if (found := kinds.find(key, self.cluster))
        }
        running = [key for key, i in present.items() if records.is_running(i.object, self.cluster)]
        resume = resuming.of(record, self.cluster)
        operations = resume.operations if record.status != "deployed" else _ONCE_DEPLOYED
        phases = {phase for each in operations for phase in versions.OPERATIONS[each]}
        blocking = {
            key: [event for event in texts(hook, "events") if event in phases]
            for key, hook in record.hooks.items()
            if phases & {*texts(hook, "events")} and BEFORE not in (hook["policies"] or [BEFORE])
        }
        if record.is_stuck:
            unread = [key for key in blocking if kinds.exists(key, self.cluster) is None]
            self._stuck(record, resume, running, unread)
        for key in running if record.is_stuck else ():
            self._running(present[key])
        for key in (key for key in blocking if key in present and key not in running):
            self._leftover(present[key], blocking[key], record, running)

    def orphans(self, known: Sequence[Record], namespace: str | None) -> list[Item]:
        """`helm uninstall` and --atomic remove a release's record, and none of its hooks."""
        owned = {key for record in known for key in record.hooks}
        hooks = [hook for hook in records.hooks_in(self.cluster) if hook.key not in owned]
        running = [hook for hook in hooks if records.is_running(hook.object, self.cluster)]
        hooks = [hook for hook in hooks if not namespace or hook.key.namespace in (namespace, "")]
        for hook in hooks:
            phases = [event for event in hook.events if event in versions.PHASES]
            # Argo CD and others make a chart's hooks themselves, and record no release.
            is_theirs = _manager(hook, None) or users.of(hook.key, self.cluster)
            if BEFORE in (hook.policies or [BEFORE]) or is_theirs:
                continue
            if hook in running:
                self._running(hook)
            elif phases:
                near = [r.key for r in running if hook.key.namespace in (r.key.namespace, "")]
                self._leftover(hook, phases, None, near)
        return hooks

    def _stuck(self, record: Record, resume: Resume, running: list[Key], unread: list[Key]) -> None:
        last = [k for k, h in record.hooks.items() if h["last_run"] not in ("", "Succeeded")]
        at = f" at {listed(last)}" if last else ""
        summary, remedy = f"The last Helm command on the release {record} failed{at}.", str(resume)
        evidence = [
            f"revision {each.labels['version']}: {each.labels.get('status')}"
            for each in record.revisions[-3:]
        ]
        severity: Severity = "warning"
        if record.is_pending:
            summary = (
                f"The release {record} is {record.status}{at}, so Helm will refuse to install or"
                " upgrade it."
            )
            age = self._age(record)
            runners = (key for key in record.hooks if key.kind in RUNNERS)
            unseen = [key for key in runners if kinds.exists(key, self.cluster) is None]
            unread = list(dict.fromkeys([*unread, *unseen]))
            if age > _OUTAGE and not running and not unseen:
                severity = "error"
                evidence.append(f"This began {_spelt(age)} ago, and no hook is running.")
            elif age > _LONGEST_WAIT and running:
                severity = "error"
                evidence.append(
                    f"This began {_spelt(age)} ago, and {listed(running)} has not ended."
                )
                remedy = f"When no `helm` command is running for this release: {remedy}"
            elif running or unseen or age < _DEFAULT_TIMEOUT:
                evidence.append("A `helm` command may still be running.")
                remedy = f"When no `helm` command is running for this release: {remedy}"
        evidence += [f"{key} was not read. If it exists, it blocks the retry." for key in unread]
        ended = filter(None, (kinds.find(key, self.cluster) for key in last if key not in running))
        failed = [each for each in ended if each.kind in RUNNERS]
        # With --wait, Helm waits for the release's own pods too.
        own = workloads_of(record, self.cluster)
        if cause := pod_causes.of(failed, self.cluster) or pod_causes.of(own, self.cluster):
            remedy += f"\nBefore that: {cause.remedy}"
            summary, evidence = f"{summary} The cause: {cause}.", [*evidence, *cause.evidence]
        elif suspended := [each for each in failed if each.spec.get("suspend")]:
            summary += f" {suspended[0]} has `suspend: true`, so it does not run."
        found = finding("hooks.release-stuck", severity, str(record), summary, remedy, evidence)
        is_readable = self.cluster.server and "hooks" in record.summary
        if record.status.startswith("pending-") and resume.is_helms and is_readable:
            then = resuming.once_failed(record).command
            at_work = [key for key in running if not self._cannot_finish(key)]
            self.result.steps.append(pending.step(record, found.key, self.cluster, then, at_work))
            command = f"kuberemedy fix --allow {shlex.quote(found.key)}"
            remedy += f"\nOr, to undo nothing: `{command}` marks it as failed. Then run: {then}"
        # Helm holds no lock, so a client at work looks like one that was killed.
        is_in_doubt = bool(unread) or (record.is_pending and severity != "error")
        self.result.findings.append(replace(found, remedy=remedy, unchecked=is_in_doubt))

    def _cannot_finish(self, key: Key) -> bool:
        cause = pod_causes.of(filter(None, [kinds.find(key, self.cluster)]), self.cluster)
        return bool(cause and cause.is_persistent)

    def _age(self, record: Record) -> timedelta:
        """Zero if it is not known."""
        try:
            return datetime.fromisoformat(self.now) - record.began if record.began else timedelta()
        except (ValueError, TypeError):
            return timedelta()

    def _running(self, hook: Item) -> None:
        key, pods = hook.key, pod_causes.pods_of(hook.object, self.cluster)
        describe = shlex.join(
            ["kubectl", "describe", key.kind.lower(), key.name, "-n", key.namespace]
        )
        summary = (
            f"The hook {key} in {key.namespace} has not finished, so `fix` will not delete it or"
            " anything that it may use."
        )
        remedy = (
            f"Wait, and run `fix` again. `{describe}` shows what it waits for. If it can never"
            " finish, delete it yourself."
        )
        evidence = [f"Pod {pod.name}: {text(pod.status, 'phase')}" for pod in pods]
        if said := last_words(pods[0], self.cluster) if pods else []:
            summary, evidence = f"{summary} Its log ends: {said[-1]}", [*evidence, *logged(said)]
        found = finding("hooks.still-running", "warning", key.path, summary, remedy, evidence)
        self.result.findings.append(found)

    def _leftover(
        self, hook: Item, phases: list[str], record: Record | None, running: list[Key]
    ) -> None:
        key, stuck = hook.key, record if record and record.is_stuck else None
        matters = key.kind in RUNNERS or any(not helm.applies_over for helm in self.judged)
        then = "the Helm command that failed"
        if stuck:
            then = resuming.of(stuck, self.cluster).command or "the tool that installed it"
        name, refusal = f"hooks.leftover:{key.path}", self._refusal(hook, record, running)
        where = f" in {key.namespace}" if key.namespace else ""
        release = f"the release {record}" if record else "a release that Helm has no record of"
        relation = "is left over from" if hook.is_hook else "has the name of a hook of"
        summary = (
            f"{key}{where} {relation} {release}, so the next {listed(phases, last='or')} will fail"
            ' on Helm 2 and 3 with "already exists".'
        )
        command = f"kuberemedy fix --allow {shlex.quote(name)}"
        remedy = refusal or f"`{command}` saves a copy and deletes it. Then run: {then}"
        level: Severity = "info" if not matters else "error" if stuck and not running else "warning"
        found = finding("hooks.leftover", level, key.path, summary, remedy, self._evidence(hook))
        self.result.findings.append(found)
        if refusal and matters:
            self.result.unmended.append(Unfixed(host=None, finding=name, reason=refusal))
        elif matters:
            self.result.steps.append(removal.step(hook, name, record, self.cluster, then))

    def _evidence(self, hook: Item) -> Iterator[str]:
        if hook.is_hook:
            yield f"{POLICY}: {hook.annotations.get(POLICY, SUCCEEDED)}, without {BEFORE}"
        if hook.key.kind in RUNNERS:
            yield "Helm 4 applies the new hook over it, and does not run it again."
        if hook.key.kind == "Job" and kinds.exists(needs.account(hook), self.cluster) is False:
            yield f"Its {needs.account(hook)} does not exist, so it cannot create a pod."

    def _refusal(self, hook: Item, record: Record | None, running: list[Key]) -> str:
        if manager := _manager(hook, record):
            return f"It belongs to {manager}, so it is kept. Give the hook another name."
        if not hook.is_hook:
            return "Helm did not create it as a hook, so it is kept. Give the hook another name."
        if using := users.of(hook.key, self.cluster):
            return (
                f"It is in use by {listed(using, 3)}, so it is kept. Make it an ordinary resource"
                " of the chart, and upgrade with --take-ownership (Helm 3.17 or later)."
            )
        if running:
            return _still_running(running)
        if hook.key.kind not in RUNNERS and (doubt := self._why_it_may_be_used(hook, record)):
            return doubt
        if hook.key.kind in HOLDS_DATA:
            return "It holds data that cannot be saved. Make it an ordinary resource."
        if not self.cluster.server:
            return "It was read from a file. Save it, and delete it with kubectl."
        if not record and not self.cluster.has_all(SECRET):
            return "Helm's records could not be read, so a running Helm command may be using it."
        return ""

    def _why_it_may_be_used(self, hook: Item, record: Record | None) -> str:
        key, cluster = hook.key, self.cluster
        if cluster.server and not cluster.has_all(*users.NEEDED):
            return "Jobs, Pods or workloads could not be read, so one of them may use it."
        near = (h for h in records.hooks_in(cluster) if key.namespace in (h.key.namespace, ""))
        if running := [h.key for h in near if records.is_running(h.object, cluster)]:
            return _still_running(running)
        if record is None and key.kind in ("ConfigMap", "Secret"):
            beside = [
                r for r in records.of(cluster) if r.namespace == key.namespace and r.last_good
            ]
            if beside:
                return (
                    f"An earlier revision of {listed(beside)} may have created it and still use it."
                )
        return ""


def workloads_of(record: Record, cluster: Objects) -> list[Object]:
    return [each for each in resuming.objects_of(record, cluster) if each.kind in _WORKLOADS]


def _manager(hook: Item, record: Record | None) -> str:
    """What else manages it. A tool that installs with Helm may mark its own release's hooks."""
    owner, (_, release) = owners.of(hook.object), owners.release_of(hook.object)
    if release and not (hook.is_hook and record and release == record.name):
        return f"the Helm release {release}"
    if hook.is_hook and record and owner.reconciler in ("Flux", "Rancher"):
        return ""
    is_argos = any(name.startswith("argocd.argoproj.io/") for name in hook.annotations)
    return owner.reconciler or ("Argo CD" if is_argos and not record else "")


def _still_running(hooks: list[Key]) -> str:
    verb = plural(len(hooks), "is", "are")
    return f"{listed(hooks)} {verb} still running, and may use it. Try again later."


def _spelt(age: timedelta) -> str:
    minutes = int(age.total_seconds() // 60)
    return f"{minutes} minutes" if minutes < 120 else f"{minutes // 60} hours"
