"""Which dry runs a diagnosis sends to each webhook, and what their answers show."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal
from urllib.parse import quote

from kuberemedy.areas.admission.model.matching import Webhook, webhooks_of
from kuberemedy.areas.admission.model.protection.dry_runs import SafePaths
from kuberemedy.areas.admission.model.trials import Candidate, DryRunRequest, Finder
from kuberemedy.core.probes import ApiProbe
from kuberemedy.core.snapshot import DryRun
from kuberemedy.kube.objects import Object, Objects
from kuberemedy.kube.shared import api_reading

# With several kinds, a webhook is less often hidden behind a policy or another dead webhook.
_MOST_BUILT_IN, _MOST_UNSEEN = 3, 5
# The API server checks these after the mutating webhooks, and the second after all webhooks.
_VALIDATION = re.compile("is invalid|violates PodSecurity|ValidatingAdmissionPolicy")
_STORAGE = re.compile("(exceeded|failed) quota|already exists")
TIMED_OUT = r"deadline exceeded|[Tt]imeout(?!=)|timed out"
_CALLED_HOST = re.compile(r'Post "?https://([^:/?"]+)')


@dataclass(frozen=True)
class Call:
    state: Literal["answers", "fails", "not permitted", "undecided"]
    # The error, or why nothing was decided.
    detail: str = ""
    # The one that failed.
    dry_run: DryRunRequest | None = None

    @property
    def hangs(self) -> bool:
        return self.state == "fails" and bool(re.search(TIMED_OUT, self.detail))


def probes(objects: Objects) -> list[ApiProbe]:
    return [probe(each.dry_run) for own in objects.derived(_chosen).values() for each in own]


def of(webhook: Webhook, objects: Objects) -> Call:
    chosen = objects.derived(_chosen).get(_identity(webhook), []) if objects.server else []
    answers = ((each, objects.answers.get(probe(each.dry_run).key)) for each in chosen)
    found = [_call(webhook, each, answer) for each, answer in answers if answer]
    # The first are the most like real requests. An empty object can crash a healthy webhook.
    decided = (each for each in found if each.state in ("answers", "fails"))
    why = "no dry run was sent to it" if chosen else "no dry run fits its rules and conditions"
    return next(decided, found[0] if found else Call("undecided", why))


def got_past(dry_run: DryRunRequest, refusal: str) -> bool:
    """Whether a request that was refused had got its answer from the webhook."""
    if 'webhook "' in refusal:
        return f'webhook "{dry_run.webhook}" denied' in refusal
    return bool(_STORAGE.search(refusal) or (dry_run.is_mutating and _VALIDATION.search(refusal)))


def _call(webhook: Webhook, candidate: Candidate, answer: DryRun) -> Call:
    dry_run, message = candidate.dry_run, answer.message
    lines = message.splitlines()
    is_past = 200 <= answer.status < 300 or any(got_past(dry_run, line) for line in lines)
    for error in (line.partition(f'calling webhook "{webhook.name}": ')[2] for line in lines):
        if error and not is_past and not (dry_run.has_twin and _is_about_another(webhook, error)):
            # The status is the API server's own, and would be taken for the webhook's.
            return Call("fails", error.removesuffix(" (HTTP 500)"), dry_run)
    if is_past:
        unsure = Call("undecided", f"its selectors or conditions may have skipped {dry_run}")
        return Call("answers") if candidate.is_certain else unsure
    if answer.status == 403 and " cannot " in message:
        return Call("not permitted", "this account may not send the dry run")
    return Call("undecided", f"something else stopped the dry run: {message[:200]}")


def _is_about_another(webhook: Webhook, error: str) -> bool:
    ref, called = webhook.service, _CALLED_HOST.search(error)
    own = f"//{ref.name}.{ref.namespace}.svc" if ref else webhook.url
    return bool(called and f"//{called[1]}" not in own)


def _identity(webhook: Webhook) -> tuple[Object, str]:
    return webhook.configuration, webhook.name


def _chosen(objects: Objects) -> dict[tuple[Object, str], list[Candidate]]:
    paths = SafePaths(objects)

    def safe(found: Iterator[Candidate], most: int) -> list[Candidate]:
        return list(islice((c for c in found if all(map(paths.allows, c.requests))), most))

    return {
        _identity(webhook): safe(finder.built_in(), _MOST_BUILT_IN)
        or [*safe(finder.unseen(), _MOST_UNSEEN), *safe(finder.last_resorts(), 1)]
        for webhook in webhooks_of(objects)
        if webhook.fails_closed
        for finder in [Finder(webhook, objects, (), {})]
    }


def probe(dry_run: DryRunRequest) -> ApiProbe:
    ref = dry_run.ref
    parts = [*(["namespaces", ref.namespace] if ref.namespace else []), ref.plural]
    path = "/".join([api_reading.base_path(ref.api_version), *(quote(p, "") for p in parts)])
    if dry_run.operation == "CREATE":
        return ApiProbe("POST", path, dry_run.body)
    path += f"/{quote(ref.name, '')}" if ref.name else "?limit=1"
    path += f"/{dry_run.subresource}" if dry_run.subresource else ""
    return ApiProbe("PUT" if dry_run.operation == "UPDATE" else "DELETE", path)
