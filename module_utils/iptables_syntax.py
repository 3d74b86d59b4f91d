"""The words of an iptables rule, and who writes it. The controller uses this too."""

import re
import socket
from typing import List, Optional, Tuple

_WORD = re.compile(r'"((?:[^"\\]|\\.)*)"|(\S+)', re.DOTALL)
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
# In a saved file: a rule's counters, and the comment on ufw's remark for a rule.
_INCIDENTAL = re.compile(r"^\[\d+:\d+\]| comment=[0-9a-f]+\s*$")
_PLAIN = re.compile(r"[A-Za-z0-9_-]+\Z")

# Their value is free text, which iptables leaves unquoted even when it looks like an option.
FREE_TEXT_OPTIONS = frozenset(
    ["--comment", "--log-prefix", "--nflog-prefix", "--ulog-prefix", "--string", "--name"]
)

_CHAIN_MANAGERS = (
    ("cali-", "Calico"),
    ("KUBE-", "Kubernetes"),
    ("DOCKER", "Docker"),
    ("CILIUM_", "Cilium"),
    ("OLD_CILIUM_", "Cilium"),
    ("FLANNEL-", "flannel"),
    ("CNI-", "a CNI plugin"),
    ("WEAVE", "Weave"),
)


def words(rule: str) -> List[str]:
    if '"' not in rule:
        return rule.split()
    return [bare or _ESCAPED.sub(r"\1", quoted) for quoted, bare in _WORD.findall(rule)]


def quote(word: str) -> str:
    """Free text as iptables-save writes it."""
    if _PLAIN.match(word):
        return word
    return '"' + re.sub(r"""(["'\\])""", r"\\\1", word) + '"'


def joined(arguments: List[str]) -> str:
    """A rule from its words."""
    return " ".join(quote(word) if re.search(r'[\s"]|^$', word) else word for word in arguments)


def has_open_quote(line: str) -> bool:
    """A comment may hold a line break, and iptables-save prints it as it is."""
    return '"' in line and _ESCAPED.sub("", line).count('"') % 2 == 1


def target(rule: str) -> Tuple[Optional[str], bool]:
    """The rule's target, and whether any option follows it."""
    _, jump, last = rule.rpartition(" -j ")
    if jump and " " not in last and '"' not in last:
        return last, False
    parts = words(rule)
    for index, word in enumerate(parts[:-1]):
        is_text = index > 0 and parts[index - 1] in FREE_TEXT_OPTIONS
        if word in ("-j", "-g", "--jump", "--goto") and not is_text:
            return parts[index + 1], index + 2 < len(parts)
    return None, False


def identity(rule: str) -> Tuple[str, ...]:
    """Equal for two spellings of a rule: nodes print protocols by their own /etc/protocols."""
    parts = words(_INCIDENTAL.sub("", rule))
    if "-p" in parts[:-1]:
        index = parts.index("-p") + 1
        parts[index] = _protocol_number(parts[index])
    return tuple(parts)


def _protocol_number(name: str) -> str:
    if name in ("ipencap", "ipv4"):
        return "4"
    if name in ("tcp", "udp") or name.isdigit():
        return {"tcp": "6", "udp": "17"}.get(name, name)
    try:
        return str(socket.getprotobyname(name))
    except (OSError, ValueError):
        return name


def chain_manager(chain: str) -> Optional[str]:
    """The program that owns a chain and would overwrite any edit to it."""
    return next((name for prefix, name in _CHAIN_MANAGERS if chain.startswith(prefix)), None)


def rule_manager(rule: str) -> Optional[str]:
    """The program that keeps this rule in a chain which is not its own."""
    if '--comment "cali:' in rule:
        return "Calico"
    return chain_manager(target(rule)[0] or "")
