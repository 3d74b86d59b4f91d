"""Turns iptables' matches into the model's conditions. An unknown match is undecidable."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from operator import or_

from kuberemedy.areas.firewall.model import conditions, fields, ranges
from kuberemedy.areas.firewall.model.conditions import TRACKED, AnyOf, Condition, Header, Not
from kuberemedy.areas.firewall.model.fields import DPORT, DST, SPORT, SRC, CtState, TcpFlag
from kuberemedy.areas.firewall.model.packets import Field
from kuberemedy.areas.firewall.model.readers.names import ICMP_OPTIONS
from kuberemedy.areas.firewall.model.readers.options import Extension, Option
from kuberemedy.areas.firewall.model.state import MARK_BITS

Reader = Callable[[Option], Condition]

_ALWAYS_TRUE = {"comment", "nfacct", "counter"}
# The same packet may pass these once and fail the next time.
_UNPREDICTABLE = {
    "connbytes", "connlabel", "connlimit", "cpu", "hashlimit", "limit", "quota", "rateest",
    "recent", "statistic", "time", "unreadable",
}  # fmt: skip
_EXTENSION_HEADERS = {"dst", "frag", "hbh", "rt", "srh"}
_HOST_NAME = re.compile(r"[\w.-]*[A-Za-z][\w.-]*(/[\d.]+)?")


@lru_cache(maxsize=4096)
def basic_condition(name: str, values: tuple[str, ...], negated: bool) -> Condition:
    """This is cached, so that rules with the same test share one diagram."""
    return _condition(_BASIC[name], Option(name, values, negated))


def extension_conditions(match: Extension) -> Iterator[Condition]:
    name = match.name
    if name in _ALWAYS_TRUE or (name == "recent" and match.get("--set") == Option("--set")):
        return
    if name in _UNPREDICTABLE:
        what = "this part of the listing" if name == "unreadable" else f"the {name} match"
        yield conditions.Unpredictable(f"the rules alone do not show the result of {what}")
    elif name in _EXTENSION_HEADERS:
        yield conditions.Unusual(_text(match))
    elif name == "rpfilter":
        test = conditions.LOOSE_REVERSE_PATH if match.get("--loose") else conditions.ReversePath()
        yield Not(test) if match.get("--invert") else test
    elif name in ("conntrack", "state", "connmark"):
        yield from _connection_conditions(match)
    elif name in _READERS and all(option.name in _READERS[name] for option in match.options):
        yield from (_condition(_READERS[name][option.name], option) for option in match.options)
    else:
        yield conditions.Undecidable(
            _text(match), f"kuberemedy cannot evaluate `-m {_text(match)}`"
        )


def value_and_mask(text: str) -> tuple[int, int]:
    value, _, mask = text.partition("/")
    return number(value), number(mask) if mask else MARK_BITS


def number(text: str) -> int:
    try:
        value = int(text, 8) if re.fullmatch(r"0\d+", text) else int(text, 0)
    except ValueError:
        value = -1
    if not 0 <= value <= MARK_BITS:
        raise ValueError(f"{text!r} is not a 32-bit number")
    return value


def _text(match: Extension) -> str:
    return " ".join([match.name, *(f"! {o}" if o.negated else str(o) for o in match.options)])


def _condition(read: Reader, option: Option) -> Condition:
    try:
        condition = read(option)
    except fields.UnknownNameError:
        doubt = f"`{option}` is a name, not a number (`iptables-save` prints numbers)"
        condition = conditions.Undecidable(str(option), doubt)
    return Not(condition) if option.negated else condition


def _connection_conditions(match: Extension) -> Iterator[Condition]:
    state = match.get("--ctstate", "--state")
    yield _condition(_ct_state, state) if state else TRACKED
    for option in match.options:
        if option is not state:
            condition = _condition(_CONNECTION.get(option.name, _undecidable), option)
            # If the match names a state, an untracked packet skips its other tests.
            yield AnyOf((condition, Not(TRACKED))) if state else condition


def _undecidable(option: Option) -> Condition:
    return conditions.Undecidable.of(str(option))


def _address(by_family: dict[int, Field], kind: type[Header] = Header) -> Reader:
    def one(text: str, option: Option) -> Condition:
        if _HOST_NAME.fullmatch(text):
            raise fields.UnknownNameError(text)
        address, _, mask = text.partition("/")
        if not mask or mask.isdecimal():
            family, values = fields.network(text)
            return kind(by_family[family], values)
        # A mask may be any bit pattern, such as 255.0.255.0.
        family, ((base, _),) = fields.network(address)
        matched = ranges.masked(base, fields.address(mask), by_family[family].top)
        return _undecidable(option) if matched is None else kind(by_family[family], matched)

    return lambda option: conditions.any_of([one(text, option) for text in option.value.split(",")])


def _ports(field: Field, kind: type[Header] = Header) -> Reader:
    return lambda option: kind(field, fields.ports(option.value))


def _protocol(option: Option) -> Condition:
    protocol = fields.protocol(option.value)
    return Header(fields.PROTOCOL, ranges.of(protocol) if protocol else ((0, fields.PROTOCOL.top),))


def _flag_bits(text: str) -> int:
    if text.startswith("0x"):
        return number(text) & TcpFlag.ALL
    try:
        return reduce(or_, (TcpFlag[name.upper()].value for name in text.split(",")))
    except KeyError:
        raise ValueError(f"{text!r} is not a list of TCP flags") from None


def _tcp_flags(option: Option) -> Condition:
    words = ("FIN,SYN,RST,ACK", "SYN") if option.name == "--syn" else option.values
    if len(words) != 2:
        raise ValueError("--tcp-flags takes a mask and a value")
    mask, wanted = map(_flag_bits, words)
    return Header(fields.TCP_FLAGS, ranges.of(*(n for n in range(64) if n & mask == wanted)))


def _icmp_type(option: Option) -> Condition:
    text = ICMP_OPTIONS[option.name].get(option.value.lower(), option.value)
    kind, _, code = text.partition("/")
    if not kind.isdecimal():
        raise fields.UnknownNameError(text)
    low = number(kind) << 8
    if option.name == "--icmp-type" and kind == "255":
        return Header(fields.ICMP_TYPE, ((0, fields.ICMP_TYPE.top),))
    if low > fields.ICMP_TYPE.top or number(code or "0") > 255:
        raise ValueError(f"{text!r} is not an ICMP type")
    return Header(fields.ICMP_TYPE, ranges.of(low + number(code)) if code else ((low, low + 255),))


def _ct_state(option: Option) -> Condition:
    names = option.value.upper().split(",")
    translated = [conditions.Translated(name) for name in names if name in ("DNAT", "SNAT")]
    try:
        states = ranges.of(*(CtState[name] for name in names if name not in ("DNAT", "SNAT")))
    except KeyError:
        raise ValueError(f"{option.value!r} is not a list of connection states") from None
    return conditions.any_of([*translated, Header(fields.CT_STATE, states)])


def _address_type(option: Option) -> Condition:
    is_source, kinds = option.name == "--src-type", option.value.upper().split(",")
    return conditions.AddressTypes(tuple(conditions.AddressType(is_source, kind) for kind in kinds))


def _packet_type(option: Option) -> Condition:
    kind = option.value.upper()
    if kind in ("BROADCAST", "MULTICAST"):
        return conditions.SentTo(kind)
    return conditions.SENT_TO_HOST if kind in ("UNICAST", "HOST") else _undecidable(option)


def _in_set(option: Option) -> Condition:
    if len(option.values) != 2:
        raise ValueError(f"{option.name} takes a set and its directions")
    return conditions.InSet(option.values[0], tuple(option.values[1].split(",")))


def _mark(option: Option, of_connection: bool = False) -> Condition:
    return conditions.MarkIs(*value_and_mask(option.value), of_connection)


def _either_port(option: Option) -> Condition:
    return AnyOf((_ports(SPORT)(option), _ports(DPORT)(option)))


_BASIC: dict[str, Reader] = {
    "-s": _address(SRC),
    "-d": _address(DST),
    "-p": _protocol,
    "-i": lambda option: Header(fields.IN, fields.interfaces(option.value)),
    "-o": lambda option: Header(fields.OUT, fields.interfaces(option.value)),
    "-f": lambda _: conditions.Unusual("-f"),
    "--sport": _ports(SPORT),
    "--dport": _ports(DPORT),
    "--tcp-flags": _tcp_flags,
    "--syn": _tcp_flags,
    "--icmp-type": _icmp_type,
    "--icmpv6-type": _icmp_type,
}

_CONNECTION: dict[str, Reader] = {
    "--mark": lambda option: _mark(option, of_connection=True),
    "--ctproto": _protocol,
    "--ctorigsrc": _address(SRC, conditions.Original),
    "--ctorigdst": _address(DST, conditions.Original),
    "--ctorigsrcport": _ports(SPORT, conditions.Original),
    "--ctorigdstport": _ports(DPORT, conditions.Original),
}

# options.split() makes basic options of the ports and flags of `-m tcp` and the like.
_READERS: dict[str, dict[str, Reader]] = {
    **{name: {} for name in ("tcp", "udp", "udplite", "sctp", "dccp", "icmp", "icmp6")},
    "addrtype": {"--src-type": _address_type, "--dst-type": _address_type},
    "iprange": {"--src-range": _address(SRC), "--dst-range": _address(DST)},
    "mark": {"--mark": _mark},
    "multiport": {
        **dict.fromkeys(("--sports", "--source-ports"), _ports(SPORT)),
        **dict.fromkeys(("--dports", "--destination-ports"), _ports(DPORT)),
        "--ports": _either_port,
    },
    "pkttype": {"--pkt-type": _packet_type},
    "set": {"--match-set": _in_set, "--set": _in_set},
}
