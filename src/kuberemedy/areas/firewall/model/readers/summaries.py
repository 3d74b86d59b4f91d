"""Finds `ufw status` and firewall-cmd's zones in a text."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from kuberemedy.areas.firewall.model.readers import firewalld_zones, paste, ufw_status
from kuberemedy.areas.firewall.model.readers.summary import Lines, Summary

_NAMES_A_ZONE = re.compile(r"firewall-cmd .*--(?:info-)?zone[= ]")
_OTHER_OUTPUT = re.compile(r"\*(?:filter|nat|mangle|raw)$|-P [A-Z]+ |Chain \S+ \(|table \w+ \S+ \{")


def found_in(text: str) -> bool:
    return any(True for _ in _readers(text, ""))


def read(text: str, source: str) -> list[Summary]:
    return [reader() for reader in _readers(text, source)]


def _readers(text: str, source: str) -> Iterator[Callable[[], Summary]]:
    lines = [(number, " ".join(line.split())) for number, line in paste.lines(text)]
    ufw = _output(lines, lambda index: ufw_status.starts_at(lines[index][1]))
    # `Status: active` alone may be another program's.
    words = {word for _, line in ufw for word in line.split()}
    if words & {"Action", "(incoming),"} or (ufw and ("ufw" in text or len(words) == 2)):
        yield partial(ufw_status.read, ufw, source)
    if zones := _output(lines, partial(firewalld_zones.starts_at, lines)):
        names_zones = bool(_NAMES_A_ZONE.search(text))
        yield partial(firewalld_zones.read, zones, source, names_zones=names_zones)


def _output(lines: Lines, starts_at: Callable[[int], bool]) -> Lines:
    """The lines from each start to the next prompt."""
    found, is_inside = [], False
    for index, (number, line) in enumerate(lines):
        has_ended = paste.prompt(line) or _OTHER_OUTPUT.match(line)
        is_inside = starts_at(index) or (is_inside and not has_ended)
        if is_inside:
            found.append((number, line))
    return found
