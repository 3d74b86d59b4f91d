"""The result of `preflight`, as lines of text."""

from dataclasses import replace

from kuberemedy.core import grouping
from kuberemedy.core.findings import Report
from kuberemedy.output import render

_BLOCKED = "preflight.flow-blocked"


def lines(report: Report, *, verbose: bool = False) -> list[str]:
    """A diagnosis shows one host's remedy as an example. Here each host needs its own rules."""
    blocked = [each for each in report.errors if each.id == _BLOCKED]
    findings = [replace(f, remedy="") if f in blocked else f for f in report.findings]
    *text, tally = render.result(replace(report, findings=findings), verbose=verbose)
    rules = grouping.index((each.host, each.remedy) for each in blocked)
    for hosts in grouping.by(rules, lambda host: tuple(rules[host])):
        text += ["", f"Add these first, in this order, on {grouping.hosts(hosts, len(hosts))}:"]
        text += (f"  {line}" for remedy in rules[hosts[0]] for line in remedy.split("\n"))
    checked = [] if verbose else [f"  {each}" for each in report.checked]
    checked = ["Checked for this change:", *checked] if checked else []
    return [*text, *([""] if rules else []), *checked, tally]
