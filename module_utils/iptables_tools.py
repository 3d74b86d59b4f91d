"""Finds a node's iptables programs, and reads and writes tables with them."""

import re
from typing import Dict, List, NamedTuple, Optional

from .chain_edits import Line
from .iptables_syntax import has_open_quote
from .system import NodeError, read, run, which

BACKENDS = ("nft", "legacy")
_RULE = re.compile(r"(\[\d+:\d+\]) -A (\S+) ?(.*)", re.DOTALL)
_LOCK_SECONDS = "10"


class SavedTable(NamedTuple):
    chains: Dict[str, List[Line]]
    policies: Dict[str, str]


def program(family: int, backend: str) -> Optional[str]:
    """The name to which `-save` and `-restore` are added, if the backend is installed."""
    plain = "iptables" if family == 4 else "ip6tables"
    if which("{}-{}-save".format(plain, backend)):
        return "{}-{}".format(plain, backend)
    if not which(plain + "-save") or not which(plain):
        return None
    is_nft = "nf_tables" in run([plain, "--version"])
    return plain if is_nft == (backend == "nft") else None


def legacy_tables(family: int) -> List[str]:
    return read("/proc/net/{}_tables_names".format("ip" if family == 4 else "ip6")).split()


def read_table(tool: str, table: str) -> SavedTable:
    saved = SavedTable({}, {})
    pending = ""
    for line in run([tool + "-save", "--counters", "--table", table]).split("\n"):
        line = pending + line
        rule = _RULE.fullmatch(line)
        pending = line + "\n" if rule and has_open_quote(line) else ""
        if rule and not pending:
            saved.chains[rule.group(2)].append(Line(rule.group(3).rstrip(), rule.group(1)))
        elif line.startswith(":"):
            chain, policy = line[1:].split()[:2]
            saved.chains[chain], saved.policies[chain] = [], policy
    return saved


def commit(tool: str, table: str, lines: List[str]) -> None:
    """One transaction. It declares no chain: that would reset a policy or empty the chain."""
    if any("\n" in line for line in lines):
        raise NodeError("a rule that must move has a line break in it, and cannot be rewritten")
    command = [tool + "-restore", "--noflush", "--counters"]
    version = re.search(r"v(\d+)\.(\d+)\.(\d+)", run([tool, "--version"]))
    if version and tuple(map(int, version.groups())) >= (1, 6, 2):
        command += ["--wait", _LOCK_SECONDS]
    run(command, "\n".join(["*" + table, *lines, "COMMIT", ""]))
