"""What a node reports about its firewall, and the ruleset that is read from that."""

from dataclasses import dataclass, field, replace

from kuberemedy.areas.firewall.model.firewalld.config import Firewalld
from kuberemedy.areas.firewall.model.readers import combine, read_dump
from kuberemedy.areas.firewall.model.readers.rules import doubting_the_unreadable
from kuberemedy.areas.firewall.model.readers.tables import Heading
from kuberemedy.areas.firewall.model.ruleset import Ruleset
from kuberemedy.core.traffic import ApiEndpoint


@dataclass(frozen=True)
class RawDump:
    family: int
    backend: str
    program: str
    text: str


@dataclass(frozen=True)
class SavedFiles:
    """What one service loads at boot."""

    service: str
    # 0 for both.
    family: int
    enabled: bool
    # The main file.
    path: str
    texts: dict[str, str]
    # The error that the service's own program reports for these files.
    failure: str = ""


@dataclass(frozen=True)
class Facts:
    """What module_utils/firewall/facts.py reports. Old snapshots may lack any of it."""

    dumps: list[RawDump] = field(default_factory=list)
    ipsets: str = ""
    # Each is nft's listing of one table, as JSON or as text.
    nftables: list[str] = field(default_factory=list)
    # What is loaded but could not be listed. After a gap the rest is checked; after a problem, not.
    gaps: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    addresses: str = ""
    links: str = ""
    routes4: str = ""
    routes6: str = ""
    routes_by_source: bool = False
    flannel_networks: list[str] = field(default_factory=list)
    listening: list[int] = field(default_factory=list)
    processes: dict[str, dict[str, str]] = field(default_factory=dict)
    api_endpoints: list[ApiEndpoint] = field(default_factory=list)
    # The address that the operator's SSH connection came from, and its address and port here.
    ssh_client: str = ""
    ssh_server: list[str] = field(default_factory=list)
    pods: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    saved: list[SavedFiles] = field(default_factory=list)
    firewalld: Firewalld = field(default_factory=Firewalld)


def ruleset_of(facts: Facts) -> Ruleset:
    dumps = [
        read_dump(dump.text, f"{dump.program}-save", Heading(None, dump.family, dump.backend))
        for dump in facts.dumps
    ]
    for dump in dumps:
        dump.legacy_families.clear()  # The node reports its legacy tables in their own dumps.
    dumps += [read_dump(text, "nft list ruleset") for text in facts.nftables]
    for dump in dumps:
        dump.tables = [doubting_the_unreadable(table) for table in dump.tables]
    ruleset = combine([*dumps, read_dump(facts.ipsets, "ipset save")])
    return replace(ruleset, gaps=(*ruleset.gaps, *facts.gaps, *firewallds_gaps(facts.firewalld)))


def firewallds_gaps(firewalld: Firewalld) -> list[str]:
    """In these states firewalld's rules do not follow its configuration, so no change is safe."""
    if firewalld.state in ("failed", "silent"):
        return [f"{firewalld.detail.rstrip('.')}. See its log: journalctl -u firewalld."]
    if firewalld.panic:
        return ["firewalld is in panic mode. `firewall-cmd --panic-off` ends it."]
    return []
