"""Inputs on which cost could grow faster than size, each against a tenth of itself."""

import json
import random
import re
import resource
import tempfile
from collections.abc import Callable, Iterator
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.measure import KUBEREMEDY, Row, Timing, median, timed
from lab.made_up import nodes as made_up_nodes

_MOST_GROWTH, _MOST_MEGABYTES, _LONGEST_LINE = 15, 500, 2000
# A fault here must end in an error, and not take the machine's memory.
_MEMORY_LIMIT = 3 << 30


class _Input(NamedTuple):
    what: str
    write: Callable[[int, Path], object]
    size: int
    most_seconds: int
    # 3 where the kubelet's flow depends on addresses that are not given.
    code: int = 1


def _addresses(count: int) -> list[str]:
    numbers = random.Random(count).sample(range(1 << 24, 10 << 24), count)
    return [str(IPv4Address(number)) for number in numbers]


def _saved(path: Path, rules: list[str]) -> None:
    """The rules, and below them a DROP that hides the kubelet's ACCEPT."""
    own = set(re.findall(r"-j ([a-z]\S*)", " ".join(rules)))
    tail = ["-i lo -j ACCEPT", "-p tcp --dport 22 -j ACCEPT", "-j DROP"]
    tail.append("-p tcp --dport 10250 -j ACCEPT")
    lines = ["*filter", *(f":{name} - [0:0]" for name in sorted(own)), *rules]
    path.write_text("\n".join([*lines, *(f"-A INPUT {rule}" for rule in tail), "COMMIT", ""]))


def _bans(count: int, path: Path) -> None:
    _saved(path, [f"-A INPUT -s {address}/32 -j DROP" for address in _addresses(count)])


def _jail(count: int, path: Path) -> None:
    banned = (f"-A f2b-sshd -s {address}/32 -j REJECT" for address in _addresses(count))
    _saved(path, ["-A INPUT -p tcp --dport 22 -j f2b-sshd", *banned, "-A f2b-sshd -j RETURN"])


def _varied(count: int, path: Path) -> None:
    chance = random.Random(count)

    def rule() -> str:
        source, target = (IPv4Address(10 << 24 | chance.getrandbits(16) << 8) for _ in "12")
        tests = [f"-s {source}/24", f"-d {target}/24", f"-i eth{chance.getrandbits(2)}"]
        tests.append(f"-p tcp --dport {chance.randrange(11000, 65000)}")
        return (
            f"-A INPUT {' '.join(chance.sample(tests, 2))} -j {chance.choice(['ACCEPT', 'DROP'])}"
        )

    _saved(path, [rule() for _ in range(count)])


def _calls(count: int, path: Path) -> None:
    _saved(path, ["-A INPUT -j c0", *(f"-A c{n // 2} -j c{n // 2 + 1}" for n in range(2 * count))])


def _native_set(count: int, path: Path) -> None:
    elements = ",\n".join(_addresses(count))
    path.write_text(
        f"table inet t {{\nset bans {{ type ipv4_addr; elements = {{ {elements} }}; }}\n"
        "chain input {\ntype filter hook input priority 0; policy drop;\n"
        "ip saddr @bans drop\n}\n}\n"
    )


def _fleet(count: int, path: Path) -> None:
    snapshot, _ = made_up_nodes.fleet(count)
    for node, address in zip(snapshot.nodes.values(), _addresses(count), strict=True):
        dump = node.facts["firewall"]["dumps"][0]
        ban = f"-A INPUT -s {address}/32 -j DROP\n[0:0] -A INPUT -i lo"
        dump["text"] = dump["text"].replace("-A INPUT -i lo", ban)
    snapshot.save(path)


_INPUTS = (
    _Input("banned addresses at the top of INPUT", _bans, 20_000, 10),
    _Input("banned addresses in fail2ban's chain", _jail, 50_000, 15),
    _Input("rules that each test two of four fields", _varied, 3_000, 5, code=3),
    _Input("chains that each call the next twice", _calls, 30, 2),
    _Input("banned addresses in an nftables set", _native_set, 50_000, 15),
    _Input("nodes that each ban another address", _fleet, 500, 8),
)


def rows(repeats: int) -> Iterator[Row]:
    limits = resource.getrlimit(resource.RLIMIT_AS)
    if limits[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_LIMIT, limits[1]))
    try:
        with tempfile.TemporaryDirectory() as folder:
            for each in _INPUTS:
                yield from _rows(each, Path(folder), repeats)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def _rows(given: _Input, folder: Path, repeats: int) -> Iterator[Row]:
    paths = folder / "tenth", folder / "whole"
    for path, size in zip(paths, (given.size // 10, given.size), strict=True):
        given.write(size, path)
    for command in ("diagnose", "plan"):
        tenth, whole = (
            median([_run(command, path, given.code) for _ in range(repeats)]) for path in paths
        )
        growth = whole.cpu_seconds / tenth.cpu_seconds
        yield Row(
            f"`{command}`, {given.size:,} {given.what}",
            f"{whole.cpu_seconds:.1f} s of CPU, {whole.megabytes:.0f} MB; {growth:.1f} times",
            f"{given.most_seconds} s, {_MOST_MEGABYTES} MB; {_MOST_GROWTH} times",
            whole.cpu_seconds <= given.most_seconds
            and whole.megabytes <= _MOST_MEGABYTES
            and growth <= _MOST_GROWTH,
        )


def _run(command: str, path: Path, code: int) -> Timing:
    timing = timed([KUBEREMEDY, command, path, "--json"], codes=(code,))
    if not any(each["subject"] == "tcp/10250" for each in json.loads(timing.output)["findings"]):
        raise RuntimeError("The kubelet's flow is not reported.")
    if max(map(len, timing.output.splitlines())) > _LONGEST_LINE:
        raise RuntimeError("A line of the report is too long to read.")
    return timing
