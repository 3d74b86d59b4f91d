"""Rewrites the free-form end of an `iptables -L` row in iptables' own syntax."""

import re
from collections.abc import Callable

from kuberemedy.areas.firewall.model.fields import TcpFlag
from kuberemedy.areas.firewall.model.readers import targets
from kuberemedy.areas.firewall.model.state import MARK_BITS
from kuberemedy.areas.firewall.model.syntax import iptables_syntax

# A template for `re.Match.expand`, or a function that does more.
Rewrite = str | Callable[[re.Match[str]], str]
_HEX = r"0x[0-9a-f]+"
_NAT_FLAGS = r"((?:\s*(?:random-fully|random|persistent))*)"
# iptables 1.4 leaves out the space before some words.
_GLUED = re.compile(r"(\b(?:tcp|[sd]pts?:[\w:!-]+?))(?=flags:|option=)")
_LOG_LEVELS = ("emerg", "alert", "crit", "err", "warn", "notice", "info", "debug")
_LOG_FLAGS = {1: "tcp-sequence", 2: "tcp-options", 4: "ip-options", 8: "uid", 32: "macdecode"}


def rewrite(details: str, target: str) -> tuple[list[str], bool]:
    """The rule's matches and target, and whether they are exact enough to write the rule again."""
    target_options, exact = "", True
    pieces: list[str] = []
    unread: list[str] = []
    rest = _GLUED.sub(r"\1 ", details.removeprefix("[goto]").strip())
    while rest:
        rows = _TARGET_DETAILS.get(target, ())
        if whole := [_rewritten(found, how) for row, how in rows if (found := row.fullmatch(rest))]:
            target_options = whole[0]
            break
        if target in _UNWRITTEN_TARGETS and rest.startswith(target):
            exact = False
            break
        if match := _next_match(rest):
            piece, end = match
            pieces.append(piece)
        else:
            unread.append(rest.split(None, 1)[0])
            end = len(unread[-1])
        rest = rest[end:].lstrip()
    if unread:
        pieces.append(f"-m unreadable --comment {iptables_syntax.quote(' '.join(unread))}")
    if target:
        pieces += ["-g" if details.startswith("[goto]") else "-j", target, target_options]
    return [piece for piece in pieces if piece], exact and not unread


def starts_with_detail(text: str) -> bool:
    """Whether a line looks like the wrapped end of the row above it."""
    return bool(_next_match(text)) or text.startswith("reject-with ")


def _next_match(text: str) -> tuple[str, int] | None:
    """The match at the start of the text in iptables' syntax, and where it ends in the text."""
    for pattern, how in _MATCH_DETAILS:
        if found := pattern.match(text):
            return _rewritten(found, how), found.end()
    return None


def _rewritten(found: re.Match[str], how: Rewrite) -> str:
    return found.expand(how) if isinstance(how, str) else how(found)


def _option(name: str, value: str, negated: object = False) -> str:
    negated = negated or value.startswith("!")
    return f"{'! ' if negated else ''}{name} {' '.join(value.lstrip('! ').split())}"


def _flag_names(text: str) -> str:
    if not text.startswith("0x"):
        return text
    single = [flag for flag in TcpFlag if flag not in (TcpFlag.NONE, TcpFlag.ALL)]
    return ",".join(flag.name for flag in single if flag & int(text, 16)) or "NONE"


def _protocol_match(found: re.Match[str]) -> str:
    words = [f"-m {found['name']}"]
    words += [_option(f"--{end}port", found[end]) for end in "sd" if found[end]]
    if found["mask"]:
        flags = f"{_flag_names(found['mask'])} {_flag_names(found['flags'])}"
        words.append(_option("--tcp-flags", flags, found["not"]))
    return " ".join(words)


def _icmp(found: re.Match[str]) -> str:
    kind = found["number"] or found["name"]
    kind += f"/{found['code']}" if found["code"] else ""
    module, option = ("icmp6", "--icmpv6-type") if found["v6"] else ("icmp", "--icmp-type")
    return f"-m {module} {_option(option, kind, found['not'] or found['not_named'])}"


def _address_types(found: re.Match[str]) -> str:
    pairs = re.findall(r"(src-type|dst-type) (!? ?[A-Z,]+)", found[0])
    words = [_option(f"--{name}", value) for name, value in pairs]
    words += [f"--limit-iface-{way}" for way in re.findall(r"limit-(in|out)", found[0])]
    return f"-m addrtype {' '.join(words)}"


def _one_option(module: str, option: str) -> Rewrite:
    """For a pattern whose first group is the `!`, and whose second is the option's value."""
    return lambda found: f"-m {module} {_option(option, found[2], found[1])}"


def _conntrack(found: re.Match[str]) -> str:
    options = re.findall(r"(! ?)?(ct[a-z]+) (\S+)", found[0])
    return "-m conntrack " + " ".join(_option(f"--{n}", value, no) for no, n, value in options)


def _mark_target(found: re.Match[str]) -> str:
    default_mask = MARK_BITS if found[1] == "set" else 0
    mask = int(found[3], 16) if found[1] == "xset" and found[3] else default_mask
    value, mask = targets.as_xmark(found[1], int(found[2], 16), mask)
    return f"--set-xmark {value:#x}/{mask:#x}"


def _copy_mark(found: re.Match[str]) -> str:
    masks = dict(re.findall(rf"(nfmask|ctmask|mask) ~?({_HEX})", found[0]))
    both = masks.get("mask", f"{MARK_BITS:#x}")
    packet_mask, connection_mask = masks.get("nfmask", both), masks.get("ctmask", both)
    return f"--{found[1]}-mark --nfmask {packet_mask} --ctmask {connection_mask}"


def _log(found: re.Match[str]) -> str:
    level = found["level"]
    if not level.isdigit():
        level = next((str(n) for n, name in enumerate(_LOG_LEVELS) if level.startswith(name)), "0")
    words = [f"--log-prefix {iptables_syntax.quote(found['prefix'])}"] if found["prefix"] else []
    words += [] if level == "4" else [f"--log-level {level}"]
    words += [
        f"--log-{name}"
        for bit, name in _LOG_FLAGS.items()
        if int(found["flags"] or 0) & bit or name in found["named"].split()
    ]
    return " ".join(words)


def _nflog(found: re.Match[str]) -> str:
    text = found[1] or found[2]
    prefix = [f"--nflog-prefix {iptables_syntax.quote(text)}"] if text else []
    others = [f"--{pair}" for pair in re.findall(r"nflog-\w+ \d+", found[3])]
    return " ".join(prefix + others)


def _flags(text: str) -> str:
    return "".join(f" --{word}" for word in text.split())


def _nat(pattern: str, option: str) -> tuple[str, Rewrite]:
    return pattern + _NAT_FLAGS, lambda found: f"{option} {found[1]}{_flags(found[2])}"


def _compiled(*rows: tuple[str, Rewrite]) -> list[tuple[re.Pattern[str], Rewrite]]:
    return [(re.compile(rf"(?:{p})(?=\s|$)".replace(" ", r"\s+")), read) for p, read in rows]


_PROTOCOL = (
    r"(?P<name>tcp|udp|udplite|sctp|dccp)(?: spts?:(?P<s>\S+))?(?: dpts?:(?P<d>\S+))?"
    r"(?: flags:\s*(?P<not>!?)\s*(?P<mask>[\w,]+)/(?P<flags>[\w,]+))?"
)
_ICMP = (
    r"(?P<v6>ipv6-)?icmp(?:\s*(?P<not>!?)\s*type (?P<number>\d+)(?: code (?P<code>\d+))?"
    r"| (?P<not_named>!?)(?P<name>[A-Za-z-]+))"
)
_LOG = (
    r"LOG(?: flags (?P<flags>\d+))? level (?P<level>\w+)(?P<named>(?: (?!prefix)[a-z-]+)*)"
    r"(?: prefix [\"`](?P<prefix>.*)[\"'])?"
)
_NFLOG = r'(?:nflog-prefix (?:"(.*)"|(\S+)))?((?:\s*nflog-(?!prefix)\w+ \d+)*)'
# A comment may itself hold `*/`, so it ends at the last one before another comment.
_COMMENT = r"/\*\s?(.*?)\s?\*/(?!(?:(?!/\*).)*\*/)"
_MARK_VALUE = rf"(!?)\s*({_HEX}(?:/{_HEX})?)"
_RECENT = r"recent: SET name: (\S+) side: (source|dest)"
_RPFILTER = r"rpfilter((?: (?:loose|validmark|accept-local|invert))*)"

_MATCH_DETAILS = _compiled(
    (_COMMENT, lambda m: f"-m comment --comment {iptables_syntax.quote(m[1])}"),
    (_PROTOCOL, _protocol_match),
    (r"multiport ([sd]?ports) (!?\s*\S+)", lambda m: f"-m multiport {_option(f'--{m[1]}', m[2])}"),
    (r"(?:!\s*)?ct[a-z]+ \S+(?: (?:!\s*)?ct(?!state)[a-z]+ \S+)*", _conntrack),
    (r"(!\s*)?state ([A-Z,]+)", _one_option("state", "--state")),
    (rf"(?:mark|MARK) match {_MARK_VALUE}", _one_option("mark", "--mark")),
    (rf"(?:connmark|CONNMARK) match {_MARK_VALUE}", _one_option("connmark", "--mark")),
    (r"(!\s*)?match-set (\S+ (?:src|dst)(?:,(?:src|dst))*)", _one_option("set", "--match-set")),
    (r"ADDRTYPE match(?: (?:src|dst)-type !?\s*[A-Z,]+)+(?: limit-(?:in|out))?", _address_types),
    (r"source IP range (!?)\s*(\S+)", _one_option("iprange", "--src-range")),
    (r"destination IP range (!?)\s*(\S+)", _one_option("iprange", "--dst-range")),
    (_ICMP, _icmp),
    (r"PKTTYPE (!?)= (\w+)", _one_option("pkttype", "--pkt-type")),
    (_RPFILTER, lambda m: f"-m rpfilter{_flags(m[1])}"),
    (r"limit: avg (\S+) burst 5", r"-m limit --limit \1"),
    (r"limit: avg (\S+) burst (\d+)", r"-m limit --limit \1 --limit-burst \2"),
    (_RECENT + r" mask: (\S+)", r"-m recent --set --name \1 --mask \3 --r\2"),
    (_RECENT, r"-m recent --set --name \1 --r\2"),
    (r"nfacct-name (\S+)", r"-m nfacct --nfacct-name \1"),
    (r"rt type:(\d+)", r"-m rt --rt-type \1"),
)

_SET_MARK = (rf"(?:CONN)?MARK (set|xset|and|or|xor) ({_HEX})(?:/({_HEX}))?", _mark_target)
_COPY_MARK = (rf"CONNMARK (save|restore)(?: \w*mask ~?{_HEX})*", _copy_mark)
_ONLY_NAT_FLAGS = (_NAT_FLAGS, lambda m: _flags(m[1]).strip())
_TARGET_DETAILS = {
    "REJECT": _compiled((r"reject-with (\S+)", r"--reject-with \1")),
    "MARK": _compiled(_SET_MARK),
    "CONNMARK": _compiled(_SET_MARK, _COPY_MARK),
    "LOG": _compiled((_LOG, _log)),
    "NFLOG": _compiled((_NFLOG, _nflog)),
    "DNAT": _compiled(_nat(r"to:(\S*)", "--to-destination")),
    "SNAT": _compiled(_nat(r"to:(\S*)", "--to-source")),
    "NETMAP": _compiled((r"(?:to:)?([\da-f.:]+/\d+)", r"--to \1")),
    "REDIRECT": _compiled(_nat(r"redir ports (\S+)", "--to-ports")),
    "MASQUERADE": _compiled(_nat(r"masq ports: (\S+)", "--to-ports"), _ONLY_NAT_FLAGS),
    "CT": _compiled((r"CT notrack.*|NOTRACK", "--notrack")),
    "NOTRACK": _compiled((r"NOTRACK", "")),
    "SET": _compiled((r"(add|del|map)-set (\S+) (\S+).*", r"--\1-set \2 \3")),
}
# These print their name and then their options. The options do not change the model's verdict.
_UNWRITTEN_TARGETS = {
    "AUDIT", "CHECKSUM", "CLASSIFY", "CONNSECMARK", "CT", "DSCP", "ECN", "HL", "HMARK", "NFQUEUE",
    "SECMARK", "SYNPROXY", "TCPMSS", "TCPOPTSTRIP", "TEE", "TOS", "TPROXY", "TTL", "ULOG",
}  # fmt: skip
