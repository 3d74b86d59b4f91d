"""A short cut: one regular expression reads nearly all the rules that iptables-save prints.

Any line that it does not match goes to the general reader, which also reports the errors.
"""

import re
from collections.abc import Callable, Iterator

from kuberemedy.areas.firewall.model.syntax import iptables_syntax

_VALUE = r"[!\w][\w./:,+!-]*+"
_FREE_TEXT = "|".join(sorted(iptables_syntax.FREE_TEXT_OPTIONS))
# Nothing here is a target, a counter, or a text that could be taken for an option.
_WORD = (
    rf"(?:{_VALUE}|-[abd-fh-ik-z]|(?:{_FREE_TEXT}) (?:\"(?!-)[^\"\\\x1b\r]++\"|{_VALUE})"
    rf"|(?!(?:{_FREE_TEXT}|--jump|--goto)\b)--[a-z][a-z0-9-]*+)"
)
# The commonest words, several at a time. _WORD would take each of them too.
_USUAL = r'-m comment --comment "\w[ !#-\[\]-~]*+"|-[dmps] [a-z0-9./]++|--dport [0-9]++'
_RULE = re.compile(
    r"(?:\[(\d++):\d++\] )?-A (\w[\w.-]*+) "
    rf"((?>(?:(?:{_USUAL}|{_WORD}) ++)*)-[jg] (\w[\w.-]*+)((?>(?: {_WORD})*)))",
    re.ASCII,
)

# A rule's packet count, chain, text, target, and target options.
PlainRule = tuple[str, ...]
Line = tuple[int, str, PlainRule | None]
Splitter = Callable[[str], Iterator[tuple[int, str]]]


def lines(text: str, split: Splitter) -> list[Line]:
    """The lines that `split` gives, and the parts of each that is a plain rule."""
    raw = text.split("\n")
    rules = [found and found.groups() for found in map(_RULE.fullmatch, raw)]
    if not any(rules):
        return _one_by_one(text, split)
    others = [line for line, rule in zip(raw, rules, strict=True) if not rule]
    cleaned = [line for _, line in split("\n".join([*others, ""]))]
    # What looks like a rule may be a line of a comment.
    if len(cleaned) != len(others) + 1 or any(map(iptables_syntax.has_open_quote, cleaned)):
        return _one_by_one(text, split)
    rest = iter(cleaned)
    return [
        (number, line if rule else next(rest), rule)
        for number, (line, rule) in enumerate(zip(raw, rules, strict=True), 1)
    ]


def _one_by_one(text: str, split: Splitter) -> list[Line]:
    return [(number, line, None) for number, line in split(text)]
