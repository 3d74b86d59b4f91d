"""What each kind of Kyverno policy does with a delete."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from kuberemedy.areas.admission.model import kinds as own
from kuberemedy.areas.admission.model.kyverno import comparisons, generated, selecting
from kuberemedy.areas.admission.model.kyverno.setup import Setup
from kuberemedy.areas.admission.model.matching import cel
from kuberemedy.areas.admission.model.matching.answers import YES, Answer, all_of, any_of
from kuberemedy.areas.admission.model.matching.requests import Request
from kuberemedy.areas.admission.model.protection.guards import KYVERNO, CelGuard, Guard, Logic
from kuberemedy.core.kinds import Kind
from kuberemedy.kube.objects import Json, Object, Objects, dig, mapping, mappings, text, texts

_REWRITTEN = Answer(None, "Kyverno rewrites this rule for Pods, to read the pod's template")


@dataclass
class RuleGuard(Guard):
    """A validate rule of a ClusterPolicy or a Policy."""

    policy: Object
    rule: Json
    setup: Setup
    is_new: bool = False
    is_generated: bool = False
    engine = KYVERNO

    @cached_property
    def _validate(self) -> Json:
        return {k: v for k, v in mapping(self.rule, "validate").items() if v is not None}

    @cached_property
    def _resources(self) -> list[Json]:
        return [mapping(b, "resources") for b in selecting.blocks(mapping(self.rule, "match"))]

    @cached_property
    def _operations(self) -> set[str]:
        return {name for each in self._resources for name in texts(each, "operations")}

    @cached_property
    def _conditions(self) -> list[object]:
        found = [self.rule.get("preconditions"), dig(self._validate, "deny", "conditions")]
        return [*found, *self._logic.written()]

    @cached_property
    def _logic(self) -> Logic:
        written = mapping(self._validate, "cel")
        parts = mappings(written, "variables"), mappings(written, "expressions")
        return Logic(mappings(self.rule, "celPreconditions"), *parts)

    @cached_property
    def _exceptions(self) -> list[Object]:
        name = self.policy.key if self.policy.kind == "Policy" else self.policy.name
        return [
            exception
            for exception in self.setup.objects.of(own.EXCEPTION)
            for each in mappings(exception.spec, "exceptions")
            if text(each, "policyName") == name
            and selecting.any_fits(texts(each, "ruleNames"), text(self.rule, "name"))
        ]

    @property
    def covers_deletes(self) -> bool:
        denies_all = "deny" in self._validate and not (self._operations or any(self._conditions))
        can_deny = "deny" in self._validate or "cel" in self._validate
        return denies_all or self._is_for_deletes or (can_deny and self.names_deletes)

    @cached_property
    def names_deletes(self) -> bool:
        return "DELETE" in self._operations or comparisons.asks_for("DELETE", self._conditions)

    @property
    def _is_for_deletes(self) -> bool:
        return self._operations == {"DELETE"}

    @property
    def depends_on_user(self) -> bool:
        return super().depends_on_user or self.setup.exempts_accounts

    def concerns(self, kind: Kind, version: str) -> bool:
        named = [name for each in self._resources for name in texts(each, "kinds")]
        return any(selecting.names_kind(name, kind, version) for name in named)

    def written(self) -> list[object]:
        home = [self.policy.namespace] if self.policy.kind == "Policy" else []
        narrowing = [self.rule.get("exclude"), *(each.spec for each in self._exceptions)]
        extra = dig(self.policy.spec, "webhookConfiguration", "matchConditions")
        values = [dig(each, "variable", "value") for each in mappings(self.rule, "context")]
        return [self.rule.get("match"), *self._conditions, *values, *home, *narrowing, extra]

    def intends(self, request: Request) -> Answer:
        return all_of(self._intentions(request))

    def _intentions(self, request: Request) -> Iterator[Answer]:
        # Its conditions may ask for DELETE though its `operations` exclude it.
        yield self._selects(request, any_operation="DELETE" not in self._operations)
        yield self._hold(self.rule.get("preconditions"), request)
        if "cel" in self._validate:
            yield self._logic.intends(
                request, self.setup.objects, is_for_deletes=self._is_for_deletes
            )
        elif "deny" in self._validate:
            yield self._denies(request)

    def checks(self, request: Request) -> Iterator[Answer]:
        yield from self.setup.checks(request, is_cel=False, is_new=self.is_new)
        if self.is_generated and generated.reads_the_object(self.rule):
            yield _REWRITTEN
        if self.setup.is_newer_than_known:
            yield Answer(None, "it is not known whether this release still enforces that kind")
        fails_closed = "Ignore" not in (
            text(self.policy.spec, "failurePolicy"),
            text(self.policy.spec, "webhookConfiguration", "failurePolicy"),
        )
        extra = mappings(self.policy.spec, "webhookConfiguration", "matchConditions")
        yield cel.conditions_hold(extra, request, fails_closed=fails_closed)
        yield self._selects(request).if_false("its rule does not match a DELETE of the object")
        preconditions = self._hold(self.rule.get("preconditions"), request)
        yield preconditions.if_false("its preconditions are not met")
        if "cel" in self._validate:
            yield self._logic.denies(request, self.setup.objects, fails_closed=fails_closed)
        else:
            yield self._denies(request)
        is_first = self.rule is mappings(self.policy.spec, "rules")[0]
        if text(self.policy.spec, "applyRules") == "One" and not is_first:
            yield Answer(None, "with applyRules One, an earlier rule may end the policy")

    def waiver(self, request: Request) -> Answer:
        if self.policy.spec.get("admission") is False:
            return Answer(True, "it has admission: false")
        audits = self._enforces(request).if_false("its action is Audit").negated()
        return any_of([audits, *(self._excepts(each, request) for each in self._exceptions)])

    def _hold(self, written: object, request: Request) -> Answer:
        return comparisons.hold(written, request, mappings(self.rule, "context"))

    def _selects(self, request: Request, *, any_operation: bool = False) -> Answer:
        if self.policy.kind == "Policy" and request.namespace != self.policy.namespace:
            return Answer(False)
        objects, match = self.setup.objects, mapping(self.rule, "match")
        matched = selecting.selects(match, request, objects, any_operation=any_operation)
        if matched.holds is False:
            return matched
        excluded = selecting.selects(mapping(self.rule, "exclude"), request, objects)
        return all_of([matched, excluded.negated()])

    def _denies(self, request: Request) -> Answer:
        if "deny" in self._validate:
            denies = self._hold(dig(self._validate, "deny", "conditions"), request)
            return denies.if_false("its deny conditions are not met")
        if self._validate.keys() & {"pattern", "anyPattern", "podSecurity"}:
            return Answer(False, "Kyverno checks no pattern on a DELETE, so the rule needs `deny`")
        return Answer(None, "its kind of validation is not modelled")

    def _enforces(self, request: Request) -> Answer:
        """Kyverno decides this twice, by different rules: to pick the policies, and to refuse."""
        spec, objects = self.policy.spec, self.setup.objects
        own_action = text(self._validate, "failureAction")
        action = own_action or text(spec, "validationFailureAction")
        own_overrides = mappings(self._validate, "failureActionOverrides")
        overrides = mappings(spec, "validationFailureActionOverrides")
        place = request.selected_namespace

        def tests(override: Json, namespace: str) -> Iterator[Answer]:
            if names := texts(override, "namespaces"):
                yield Answer(selecting.any_fits(names, namespace))
            if isinstance(selector := override.get("namespaceSelector"), dict):
                yield selecting.in_namespace(selector, namespace, objects)

        first = own_overrides or overrides
        picked = _action(first, action, lambda o: any_of([*tests(o, place)] or [YES]))
        later = own_overrides if own_action else own_overrides + overrides
        refusing = _action(later, action, lambda o: all_of(tests(o, request.namespace)))
        return all_of([picked, refusing])

    def _excepts(self, exception: Object, request: Request) -> Answer:
        match = mapping(exception.spec, "match")
        return self.setup.exemption(
            exception,
            Answer(bool(match.get("any") or match.get("all"))),
            selecting.selects(match, request, self.setup.objects, any_operation=True),
            comparisons.hold(exception.spec.get("conditions"), request),
        )


def _action(overrides: list[Json], action: str, applies: Callable[[Json], Answer]) -> Answer:
    """Whether it is Enforce. The first override that applies decides."""
    result = Answer(action.lower() == "enforce")
    for override in reversed(overrides):
        answer, enforces = applies(override), text(override, "action").lower() == "enforce"
        if answer.holds is not False and enforces != result.holds:
            result = Answer(enforces) if answer.holds else answer
    return result


@dataclass(kw_only=True)
class ValidatingGuard(CelGuard):
    """A ValidatingPolicy or a NamespacedValidatingPolicy."""

    setup: Setup
    is_new: bool = False
    is_generated: bool = False
    engine = KYVERNO

    @cached_property
    def _exceptions(self) -> list[Object]:
        return [
            exception
            for exception in self.objects.of(own.CEL_EXCEPTION)
            for ref in mappings(exception.spec, "policyRefs")
            if (text(ref, "kind"), text(ref, "name")) == (self.policy.kind, self.policy.name)
            # These two fields do not skip the policy. Its expressions read them.
            if not (exception.spec.get("images") or exception.spec.get("allowedValues"))
        ]

    @property
    def depends_on_user(self) -> bool:
        is_excepted = "userInfo" in cel.as_json([each.spec for each in self._exceptions])
        return super().depends_on_user or self.setup.exempts_accounts or is_excepted

    def written(self) -> list[object]:
        return [*super().written(), self._namespace]

    def intends(self, request: Request) -> Answer:
        return (
            super().intends(request)
            if self._namespace in ("", request.namespace)
            else Answer(False)
        )

    def checks(self, request: Request) -> Iterator[Answer]:
        yield Answer(self._namespace in ("", request.namespace), "")
        yield from self.setup.checks(request, is_cel=True, is_new=self.is_new)
        yield from self.constraints[0].checks(request, self.objects)
        if self.is_generated and generated.reads_the_object(self.logic.written()):
            yield _REWRITTEN
        # Once it is called, Kyverno refuses on an error, whatever the failurePolicy is.
        yield self.logic.denies(request, self.objects, fails_closed=True)

    def waiver(self, request: Request) -> Answer:
        spec = self.policy.spec
        if dig(spec, "evaluation", "admission", "enabled") is False:
            return Answer(True, "its evaluation.admission is not enabled")
        if "Deny" not in (texts(spec, "validationActions") or ["Deny"]):
            return Answer(True, "its validationActions have no Deny")
        excepted = (self._excepts(each, request) for each in self._exceptions)
        return any_of([super().waiver(request), *excepted])

    @property
    def _namespace(self) -> str:
        return self.policy.namespace if self.policy.kind == own.NAMESPACED_POLICY.kind else ""

    def _excepts(self, exception: Object, request: Request) -> Answer:
        written = mappings(exception.spec, "matchConditions")
        matches = cel.conditions_hold(written, request, fails_closed=False)
        return self.setup.exemption(exception, matches)


def kyverno_guards(objects: Objects, *, new: str = "") -> Iterator[Guard]:
    """`new` names a policy that is not in the cluster yet."""
    policies = [each for kind in own.KYVERNO_POLICIES for each in objects.of(kind)]
    if not policies:
        return
    setup = objects.derived(Setup)
    for policy in (each for each in policies if not _is_handed_over(each, objects)):
        is_new, written = policy.name == new, mappings(policy.spec, "rules")
        found: list[RuleGuard | ValidatingGuard] = [
            RuleGuard(policy, rule, setup, is_new, is_generated=rule not in written)
            for rule in (*written, *generated.rules(policy))
            if mapping(rule, "validate")
        ]
        if policy.group != own.CLUSTER_POLICY.group:
            logic = Logic.read(policy.spec)
            found = [
                ValidatingGuard(
                    each,
                    objects,
                    logic,
                    setup=setup,
                    is_new=is_new,
                    is_generated=each is not policy,
                )
                for each in filter(None, (policy, generated.cel_policy(policy)))
            ]
        yield from (guard for guard in found if guard.covers_deletes)


def _is_handed_over(policy: Object, objects: Objects) -> bool:
    """Kyverno has generated a ValidatingAdmissionPolicy from it, and no longer checks it."""
    flags = (
        policy.status.get("generated"),
        dig(policy.status, "validatingadmissionpolicy", "generated"),
    )
    names = {policy.name, f"cpol-{policy.name}", f"vpol-{policy.name}"}
    return True in flags and any(each.name in names for each in objects.of(own.ADMISSION_POLICY))
