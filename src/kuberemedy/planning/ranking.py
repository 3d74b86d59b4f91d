"""The order in which findings are shown: the most urgent first, and a cause before its symptoms."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from kuberemedy.core.findings import LAST_RESORT, Finding
from kuberemedy.planning import catalogue
from kuberemedy.planning.silencing import is_like

_URGENCY = {"error": 0, "warning": 1, "info": 2}


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Each symptom also names the errors that may have caused it."""
    found, entries = list(findings), catalogue.entries()
    errors = {f.key: f.id for f in found if f.severity == "error"}
    causes = {
        name: [key for key in errors if any(is_like(key, each) for each in entries[name].causes())]
        for name in {finding.id for finding in found} & entries.keys()
    }
    roots = {key for keys in (*causes.values(), *(f.may_follow for f in found)) for key in keys}

    def rank(finding: Finding) -> tuple[int, bool, int, bool]:
        is_outage = finding.id in entries and entries[finding.id].is_outage
        is_pressing = is_outage or finding.key in roots
        named = {errors[key] for key in finding.may_follow if key in errors}
        depth = max((1 + _depth(each, causes, errors) for each in named), default=0)
        depth = max(depth, _depth(finding.id, causes, errors))
        return _URGENCY[finding.severity], not is_pressing, depth, not finding.unchecked

    local = {key for key, name in errors.items() if name in entries and entries[name].is_local}
    places = {(f.host, f.key) for f in found if f.key in local}

    def linked(finding: Finding) -> Finding:
        keys = causes.get(finding.id, [])
        patterns = entries[finding.id].causes(finding.subject) if keys else []
        keys = [key for key in keys if any(is_like(key, each) for each in patterns)]
        near = [key for key in keys if key not in local or (finding.host, key) in places]
        return _explained(finding, near) if near else finding

    def is_shown(finding: Finding) -> bool:
        return not (
            finding.may_follow and finding.id in entries and entries[finding.id].is_last_resort
        )

    return sorted(filter(is_shown, map(linked, found)), key=rank)


def _explained(symptom: Finding, causes: list[str]) -> Finding:
    """It keeps the causes that its own area has named."""
    causes = list(dict.fromkeys([*symptom.may_follow, *causes]))
    remedy = symptom.remedy.partition(LAST_RESORT)[0].rstrip()
    return replace(symptom, may_follow=causes, remedy=remedy)


def _depth(name: str, causes: Mapping[str, list[str]], errors: Mapping[str, str]) -> int:
    earlier = {errors[key] for key in causes.get(name, ())}
    return max((1 + _depth(each, causes, errors) for each in earlier), default=0)
