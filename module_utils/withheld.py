"""Keeps passwords in a file that is edited on the controller from leaving the node."""

import re
from typing import Any, Dict, List, Tuple

from .api_secrets import SHAPES

_FLAG = (
    r"(?<![\w/-])--(?:[\w-]*(?:password|secret|secret-key|access-key|api-key"
    r"|(?<!cluster-)(?<!--auth-)token)|user)"
)
# etcd's own cluster token and kind of auth token are no secrets.
_NAME = (
    r"(?<![\w/.-])\w{0,80}(?:PASSWORD|PASSWD|_PASS\b|SECRET|ACCESS_KEY|API_?KEY|CTL_USER"
    r"|(?<!CLUSTER_|CD_AUTH_)TOKEN)\w{0,80}"
)
_QUOTED = r""""(?P<a>(?:[^"\\\n]|\\.)+)"|'(?P<b>(?:[^'\n]|'')+)'"""
_WORD = r"""(?:{}|(?P<c>[^\s"'$-][^\s"']*))""".format(_QUOTED)
_FOLDED = r""""(?P<a>(?:[^"\\]|\\[\s\S])+)"|'(?P<b>(?:[^']|'')+)'"""
_IN_ANY_STYLE = (
    r"""(?:{}|(?P<c>[|>][-+\d]*\r?\n(?P<indent> +).*(?:\n(?P=indent).*|\n(?=\n))*"""
    r"""|[^\s"'$][^\r\n}}]*?(?<![ \t])(?=,?\s+name:|\s*[\r\n}}]|[ \t]*\Z)))"""
)
_SCALAR = _IN_ANY_STYLE.format(_QUOTED)
# YAML folds a long value over several lines.
_FOLDED_SCALAR = _IN_ANY_STYLE.format(_FOLDED)
_VALUE = r""""?value"?:[ \t]*""" + _FOLDED_SCALAR
_FORMS = [
    re.compile(form)
    for form in (
        _FLAG + r"[= ]" + _WORD,
        _FLAG + r"""["']?(?:\s+-[ \t]+|,\s*)""" + _WORD,
        _NAME + "=" + _WORD,
        _NAME + r"""["']?,?\s+""" + _VALUE,
        r"[-{]\s*" + _VALUE + r""",?\s+"?name"?:\s*["']?""" + _NAME,
        r"""password["']?:[ \t]+""" + _SCALAR,
        r"""/last-applied[\w-]*["']?:[ \t]*""" + _FOLDED_SCALAR,
    )
]
# Whatever its name, a variable may be secret. The kubelet refuses a number or a boolean there.
_NO_STRING = r"[-+.\d_]+(?:[eE][-+]?\d+)?|0x[\da-fA-F]{1,16}|[A-Za-z]{1,5}|[~&*!{[].*"
_VARIABLE = re.compile(
    r"""\bname["']?:[ \t]*["']?(?P<name>(?!ETCD|GO[A-Z]+\b|PATH\b)[A-Z][A-Z\d_]+)["']?,?\s+"""
    + r"""(?!"?value"?:[ \t]*(?:{})[ \t]*(?:[\r\n,}}]|\s#|\Z))""".format(_NO_STRING)
    + _VALUE
)
_MARK = re.compile(r"WITHHELD(\d+)")


def hide(text: str) -> str:
    for number, (start, end) in reversed(list(enumerate(_spans(text)))):
        text = "{}WITHHELD{}{}".format(text[:start], number, text[end:])
    return text


def restore(edited: str, original: str) -> str:
    secrets = [original[start:end] for start, end in _spans(original)]
    return _MARK.sub(lambda found: secrets[int(found.group(1))], edited) if secrets else edited


def hide_arguments(arguments: List[str]) -> List[str]:
    return [
        "WITHHELD"
        if re.fullmatch(_FLAG, before)
        else _without_shapes(re.sub("(?s)({}=).*".format(_FLAG), r"\1WITHHELD", argument))
        for before, argument in zip(["", *arguments], arguments)
    ]


def hide_variables(env: Dict[str, str]) -> Dict[str, str]:
    return {
        name: "WITHHELD" if re.match(_NAME, name) else _without_shapes(value)
        for name, value in env.items()
    }


def _without_shapes(text: str) -> str:
    for shape in SHAPES:
        text = shape.sub(r"\1WITHHELD", text)
    return text


def _words(text: str, start: int, end: int) -> List[Tuple[int, int]]:
    """A key is withheld line by line, so that the YAML around it still parses."""
    return [each.span() for each in re.compile(r"[^\s#>]+").finditer(text, start, end)]


def _value(found: Any) -> List[Tuple[int, int]]:
    """In a plain scalar `: ` makes the file invalid, and that must show."""
    start, end = max(map(found.span, "abc"))
    is_plain = found.group("c") and found.group("c")[0] not in "|>"
    colon = found.string.find(": ", start, end) if is_plain else -1
    is_comment = " #" in found.string[start : max(colon, start)]
    return (
        [(start, colon), (colon + 2, end)] if colon > start and not is_comment else [(start, end)]
    )


def _spans(text: str) -> List[Tuple[int, int]]:
    used = set(re.findall(r"\$[({]?(\w+)", text))
    unused = [each for each in _VARIABLE.finditer(text) if each.group("name") not in used]
    named = [each for form in _FORMS for each in form.finditer(text)]
    found = [part for each in named + unused for part in _value(each)]
    # A mark that the file has already must come back as itself.
    found += (each.span() for each in _MARK.finditer(text))
    spans: List[Tuple[int, int]] = []
    shaped = ((each.end(1), each.end()) for shape in SHAPES for each in shape.finditer(text))
    found += (part for span in shaped for part in _words(text, *span))
    for start, end in sorted(found, key=lambda span: (span[0], -span[1])):
        if not spans or start >= spans[-1][1]:
            spans.append((start, end))
    return spans
