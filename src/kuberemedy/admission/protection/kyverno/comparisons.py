"""Preconditions and deny conditions, as far as they compare texts that the request holds."""

import re
from typing import Any

from kuberemedy.admission.matching import cel
from kuberemedy.admission.matching.answers import YES, Answer, all_of, any_of
from kuberemedy.admission.matching.requests import Request
from kuberemedy.admission.protection.kyverno import patterns
from kuberemedy.kube.objects import Json, mappings, text

_VARIABLE = re.compile(r"\{\{([^{}]*)\}\}")
# Kyverno compares these as durations, quantities or ranges, or reads them as JSON.
_NO_PLAIN_TEXT = re.compile(r"[-+]?[\d.]+[a-zA-Z]{0,2}([\d.]+[a-z]{1,2})*(!?-[\d.]+\w*)?|\[.*")
_LONGEST = 500


class _Partial(dict[str, Any]):
    """JMESPath reads a field with `get`, and would take one that is not known for null."""

    def get(self, key: str, default: Any = None, /) -> Any:
        if key not in self:
            raise cel.UnknownError(f"it depends on {key}")
        return self[key]


def hold(conditions: object, request: Request) -> Answer:
    """Of the form with `any` and `all`, or a plain list. None at all hold."""
    if not conditions:
        return YES
    given = conditions if isinstance(conditions, dict) else {"all": conditions}
    context = _context(request)
    answers = [_holds(each, context) for each in mappings(given, "all")]
    if given.get("any") is not None:
        answers.append(any_of(_holds(each, context) for each in mappings(given, "any")))
    return all_of(answers)


def _context(request: Request) -> Json:
    sent = _Partial(cel.as_sent(request))
    sent.setdefault("namespace", None)
    if request.by_collection:
        sent["name"] = None
    if request.user:
        sent.update(roles=[], clusterRoles=[])
    for name in ("object", "oldObject"):
        if sent[name] and not request.is_whole:
            metadata = sent[name]["metadata"]
            known = metadata if request.has_metadata else _Partial(metadata)
            sent[name] = _Partial({**sent[name], "metadata": known})
    # In a DELETE, Kyverno reads request.object as request.oldObject.
    sent["object"] = sent["object"] or sent["oldObject"]
    return _Partial(request=sent)


def _holds(condition: Json, context: Json) -> Answer:
    try:
        key, value = (_substituted(condition.get(part), context) for part in ("key", "value"))
        return Answer(_compared(text(condition, "operator").lower(), key, value))
    except cel.UnknownError as error:
        return Answer(None, f"the condition on {text(condition, 'key')[:80]} is undecided: {error}")


def _substituted(value: object, context: Json) -> Any:
    if isinstance(value, list):
        return [_substituted(each, context) if isinstance(each, str) else each for each in value]
    if not isinstance(value, str):
        return value
    if whole := _VARIABLE.fullmatch(value):
        return _looked_up(whole[1], context)
    result = _VARIABLE.sub(lambda found: text(_looked_up(found[1], context)), value)
    if "{{" in result or "$(" in result:
        raise cel.UnknownError("it has a nested variable, or a reference")
    return result


def _looked_up(expression: str, context: Json) -> Any:
    import jmespath

    # Each list that is built can double what the expression holds.
    if len(expression) > _LONGEST or expression.count("@") > 4:
        raise cel.UnknownError("it may take too much to evaluate")
    try:
        found = jmespath.search(expression.strip(), context)
    except (ValueError, TypeError, RecursionError) as error:
        raise cel.UnknownError(str(error).partition("\n")[0][:100]) from None
    if found is None or isinstance(found, _Partial):
        raise cel.UnknownError("it reads a field that is not there")
    return found


def _compared(operator: str, key: Any, value: Any) -> bool:
    if operator in ("equal", "equals", "notequal", "notequals"):
        return _is_equal(key, value) != operator.startswith("not")
    if not (found := re.fullmatch("(any|all)?(not)?in", operator)):
        raise cel.UnknownError(f"the operator {operator} is not modelled")
    keys, values = (each if isinstance(each, list) else [each] for each in (key, value))
    is_odd = isinstance(value, str) and (_NO_PLAIN_TEXT.fullmatch(value) or not found[1])
    if not all(isinstance(each, str | int) for each in (*keys, *values)) or (
        is_odd and key != value and not (value.isalpha() and operator == "in")
    ):
        raise cel.UnknownError("it compares more than texts")
    if isinstance(key, list) and not found[1]:
        raise cel.UnknownError(f"the operator {operator} on a list is not modelled")
    hits = [
        any(patterns.fits(text(v), text(k)) or patterns.fits(text(k), text(v)) for v in values)
        != bool(found[2])
        for k in keys
    ]
    return all(hits) if found[1] == "all" else any(hits)


def _is_equal(key: Any, value: Any) -> bool:
    if type(key) is not type(value):
        raise cel.UnknownError("it compares values of different types")
    if not isinstance(key, str) or key == value:
        return bool(key == value)
    if _NO_PLAIN_TEXT.fullmatch(key):
        raise cel.UnknownError("it compares quantities")
    return patterns.fits(value, key)
