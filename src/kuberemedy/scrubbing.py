"""Takes passwords, tokens and keys out of a file's text, and leaves its lines where they are."""

import re
from itertools import groupby

from kuberemedy.kube.shared import api_secrets

# A rule is deleted by its exact text, so it is kept as it is, comment and all.
_RULE = re.compile(
    r"^(?:\s*(?:\[\d+:\d+\] )?|(?:\S*/)?ip6?tables\S* (?:-t \w+ )?)-[AI] \S+ .{0,400}-[jgm] "
    r"|\bcomment \"|/\* .{0,256} \*/"
)
_YAML_COMMENTS = re.compile(r"(?<!\S)#[^\r\n]*(?:\r?\n[ \t]*#[^\r\n]*)*")
# etcd's own cluster token and kind of auth token are no secrets.
_NAME = (
    r"(?:passw(?:or)?d|passphrase|[_-]pass|secret|(?<!cluster[-_])(?<!auth-)(?<!cd_auth_)token"
    r"|[_-]pwd|credentials?|(?:api|access|secret|certificate|private)[_-]?key|key-data|ctl_user"
    r'|(?<=")auth(?="))'
)
_NAMED = re.compile(
    rf"""({_NAME}\\?["']?(?:=|:[ \t]*|[ \t]{{1,40}}=[ \t]*)"""
    rf"""|--[\w-]{{0,40}}{_NAME}[ \t]+(?!-)|sshpass -p ?)(?!\\?["']?(?:WITHHELD|\(concealed))"""
    r"""(?:(\\")[^"\r\n\\]+|(")(?:[^"\r\n\\]|\\.)+|(')[^'\r\n]+"""
    r"""|[^\s"'\\,{\[|>](?:[^\s"'\\,}]|,(?=\w))*)""",
    re.IGNORECASE,
)


def of_prose(text: str) -> str:
    """A log, or a ruleset with whatever was pasted around it."""
    is_json = '"nftables"' in text

    def is_rule(line: str) -> bool:
        return bool(_RULE.search(line)) or (is_json and '"comment":' in line)

    runs = groupby(text.splitlines(keepends=True), is_rule)
    return "".join("".join(run) if is_kept else _scrubbed("".join(run)) for is_kept, run in runs)


def of_manifest(text: str) -> str:
    """What its data does not show: its comments. Its keys may be named `secret`, and hold none."""
    return _YAML_COMMENTS.sub(lambda found: _scrubbed(found[0]), text)


def _scrubbed(text: str) -> str:
    def concealed(found: re.Match[str]) -> str:
        return f"{found[1]}{found[2] or found[3] or found[4] or ''}{api_secrets.CONCEALED}"

    return _NAMED.sub(concealed, api_secrets.without_logins(api_secrets.without_keys(text)))
