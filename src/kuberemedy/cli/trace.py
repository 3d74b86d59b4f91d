"""`kuberemedy trace`."""

import gc
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import fields

from kuberemedy.areas.firewall.model.readers import read_ruleset
from kuberemedy.areas.firewall.model.trace import Question, RuleRef, Trace, trace
from kuberemedy.inputs.documents import read_document

_MARKS = {"accept": "✓", "unknown": "?"}
# 100,000 rules are half a million objects, and none of them is garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 2_000_000


def run(arguments: Namespace) -> tuple[Trace, list[str]]:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    documents = map(read_document, dict.fromkeys(arguments.files))
    ruleset = read_ruleset((document.name, document.text) for document in documents)
    question = Question(**{each.name: getattr(arguments, each.name) for each in fields(Question)})
    answer = trace(ruleset, question)
    return answer, list(_lines(answer))


def _lines(answer: Trace) -> Iterator[str]:
    is_layered = len({(step.backend, step.source) for step in answer.path}) > 1

    def place(rule: RuleRef) -> str:
        layer = f"[{rule.backend or rule.source}] " if is_layered and rule.source else ""
        layer = f"[{rule.backend}] {rule.nft_family} " if rule.nft_family else layer
        return f"{layer}{rule.table} {rule.chain} {rule.position or ''}".rstrip()

    mark = _MARKS.get(answer.verdict, "✗")
    yield f"{mark} {answer.verdict}  {place(answer.decided_by)}: {answer.decided_by.rule}"
    for part in answer.parts if answer.verdict in ("mixed", "unknown") else ():
        reason = f": {part.reason}" if part.reason else ""
        yield f"  {part.verdict} at {place(part.decided_by)}{reason}"
        yield from (f"    {traffic}" for traffic in part.traffic)
    if answer.path:
        yield from ["", "Path:"]
    yield from (f"  {place(step)}  {step.rule}" for step in answer.path)
    yield from (f"Assumed: {text}" for text in answer.assumptions)
