"""Takes passwords, tokens and keys out of a file's text, and leaves its lines where they are."""

import re

from kuberemedy.kube.shared import api_secrets

# A rule is deleted by its exact text, so it is kept as it is, comment and all.
_RULE = re.compile(r"(?:^|\s)-[AI] \S+ .{0,400}-[jgm] |\bcomment \"|\"comment\": |/\* .{0,256} \*/")
_YAML_COMMENTS = re.compile(r"(?<!\S)#[^\r\n]*(?:\r?\n[ \t]*#[^\r\n]*)*")
# etcd's own cluster token and kind of auth token are no secrets.
_NAME = (
    r"(?:passw(?:or)?d|passphrase|[_-]pass|secret|(?<!cluster[-_])(?<!auth-)(?<!cd_auth_)token"
    r"|credentials?|(?:api|access|secret|certificate)[_-]?key|key-data)"
)
_NAMED = re.compile(
    rf"""(?:({_NAME}\\?["']?(?:=|:[ \t]*))|(--[\w-]{{0,40}}{_NAME}[ \t]+|sshpass -p ?))"""
    r"""(?:(\\?["'])(?!WITHHELD)[^"'\r\n\\]+|(?!WITHHELD)[^\s"'\\,{\[|>(-][^\s"'\\,}]*)""",
    re.IGNORECASE,
)


def of_prose(text: str) -> str:
    """A log, or a ruleset with whatever was pasted around it."""
    lines = api_secrets.without_keys(text).splitlines(keepends=True)
    return "".join(line if _RULE.search(line) else _scrubbed(line) for line in lines)


def of_manifest(text: str) -> str:
    """What its data does not show: its comments. Its keys may be named `secret`, and hold none."""
    return _YAML_COMMENTS.sub(lambda found: _scrubbed(found[0]), text)


def _scrubbed(line: str) -> str:
    def concealed(found: re.Match[str]) -> str:
        return f"{found[1] or found[2]}{found[3] or ''}{api_secrets.CONCEALED}"

    return _NAMED.sub(concealed, api_secrets.without_keys(line))
