"""Plans the ValidatingAdmissionPolicy that protects objects."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from kuberemedy.areas.admission.checks import protection
from kuberemedy.areas.admission.model import kinds as own
from kuberemedy.areas.admission.model.protection import manifests, targets
from kuberemedy.areas.admission.model.protection.coverage import Row
from kuberemedy.areas.admission.model.protection.dry_runs import SafePaths
from kuberemedy.areas.admission.model.protection.targets import CORE, Catalogue, Target
from kuberemedy.areas.admission.model.terminating import is_terminating
from kuberemedy.areas.admission.repair.protection import executor
from kuberemedy.core import grouping, storage, wording
from kuberemedy.core.area import Examination
from kuberemedy.core.errors import InputError
from kuberemedy.core.kinds import Kind
from kuberemedy.core.plan import Step, Unfixed, Verification
from kuberemedy.kube import edits, kinds
from kuberemedy.kube.edits import ObjectChange, Ref
from kuberemedy.kube.objects import Json, Object, Objects, mappings

_CORE = frozenset(map(Catalogue(Objects()).parse, CORE))
# Besides what the manifest sets, these must stay unset: each could make the policy miss.
_SELECTORS = [
    [selector, part]
    for selector in ("namespaceSelector", "objectSelector")
    for part in ("matchLabels", "matchExpressions")
]
_MATCHING = [["resourceRules"], ["excludeResourceRules"], *_SELECTORS]
_FIELDS = {
    own.ADMISSION_POLICY: [
        *(["matchConstraints", *path] for path in _MATCHING),
        *([key] for key in ("failurePolicy", "matchConditions", "paramKind")),
        *([key] for key in ("variables", "validations")),
    ],
    own.BINDING: [
        *(["matchResources", *path] for path in _MATCHING),
        *([key] for key in ("policyName", "paramRef", "validationActions")),
    ],
}


def close_gaps(rows: Sequence[Row], objects: Objects, version: str, result: Examination) -> None:
    """Protects only what the user has named, or an enforcing policy selects specifically."""
    gaps = [row for row in rows if not row.is_absent and protection.key_of(row)]
    by_reason = grouping.index((_why_not(row, objects), row) for row in gaps if row.is_specific)
    due = by_reason.pop("", [])
    for reason, left in by_reason.items():
        result.unmended += unfixed(left, reason)
    # An object that does not exist yet has no finding, but the request to protect it stands.
    if not due and not any(row.is_requested and row.is_absent and row.has_gap for row in rows):
        return
    try:
        step = step_for(_to_protect(rows, due, objects), [], objects, version)
    except InputError as error:
        result.unmended += unfixed(due, str(error))
        return
    if step:
        keys = list(dict.fromkeys(key for row in due for key in protection.key_of(row)))
        result.steps.append(replace(step, mends=keys))
    else:
        result.unmended += unfixed(
            due, f"{manifests.NAME} already lists these objects, but does not protect them."
        )


def step_for(
    added: Sequence[Target], removed: Sequence[Target], objects: Objects, version: str
) -> Step | None:
    """None if nothing would change. Objects that the policy lists stay, unless `removed`."""
    _require_policies(objects, version)
    installed = objects.get(own.ADMISSION_POLICY, "", manifests.NAME)
    before, unwanted = dict.fromkeys(manifests.listed_in(installed, Catalogue(objects))), {*removed}
    after = [each for each in dict.fromkeys([*before, *added]) if each not in unwanted]
    changes = _changes(after, objects)
    if not changes:
        return None
    new, gone = [t for t in after if t not in before], [t for t in before if t in unwanted]
    summary = f"Protect {wording.count(len(after), 'object')} from deletion"
    what = "dry-run deletes of each protected object, and of others of the same kinds"
    safe = SafePaths(objects)
    paths = {
        "refused": {
            str(target): safe.of(target) for target in after if _must_be_refused(target, objects)
        },
        "allowed": [
            path for each in (*gone, *_control_objects(after, objects)) for path in safe.of(each)
        ],
    }
    return Step(
        id=f"admission.protect:{manifests.NAME}",
        area="admission",
        kind=executor.KIND,
        runs_on="controller",
        host=manifests.NAME,
        undo="compensated",
        summary=f"{summary} with the ValidatingAdmissionPolicy {manifests.NAME}.",
        mends=[],
        precondition={"cluster": objects.uid},
        change={"objects": storage.plain(changes)},
        proofs=[Verification(description=what, probe=paths)],
        effect=[
            f"{words}: {wording.listed(which)}."
            for words, which in (("No account can delete", new), ("No longer protected", gone))
            if which
        ],
        diff=list(edits.diff(changes)),
        cautions=list(_cautions(after)),
    )


def _require_policies(objects: Objects, version: str) -> None:
    if not objects.server:
        raise InputError(
            "The policy can be installed only in a live cluster. Give --kubeconfig or -i. To write"
            " it to a file, use the filter protection_policy."
        )
    for kind in _FIELDS:
        if kind.resource in objects.unread:
            raise InputError(f"{kind.resource} could not be read: {objects.unread[kind.resource]}")
        if kind.resource not in objects.served:
            raise InputError(
                f"Kubernetes {version} does not serve ValidatingAdmissionPolicy, which is on by"
                " default from 1.30. Upgrade, or get a Kyverno policy from the role protect_core."
            )


def _why_not(row: Row, objects: Objects) -> str:
    target = row.target
    item = objects.get(target.kind, target.namespace, target.name)
    is_owned = item and mappings(item.body, "metadata", "ownerReferences")
    if not target.is_one:
        return f"No such object was found. List the objects that matter in {protection.VARIABLE}."
    if not target.is_plainly_named:
        return f"The object's name has a character that {manifests.NAME} cannot list."
    obstacles = {
        "A controller may have to delete the object": target.kind in targets.MUST_STAY_DELETABLE
        or is_owned,
        "The policy may not be meant for this object": not any(
            each.is_sure for each in row.in_force
        ),
        f"The policy lets some accounts delete the object, and {manifests.NAME} would not": (
            target not in _CORE and all(each.guard.depends_on_user for each in row.in_force)
        ),
    }
    found = next(
        (reason for reason, is_so in obstacles.items() if is_so and not row.is_requested), ""
    )
    return found and f"{found}. To protect it, name it in {protection.VARIABLE}."


def _to_protect(rows: Sequence[Row], due: Sequence[Row], objects: Objects) -> list[Target]:
    """Adds the other objects that those policies name, so that none depends on a running pod."""
    policies = {claim.guard.policy for row in due for claim in row.in_force}
    open_to_deletion = {row.target for row in due}

    def is_added(row: Row) -> bool:
        # An object that is selected by label or namespace is left to the policy that protects it.
        is_named = any(c.guard.policy in policies and c.is_named for c in row.in_force)
        is_related = is_named or (row.target in _CORE and bool(row.in_force))
        is_fit = row.is_specific and not row.is_absent and not _why_not(row, objects)
        return bool(policies) and is_related and is_fit

    return [r.target for r in rows if r.is_requested or r.target in open_to_deletion or is_added(r)]


def _changes(listed: Sequence[Target], objects: Objects) -> list[ObjectChange]:
    found = {kind: objects.get(kind, "", manifests.NAME) for kind in _FIELDS}
    if not listed:
        there = [(kind, item) for kind, item in reversed(found.items()) if item]
        return [
            ObjectChange(Ref.to(item, kind), delete={"spec": item.spec}) for kind, item in there
        ]
    served = objects.served[own.ADMISSION_POLICY.resource]
    wanted = manifests.of(listed, own.ADMISSION_POLICY.kind, served)
    changes = (_change(kind, found[kind], body) for kind, body in zip(found, wanted, strict=True))
    return [change for change in changes if change.create or change.edits]


def _change(kind: Kind, found: Object | None, wanted: Json) -> ObjectChange:
    ref = Ref.to(Object(wanted), kind)
    if found is None:
        return ObjectChange(ref, create=wanted)
    paths = [["spec", *path] for path in _FIELDS[kind]]
    made = [e for p in paths for e in edits.setting(found.body, p, edits.value_at(wanted, p))]
    return ObjectChange(ref, made)


def _must_be_refused(target: Target, objects: Objects) -> bool:
    """False if the object is labelled as lifted, or its namespace is terminating."""
    item = objects.get(target.kind, target.namespace, target.name)
    home = objects.get(kinds.NAMESPACE, "", target.namespace)
    is_lifted = item and item.labels.get(manifests.LIFT) == "true"
    return not (is_lifted or is_terminating(home))


def _control_objects(listed: Sequence[Target], objects: Objects) -> list[Target]:
    """One unlisted object of each kind, which must stay deletable."""
    catalogue, protected, found = Catalogue(objects), set(listed), {}
    for kind in dict.fromkeys(each.kind for each in listed):
        others = (catalogue.of(kind, item) for item in objects.of(kind))
        found[kind] = next((t for t in others if t not in protected and not t.is_undeletable), None)
    return list(filter(None, found.values()))


def _cautions(listed: Sequence[Target]) -> Iterator[str]:
    if listed:
        yield f"To delete a protected object, first label it {manifests.LIFT}=true."
    safe = {*targets.UNDELETABLE, *(each.name for each in listed if each.kind == kinds.NAMESPACE)}
    if unsafe := sorted({each.namespace for each in listed if each.namespace} - safe):
        names = wording.listed(unsafe, last="or")
        yield f"Deleting the namespace {names} will still delete the protected objects in it."


def unfixed(rows: Iterable[Row], reason: str) -> list[Unfixed]:
    keys = dict.fromkeys(key for row in rows for key in protection.key_of(row))
    return [Unfixed(host=None, finding=key, reason=reason) for key in keys]
