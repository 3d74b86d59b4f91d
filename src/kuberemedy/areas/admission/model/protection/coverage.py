"""What protects each object that a policy claims, or that the user asks to protect."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from kuberemedy.areas.admission.model import kinds as own
from kuberemedy.areas.admission.model.kyverno import setup
from kuberemedy.areas.admission.model.kyverno.policies import kyverno_guards
from kuberemedy.areas.admission.model.matching import Request, Webhook, webhooks_of
from kuberemedy.areas.admission.model.protection import claims, manifests
from kuberemedy.areas.admission.model.protection.claims import Claim
from kuberemedy.areas.admission.model.protection.dry_runs import DryRunResult, SafePaths
from kuberemedy.areas.admission.model.protection.guards import API_SERVER, Guard, native_guards
from kuberemedy.areas.admission.model.protection.targets import CORE, Catalogue, Target
from kuberemedy.areas.admission.model.terminating import is_terminating
from kuberemedy.core.snapshot import DryRun
from kuberemedy.kube import kinds
from kuberemedy.kube.objects import Objects

NOTHING, UNKNOWN = "nothing", "unknown"
MOST_TRIED = 100
_POLICIES = (own.ADMISSION_POLICY, own.BINDING, *own.KYVERNO_POLICIES)


@dataclass(frozen=True)
class Verdict:
    # An engine, NOTHING or UNKNOWN.
    by: str
    reason: str = ""
    dry_run: DryRunResult | None = None

    @property
    def is_protected(self) -> bool:
        return self.by not in (NOTHING, UNKNOWN)


@dataclass(frozen=True, kw_only=True)
class Row:
    target: Target
    claims: list[Claim]
    is_requested: bool
    single: Verdict
    # None if its kind has no deletecollection.
    collection: Verdict | None
    # The claims that nobody has waived, by Audit, an exception or a label.
    in_force: list[Claim]
    is_absent: bool

    @property
    def is_specific(self) -> bool:
        return self.is_requested or any(claim.is_specific for claim in self.in_force)

    @property
    def has_gap(self) -> bool:
        return any(each and each.by == NOTHING for each in (self.single, self.collection))


class Coverage:
    def __init__(
        self, objects: Objects, requested: Sequence[Target] = (), *, new: str = ""
    ) -> None:
        self.objects, self.requested = objects, dict.fromkeys(requested)
        self.guards: list[Guard] = [*native_guards(objects), *kyverno_guards(objects, new=new)]
        catalogue = Catalogue(objects)
        self._core = [catalogue.parse(each) for each in CORE]
        self.finders = [claims.Finder(guard, objects, catalogue) for guard in self.guards]

    @cached_property
    def claims(self) -> dict[Target, list[Claim]]:
        """Objects that are selected specifically come first."""
        found: dict[Target, list[Claim]] = {target: [] for target in self.requested}
        for claim in (each for finder in self.finders for each in finder.claims()):
            found.setdefault(claim.target, []).append(claim)

        def order(target: Target) -> tuple[object, ...]:
            is_specific = target in self.requested or any(c.is_specific for c in found[target])
            return not is_specific, not target.is_one, target.kind.namespaced, str(target)

        return {target: found[target] for target in sorted(found, key=order)}

    def to_try(self) -> list[str]:
        safe = SafePaths(self.objects)
        # Objects that were read come first, so that guesses do not use up the dry runs.
        ordered = sorted(
            self.claims, key=lambda t: not self.objects.get(t.kind, t.namespace, t.name)
        )
        there = (safe.of(each) for each in ordered if not self._is_absent(each))
        return [path for paths in islice(filter(None, there), MOST_TRIED) for path in paths]

    def rows(self, answers: Mapping[str, DryRun]) -> Iterator[Row]:
        for target, made in self.claims.items():
            request = claims.deletion(target, self.objects)
            dry_runs = [
                DryRunResult.of(answers[p]) if p in answers else None for p in target.paths()
            ]
            single, of_all = [*dry_runs, None, None][:2]
            collection = None
            if target.kind != kinds.NAMESPACE:
                collection = self._tried(target, replace(request, by_collection=True), of_all)
            waived = [each for each in made if each.guard.waiver(request).holds]
            # A user who lifts our policy wants the object deleted, whatever else claims it.
            lifted = [each for each in waived if each.guard.policy.name == manifests.NAME]
            in_force = [] if lifted else [each for each in made if each not in waived]
            yield Row(
                target=target,
                claims=lifted or made,
                is_requested=target in self.requested,
                single=self._tried(target, request, single),
                collection=collection,
                in_force=in_force,
                is_absent=self._is_absent(target) or self._is_absent_by(target, single),
            )

    def _tried(self, target: Target, request: Request, dry_run: DryRunResult | None) -> Verdict:
        """The API server's answer overrides the model."""
        modelled = replace(self._modelled(target, request), dry_run=dry_run)
        if dry_run and dry_run.outcome == "refused" and dry_run.engine != modelled.by:
            personal = (g for g in self.guards if g.engine == dry_run.engine and g.depends_on_user)
            is_personal = any(guard.concerns(target.kind, request.version) for guard in personal)
            if is_personal and modelled.by == NOTHING:
                return Verdict(UNKNOWN, f"{dry_run.detail} may refuse only this account", dry_run)
            return Verdict(dry_run.engine, dry_run.detail, dry_run)
        if not dry_run or dry_run.outcome != "allowed" or modelled.by == NOTHING:
            return modelled
        guards = (each.guard for each in self.claims[target])
        if any(g.depends_on_user and g.refuses(request).holds is not False for g in guards):
            reason = "this account's dry run passed, but the policy exempts some accounts"
            return Verdict(UNKNOWN, f"{modelled.reason}: {reason}", dry_run)
        expected = f", though {modelled.reason} should refuse it" if modelled.is_protected else ""
        return Verdict(NOTHING, f"a dry-run delete passed{expected}", dry_run)

    def _modelled(self, target: Target, request: Request) -> Verdict:
        if target.is_undeletable:
            return Verdict(API_SERVER, "the API server never deletes this namespace")
        answers = [
            (guard, guard.refuses(request))
            for guard in self.guards
            if guard.concerns(target.kind, request.version)
        ]
        for guard, answer in answers:
            if answer.holds:
                note = f" ({answer.reason})" if answer.reason else ""
                return Verdict(guard.engine, f"{guard}{note}")
        claimed = [(g, a) for g, a in answers if any(c.guard is g for c in self.claims[target])]
        doubts = (f"{guard}: {answer.reason}" for guard, answer in claimed if answer.holds is None)
        if doubt := next(doubts, "") or self._other_doubt(request, is_claimed=bool(claimed)):
            return Verdict(UNKNOWN, doubt)
        reasons = dict.fromkeys(answer.reason for _, answer in claimed)
        return Verdict(NOTHING, "; ".join(reasons) or "no policy covers it")

    def _other_doubt(self, request: Request, *, is_claimed: bool) -> str:
        for webhook in self._other_webhooks:
            if webhook.receives(request, self.objects).holds:
                return f"the webhook {webhook.name} receives the delete, and its answer is unknown"
        unread = [kind for kind in _POLICIES if not self.objects.has_all(kind)]
        if unread and (self.objects.server or not is_claimed):
            return f"a policy may protect it: {self.objects.why_unknown(unread[0])}"
        return ""

    @cached_property
    def _other_webhooks(self) -> list[Webhook]:
        others = (each for each in webhooks_of(self.objects) if not setup.is_kyverno(each))
        return [each for each in others if each.kind == own.VALIDATING]

    def _is_absent(self, target: Target) -> bool:
        objects = self.objects
        if is_terminating(objects.get(kinds.NAMESPACE, "", target.namespace)):
            return True
        if not target.is_one or objects.get(target.kind, target.namespace, target.name):
            return False
        if objects.server:
            return target.kind.resource in objects.served
        return (
            target not in self.requested
            and target not in self._core
            and self._is_only_a_combination(target)
        )

    def _is_absent_by(self, target: Target, dry_run: DryRunResult | None) -> bool:
        """For a kind that is not read from the cluster, only a dry run shows what exists."""
        if dry_run and dry_run.outcome in ("absent", "allowed", "refused"):
            return dry_run.outcome == "absent"
        is_seen = self.objects.get(target.kind, target.namespace, target.name)
        is_guess = not (is_seen or target in self.requested or target in self._core)
        return is_guess and target.is_one and self._has_core_name(target)

    def _has_core_name(self, target: Target) -> bool:
        return any(each.name == target.name for each in self._core if each in self.claims)

    def _is_only_a_combination(self, target: Target) -> bool:
        """Whether it is only a combination of a policy's kinds, namespaces and names.

        Files may omit an object that exists. So it counts as absent only if its name belongs to
        another object, or if the files do have objects of its kind.
        """
        return self._has_core_name(target) or not self._seen.isdisjoint(self._traits(target))

    def _traits(self, target: Target) -> list[object]:
        loose = [target.name, target.kind] if self.objects.is_whole else []
        return [(target.namespace, target.name), *loose]

    @cached_property
    def _seen(self) -> set[object]:
        picked = (t for t, made in self.claims.items() if any(c.is_specific for c in made))
        there = (each for each in picked if self.objects.get(each.kind, each.namespace, each.name))
        return {trait for each in there for trait in self._traits(each)}
