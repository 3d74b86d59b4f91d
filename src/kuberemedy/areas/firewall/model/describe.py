"""Describes sets of packets in words.

Saved plans hold these phrases and are compared by them, so the phrases must not change.
"""

from collections.abc import Iterator
from itertools import islice

from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.fields import DPORT, DST, IN, OUT, PROTOCOL, SPORT, SRC
from kuberemedy.areas.firewall.model.packets import Field, PacketSet, where
from kuberemedy.areas.firewall.model.ranges import Ranges
from kuberemedy.core.wording import listed

_DETAIL = (IN, OUT, fields.ICMP_TYPE, fields.TCP_FLAGS, fields.CT_STATE)
_ESTABLISHED = where(fields.CT_STATE, ranges.of(fields.CtState.ESTABLISHED))

# A longer list, such as one of bans, is cut to its first few.
_MOST_RANGES, _SUMMARY = 256, 4


def service(protocol: int | None, ports: Ranges = ()) -> str:
    """`tcp/10250`, `IP protocol 4` or `all traffic`."""
    if protocol is None:
        return "all traffic"
    name = fields.protocol_name(protocol)
    if name.isdigit():
        return f"IP protocol {name}"
    return f"{name}/{fields.ports_text(ports)}" if ports else name


def addresses(values: Ranges, family: int, most: int | None = None) -> str:
    missing = ranges.subtract(fields.ORDINARY_ADDRESSES[family], values)
    if not missing:
        return "any address"
    if 2 * ranges.size(values) > SRC[family].top:
        return f"any address but {addresses(missing, family, most)}"
    if most is None and len(values) > _MOST_RANGES:
        most = _SUMMARY
    host_prefix = f"/{fields.ADDRESS_BITS[family]}"
    return listed((cidr.removesuffix(host_prefix) for cidr in fields.cidrs(values, family)), most)


def traffic(packets: PacketSet, family: int, most: int | None = None) -> list[str]:
    """One phrase for each product of protocols, ports, sources and destinations."""
    opening = (packets - _ESTABLISHED).ignoring(_DETAIL)
    phrases = [*islice(_phrases(opening.ignoring([SPORT]), family, most), most)]
    replies = packets.ignoring(_DETAIL) - opening
    phrases += (f"established {p}" for p in islice(_phrases(replies, family, most), most))
    return phrases[:most]


def _phrases(packets: PacketSet, family: int, most: int | None) -> Iterator[str]:
    for box in packets.boxes():
        words = [_services(box), "from", addresses(_of(box, SRC[family]), family, most)]
        if SPORT in box:
            words += ["port", fields.ports_text(box[SPORT])]
        if (destinations := addresses(_of(box, DST[family]), family, most)) != "any address":
            words += ["to", destinations]
        yield " ".join(words)


def _of(box: dict[Field, Ranges], field: Field) -> Ranges:
    return box.get(field, ((0, field.top),))


def _services(box: dict[Field, Ranges]) -> str:
    protocols, ports = _of(box, PROTOCOL), box.get(DPORT, ())
    excluded = ranges.subtract(((0, PROTOCOL.top),), protocols)
    if ranges.size(protocols) > ranges.size(excluded):
        names = [service(n) for low, high in excluded for n in range(low, high + 1)]
        return f"all traffic but {listed(names)}" if names else service(None)
    return listed([service(n, ports) for low, high in protocols for n in range(low, high + 1)])
