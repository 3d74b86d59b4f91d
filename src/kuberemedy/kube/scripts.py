"""Of a command line, the outline that the hooks' checks read: plain words, and objects' names."""

import re
from collections.abc import Collection, Iterator

from kuberemedy.kube.shared import redaction

_PLAIN = re.compile(
    r"(/\w+)*/?(kubectl|sh|bash|nc)|-[a-z]{1,3}|set|echo|true|:|#|sleep|inf(inity)?|tail|/dev/null"
    r"|while|until|do|done|if|then|fi|break|exit|kill|pkill|jobs?(-w[re])?|scuttle|linkerd-await"
)
_QUITS = re.compile("quitquitquit|/shutdown")
_TOKEN = re.compile(r"""[;|&\n]+|\\\n|(?:[^\s;|&\\]|\\(?!\n))+""")
_WRAPPED = re.compile(r"""((?:\w+=)?["'`]*(?:\$?\()?)(.*?)(["'`)]*)""", re.DOTALL)
_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)*")
# What makes a name a host's or a Job's.
_BEFORE = re.compile(r"(//|@|HOST\w*=|(?i:jobs?(\.batch|-wr|-we|_name|-name)?[/=])|=)[\"']?$")
_AFTER = re.compile(r":\d{1,5}(?!\w)|\.[\w-]+\.svc")
_WITH_OPERANDS = re.compile("annotate|create|delete|describe|get|label|patch|scale|wait")
_OPERAND = re.compile(r"[a-z0-9][a-z0-9./-]*|\$\{?\w+\}?")
_SELECTOR = re.compile(r"[\w./=,-]+")
_CERTIFIED = (
    re.compile(r"(\b(?:DNS(?:\.\d+)? ?[:=]|CN ?=) ?)[\w.*-]+"),
    re.compile(r"(?i)(\b(?:sans?|(?:dns|alt|common)[-_]?names?|cn)[= \0])[^\s\0;|&]+"),
    # One Service under several of its names.
    re.compile(r"(?<![\w.-])()([\w-]+)(?:\.[\w.-]+)?(?:, ?\2(?:\.[\w.-]+)?(?![\w:-]))+"),
)
_HOSTS = re.compile(r"(?i)(host(?:name)?s?[= \0])[^\s\0;|&]+")
_CERTIFIES = re.compile(r"cert-?gen|gen-?cert|cfssl|mkcert|--(cert|key)-name\b")


def outline(words: list[str], image: str, known: Collection[str]) -> list[str]:
    """Word for word. `known` has the names of the objects beside it."""
    reader = _Reader(known, is_kubectl=bool(re.search(r"(^|/)kubectl\b[^/]*$", image)))
    words = without_certificate_names(redaction.of_arguments(words), image)
    return [_TOKEN.sub(reader.kept, word) for word in words]


def without_certificate_names(words: list[str], image: str) -> list[str]:
    """Word for word. A name that goes into a certificate is not a host that is called."""
    line = "\0".join(word.replace("\0", " ") for word in words)
    for pattern in (*_CERTIFIED, *([_HOSTS] if _CERTIFIES.search(f"{image} {line}") else [])):
        line = pattern.sub(r"\1_", line)
    return line.split("\0") if words else []


def mentions(text: str, known: Collection[str]) -> list[str]:
    return [name for name in dict.fromkeys(re.findall(r"[\w.-]+", text)) if name in known]


class _Reader:
    def __init__(self, known: Collection[str], *, is_kubectl: bool) -> None:
        self._known, self._is_kubectl = known, is_kubectl
        self._verb = self._before = self._quote = ""

    def kept(self, found: re.Match[str]) -> str:
        token = found[0]
        if token == "\\\n":
            return token
        if token[0] in ";|&\n":
            self._is_kubectl, self._verb, self._quote = False, "", ""
            return token
        wrapped = _WRAPPED.fullmatch(token)
        assert wrapped
        word = wrapped[2] if wrapped[1][-1:] in "(`\"'" else token.rstrip("\"'`)")
        kept = self._of_kubectl(token) if self._is_kubectl else ""
        if _PLAIN.fullmatch(word):
            self._is_kubectl = word.endswith("kubectl") or (self._is_kubectl and word[-2:] != "sh")
            kept = f"$({word}" if wrapped[1].endswith(("(", "`")) else kept or word
            kept = kept if "=" not in wrapped[1] or kept.startswith("$(") else ""
        self._before = token
        return kept or _without_values(token, self._known)

    def _of_kubectl(self, token: str) -> str:
        word, is_quoted = token.strip("\"'()`"), bool(self._quote)
        for quote in re.findall("[\"']", token):
            self._quote = "" if quote == self._quote else self._quote or quote
        flag, equals, value = word.partition("=")
        if is_quoted or word == "--":
            self._is_kubectl = is_quoted
            return ""
        if re.fullmatch(r"--[a-z-]+|-[a-z]", flag):
            is_read = flag in ("-l", "--selector", "--dry-run")
            value = value.strip("\"'")
            is_kept = not value or (is_read and _SELECTOR.fullmatch(value))
            return flag + equals + (value if is_kept else "_")
        if self._before in ("-l", "--selector"):
            return word if _SELECTOR.fullmatch(word) else ""
        if self._before in ("-n", "--namespace", "-o", "--output", "-f", "--timeout", "-p"):
            return ""
        if not self._verb and word.replace("-", "").isalpha():
            self._verb = word
            return word
        if word.startswith("pod-security."):
            return "pod-security._=_"
        return word if _WITH_OPERANDS.fullmatch(self._verb) and _OPERAND.fullmatch(word) else ""


def _without_values(token: str, known: Collection[str]) -> str:
    if token in known:
        return token
    head = "--_" if token.startswith("-") else "#" if token.startswith("#") else "_"
    parts = [*_names_in(token, known), *(f"/{each.lstrip('/')}" for each in _QUITS.findall(token))]
    if "=" in token and not any("=" in part for part in parts):
        head += "=_"
    return head + "".join(parts)


def _names_in(token: str, known: Collection[str]) -> Iterator[str]:
    for found in _NAME.finditer(token):
        first = found[0].partition(".")[0]
        name = found[0] if found[0] in known else first if first in known else ""
        after = _AFTER.match(token, found.start() + len(name))
        if name and (after or name == found[0]):
            before = _BEFORE.search(token[: found.start()])
            yield f"{before[1] if before else ','}{name}{after[0] if after else ''}"
