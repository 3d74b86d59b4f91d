"""What each release of etcd has and does, as its source shows at each tag."""

from dataclasses import dataclass
from enum import Enum
from functools import cache
from importlib.resources import files

from kuberemedy.areas.etcd.model.startup.version import Version

_FIRST = Version(3, 0, 0)
_LAST_PATCH = {0: 17, 1: 20, 2: 32, 3: 27, 4: 45, 5: 33, 6: 14, 7: 1}
NEWEST = Version(3, 7, _LAST_PATCH[7])
# etcd's upgrade guide: older releases can leave lists of members on which 3.6 exits.
SAFE_FOR_3_6 = Version(3, 5, 26)

# The flags that 3.6 turns into feature gates.
GATES = {
    "experimental-compact-hash-check-enabled": "CompactHashCheck",
    "experimental-enable-lease-checkpoint": "LeaseCheckpoint",
    "experimental-enable-lease-checkpoint-persist": "LeaseCheckpointPersist",
    "experimental-initial-corrupt-check": "InitialCorruptCheck",
    "experimental-stop-grpc-service-on-defrag": "StopGRPCServiceOnDefrag",
    "experimental-txn-mode-write-with-shared-buffer": "TxnModeWriteWithSharedBuffer",
}


@dataclass(frozen=True)
class Span:
    first: Version
    # The first release after it.
    end: Version | None

    def holds(self, version: Version | None) -> bool:
        """An unknown version counts as the newest."""
        version = max(version or NEWEST, _FIRST)
        return self.first <= version and (self.end is None or version < self.end)


@cache
def _spans(text: str) -> list[Span]:
    pairs = (word.split("-") for word in text.split())
    return [Span(Version.parse(first) or _FIRST, Version.parse(end)) for first, end in pairs]


class Trait(Enum):
    """Behaviour that only some releases have."""

    LISTS_ITSELF_BY_DEFAULT = "lists itself", "3.1.0-"
    BINDS_ADDRESSES_ONLY = "binds", "3.0.8-3.0.9 3.2.0-"
    REFUSES_BAD_VARIABLES = "bad variables", "3.3.0-"
    CHECKS_COMPACTION_MODE = "compaction mode", "3.3.2-"
    REFUSES_NEGATIVE_RETENTION = "retention", "3.3.23-3.4.0 3.4.10-"
    REFUSES_FLAG_AND_VARIABLE = "flag and variable", "3.4.0-"
    READS_CONFIG_FILE_VARIABLE = "ETCD_CONFIG_FILE", "3.4.0-"
    IGNORES_VERSION_VARIABLE = "ETCD_VERSION", "3.5.0-"
    NEEDS_AN_ADVERTISED_HOST = "advertised host", "3.4.0-"
    SKIPS_EMPTY_URLS = "empty URLs", "3.4.0-"
    HAS_ALL_OF_GOS_CIPHERS = "ciphers", "3.4.22-"
    MERGES_REPEATED_URLS = "repeated URLs", "3.4.28-3.5.0 3.5.10-"
    LOGS_WITH_ZAP_ONLY = "zap", "3.5.0-"
    TAKES_SOCKET_PATHS = "socket paths", "3.5.13-"
    CAN_SKIP_THE_V2_CHECK = "v2 check", "3.5.32-3.6.0 3.6.13-"
    HAS_NO_V2_STORE = "v2 store", "3.6.0-"
    HAS_THE_LEVEL_WARNING = "warning", "3.7.0-"
    HAS_THE_GATES_OF_3_7 = "gates", "3.7.0-"

    def of(self, version: Version | None) -> bool:
        return any(span.holds(version) for span in _spans(self.value[1]))


@cache
def _flags() -> dict[str, list[tuple[str, Span]]]:
    table: dict[str, list[tuple[str, Span]]] = {}
    for line in files(__package__).joinpath("flags.txt").read_text().splitlines():
        if not line.startswith("#"):
            flag, kind, spans = line.split(maxsplit=2)
            table.setdefault(flag, []).extend((kind, span) for span in _spans(spans))
    return table


@cache
def kinds(version: Version | None) -> dict[str, str]:
    """Each flag's type. Where the release is not exactly known, those that it may have."""
    exact = version is not None and version.patch is not None
    return {
        flag: kind
        for release in ([version] if exact else candidates(version))
        for flag, entries in _flags().items()
        for kind, span in entries
        if span.holds(release)
    }


def spans_of(flag: str) -> list[Span]:
    return sorted((span for _, span in _flags().get(flag, [])), key=lambda span: span.first)


def is_covered(version: Version) -> bool:
    """Whether the table has all the flags of this release."""
    return version.major == 3 and (version.patch or 0) <= _LAST_PATCH.get(version.minor, -1)


@cache
def candidates(version: Version | None) -> list[Version]:
    """One release for each way in which `version` may behave, oldest first."""
    if version is not None and version.patch is not None:
        return [version]
    spans = [span for entries in _flags().values() for _, span in entries]
    spans += [span for trait in Trait for span in _spans(trait.value[1])]
    changes = sorted({each for span in spans for each in (span.first, span.end) if each})
    if version is None:
        return changes
    in_series = [each for each in changes if each.series == version]
    return in_series or [Version(version.major, version.minor, 0)]


def gates(version: Version | None) -> set[str]:
    later = {"FastLeaseKeepAlive", "PriorityRequest"}
    known = {*GATES.values(), "SetMemberLocalAddr", "AllAlpha", "AllBeta"}
    return known | later if Trait.HAS_THE_GATES_OF_3_7.of(version) else known


def variable(flag: str) -> str:
    return "ETCD_" + flag.upper().replace("-", "_")
