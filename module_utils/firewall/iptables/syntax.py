"""The words of an iptables rule, and who writes it. The controller uses this too."""

import re
import socket
from functools import lru_cache
from typing import Any, Iterator, List, Optional, Tuple

# iptables prints the names of chains and sets bare, whatever they hold. People may quote them.
_OPENING_QUOTE = r'(?<!\S)(?:(?<!-[ADINjg] )(?<!-set )|(?="[\w-]+"(?!\S)))"'
_QUOTED = re.compile(_OPENING_QUOTE + r'((?:[^"\\]|\\.)*)"', re.DOTALL)
_WORD = re.compile(_QUOTED.pattern + r"|([^ \t\r\n]+)", re.DOTALL)
_RULE_START = re.compile(r"\s*(\[\d+:\d+\]\s*)?-[AI]\s")
# A comment holds at most 255 bytes, so it spans at most that many lines.
_LONGEST_COMMENT = 255
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
# In a saved file: a rule's counters, and the comment on ufw's `### tuple` line.
_INCIDENTAL = re.compile(r"^\[\d+:\d+\]| comment=[0-9a-f]+\s*$")
_GLUED = re.compile(r"(?:(--[\w-]+)=|(-[psdiomjg]))(.+)", re.DOTALL)
_PLAIN = re.compile(r"[A-Za-z0-9_-]+\Z")
_PROTOCOLS = {"ipencap": "4", "ipv4": "4", "tcp": "6", "udp": "17"}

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
    ("ANTREA-", "Antrea"),
    ("OVN-", "OVN"),
    ("AWS-SNAT-", "the AWS VPC CNI"),
    ("AWS-CONNMARK-", "the AWS VPC CNI"),
    ("AZURE-NPM", "Azure NPM"),
    ("KIND-", "kindnet"),
    ("ts-input", "Tailscale"),
    ("ts-forward", "Tailscale"),
    ("ts-postrouting", "Tailscale"),
    ("f2b-", "fail2ban"),
    ("fail2ban-", "fail2ban"),
    ("CROWDSEC_", "CrowdSec"),
    ("LIBVIRT_", "libvirt"),
    ("NETAVARK", "Podman"),
)
_MANAGED = tuple(prefix for prefix, _ in _CHAIN_MANAGERS)
# These also run on machines that are no part of a cluster. Podman makes a CNI plugin's chains too.
HOST_PROGRAMS = frozenset(
    ["Docker", "a CNI plugin", "Tailscale", "fail2ban", "CrowdSec", "libvirt", "Podman"]
)


def words(rule: str) -> List[str]:
    if '"' not in rule and rule.isprintable():
        return rule.split()
    return [bare or _ESCAPED.sub(r"\1", quoted) for quoted, bare in _WORD.findall(rule)]


def arguments(rule: str) -> List[str]:
    """Its words, with `-ptcp` and `--jump=DROP` each taken apart."""
    parts: List[str] = []
    for word in words(rule):
        glued = None if parts and parts[-1] in FREE_TEXT_OPTIONS else _GLUED.fullmatch(word)
        parts += [glued.group(1) or glued.group(2), glued.group(3)] if glued else [word]
    return parts


def quote(word: str) -> str:
    """Free text as iptables-save writes it."""
    if _PLAIN.match(word):
        return word
    return '"' + re.sub(r"""(["'\\])""", r"\\\1", word) + '"'


def joined(parts: List[str]) -> str:
    """A rule from its words."""
    return " ".join(quote(word) if re.search(r'[\s"]|^$', word) else word for word in parts)


def has_open_quote(line: str) -> bool:
    """A comment may hold a line break, and iptables-save prints it as it is."""
    return '"' in line and bool(re.search(_OPENING_QUOTE, _QUOTED.sub("", line)))


def statements(text: str) -> Iterator[Tuple[int, str]]:
    """Each line that iptables printed, with its number. A rule is whole, line breaks and all."""
    lines = enumerate(text.split("\n"), 1)
    for number, line in lines:
        for _ in range(_LONGEST_COMMENT):
            if not (has_open_quote(line) and _RULE_START.match(line)):
                break
            line += "\n" + next(lines, (0, ""))[1]
        yield number, line.strip(" \t\r\ufeff")


def without_counters(rule: str) -> Tuple[str, Optional[Tuple[str, str]]]:
    """Splits the `-c PACKETS BYTES` off a rule that `iptables -S -v` printed."""
    found = list(_WORD.finditer(rule)) if "-c " in rule else []
    for option, packets, size in zip(found, found[1:], found[2:]):
        if option.group() == "-c" and (packets.group() + size.group()).isdigit():
            rest = rule[: option.start()] + rule[size.end() + 1 :]
            return rest.strip(" "), (packets.group(), size.group())
    return rule, None


def restorable(line: str) -> str:
    """For iptables-restore, which takes a quote in a bare name for the start of a text."""

    def written(word: Any) -> str:
        return str(quote(word.group()) if '"' in (word.group(2) or "") else word.group())

    return _WORD.sub(written, line) if '"' in line else line


def target(rule: str) -> Tuple[Optional[str], bool]:
    """The rule's target, and whether any option follows it."""
    _, jump, last = rule.rpartition(" -j ")
    if jump and " " not in last and '"' not in last:
        return last, False
    parts = arguments(rule)
    for index, word in enumerate(parts[:-1]):
        is_text = index > 0 and parts[index - 1] in FREE_TEXT_OPTIONS
        if word in ("-j", "-g", "--jump", "--goto") and not is_text:
            return parts[index + 1], index + 2 < len(parts)
    return None, False


@lru_cache(maxsize=65536)
def identity(rule: str) -> Tuple[str, ...]:
    """Equal for two spellings of a rule: nodes print protocols by their own /etc/protocols."""
    parts = words(_INCIDENTAL.sub("", rule))
    if "-p" in parts[:-1]:
        index = parts.index("-p") + 1
        parts[index] = _protocol_number(parts[index])
    return tuple(parts)


def _protocol_number(name: str) -> str:
    if name in _PROTOCOLS or name.isdigit():
        return _PROTOCOLS.get(name, name)
    try:
        return str(socket.getprotobyname(name))
    except (OSError, ValueError):
        return name


def chain_manager(chain: str) -> Optional[str]:
    """The program that owns a chain and would overwrite any edit to it."""
    if not chain.startswith(_MANAGED):
        return None
    return next(name for prefix, name in _CHAIN_MANAGERS if chain.startswith(prefix))


def rule_manager(rule: str) -> Optional[str]:
    """The program that keeps this rule in a chain which is not its own."""
    if '--comment "cali:' in rule:
        return "Calico"
    return chain_manager(target(rule)[0] or "")
