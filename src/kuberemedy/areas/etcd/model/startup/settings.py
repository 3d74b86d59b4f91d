"""What etcd makes of its arguments, its environment and its configuration file."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kuberemedy.areas.etcd.model.startup import config_file, releases, values
from kuberemedy.areas.etcd.model.startup.releases import Trait
from kuberemedy.areas.etcd.model.startup.version import Version
from kuberemedy.kube.go.flags import CommandLine, Given, KnownFlags
from kuberemedy.kube.go.urls import Url, address_of
from kuberemedy.kube.go.values import FALSE, TRUE
from kuberemedy.kube.staticpod.pod import Edit, depends_on, unknown
from kuberemedy.kube.staticpod.problems import Problem

PEER_URLS = "initial-advertise-peer-urls"
DEFAULT_PEER_URL = "http://localhost:2380"
DISCOVERY = ("discovery", "discovery-srv", "discovery-endpoints")
_HARMFUL_WHEN_ON = re.compile("force-new-cluster|unsafe-|skip-|insecure|auto-tls")
_SECURITY = re.compile("cert|tls|cipher|auth|crl|(key|ca)-file|whitelist|cors|bcrypt")
_DEFAULTS = {
    "advertise-client-urls": "http://localhost:2379",
    "auth-token": "simple",
    "auto-compaction-mode": "periodic",
    "auto-compaction-retention": "0",
    "election-timeout": "1000",
    "enable-grpc-gateway": "true",
    "heartbeat-interval": "100",
    "initial-advertise-peer-urls": DEFAULT_PEER_URL,
    "initial-cluster-state": "new",
    "initial-cluster-token": "etcd-cluster",
    "initial-election-tick-advance": "true",
    "listen-client-urls": "http://localhost:2379",
    "listen-peer-urls": DEFAULT_PEER_URL,
    "log-level": "info",
    "log-outputs": "default",
    "name": "default",
    "proxy": "off",
    "quota-backend-bytes": "0",
    "strict-reconfig-check": "true",
}


@dataclass(frozen=True)
class Surroundings:
    """What the settings cannot show. None is unknown."""

    has_wal: bool | None = None
    addresses: Sequence[str] | None = None
    file_exists: Callable[[str], bool | None] = field(default=lambda path: None)

    def is_local(self, url: Url) -> bool | None:
        if url.is_loopback or url.is_wildcard:
            return True
        if self.addresses is None or url.address is None:
            return None
        return url.address in [address_of(text.partition("/")[0]) for text in self.addresses]


class Settings:
    """Flags are named without dashes.

    Where a syntax error stops etcd, these are the settings that were clearly meant. Where a
    configuration file was not read, or does not parse, every value is an `unknown()` marker.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        env: Mapping[str, str],
        version: Version | None,
        config_text: str | None = None,
    ) -> None:
        """`arguments` lacks the program's name. A `config_text` of None was not read."""
        self.arguments, self.env, self.version = list(arguments), dict(env), version
        self._config_text = config_text
        self.kinds = releases.kinds(version)
        known = KnownFlags("etcd", self.kinds, releases.kinds(None))
        self.command_line = CommandLine(arguments, known)
        from_flags = {one.flag: one for one in self.command_line.given}
        self.variables = {
            flag: Given(flag, env[name], name)
            for flag in self.kinds
            if (name := releases.variable(flag)) in env
            and not (flag == "version" and Trait.IGNORES_VERSION_VARIABLE.of(version))
        }
        taken = {flag: one for flag, one in self.variables.items() if self.takes(one)}
        self.given = taken | from_flags

        named = self.given if Trait.READS_CONFIG_FILE_VARIABLE.of(version) else from_flags
        self._config_flag = named.get("config-file")
        self.config_file = (self._config_flag.value or None) if self._config_flag else None
        self.file: config_file.ConfigFile | None = None
        if self.config_file is not None:
            if config_text is not None:
                self.file = config_file.parse(config_text, self.kinds)
            self.given = {one.flag: one for one in self.file.given} if self.file else {}

    def takes(self, variable: Given) -> bool:
        """etcd skips an empty variable. Old releases also skip one that does not parse."""
        flag, value, version = variable.flag, variable.value, self.version
        if Trait.REFUSES_BAD_VARIABLES.of(version) or depends_on(value):
            return bool(value)
        is_bad = values.why_refused(flag, value, version)
        return bool(value) and not (is_bad and values.is_checked_when_parsed(flag, version))

    def under(self, version: Version) -> "Settings":
        """What another release makes of the same input."""
        return Settings(self.arguments, self.env, version, self._config_text)

    @property
    def is_readable(self) -> bool:
        return self.config_file is None or (self.file is not None and not self.file.error)

    @property
    def flags(self) -> dict[str, str]:
        return {flag: one.value for flag, one in self.given.items()}

    def is_set(self, flag: str) -> bool:
        return flag in self.given

    def spelt(self, flag: str) -> str:
        one = self._config_flag if flag == "config-file" else self.given.get(flag)
        return one.spelt if one else f"--{flag}"

    def is_known(self, flag: str) -> bool:
        """Whether this version has the flag, and its value is known."""
        return flag in self.kinds and not depends_on(self.value(flag))

    def is_valid(self, *flags: str) -> bool:
        """Whether other checks can build on these values."""
        mistyped = {flag for _, flag, *_ in self.file.mistyped} if self.file else set()
        return not any(
            flag in mistyped
            or depends_on(self.value(flag))
            or (
                self.is_set(flag) and values.why_refused(flag, self.given[flag].value, self.version)
            )
            for flag in flags
        )

    def is_on(self, flag: str) -> bool:
        return self.value(flag) in TRUE

    def value(self, flag: str) -> str:
        if flag == "config-file":
            return self.config_file or ""
        if not self.is_readable:
            return unknown(f"what is in {self.config_file}")
        if flag == "initial-cluster":
            return self._initial_cluster
        one = self.given.get(flag)
        if one and (one.value or (self.kinds[flag] != "urls" and flag != "data-dir")):
            return one.value
        return f"{self.name}.etcd" if flag == "data-dir" else self._default(flag)

    def urls(self, flag: str) -> list[Url]:
        items = (item for item in self.value(flag).split(",") if not depends_on(item))
        parsed = (values.parse_url(item, self.version) for item in items)
        return [url for url in parsed if isinstance(url, Url)]

    @property
    def name(self) -> str:
        return self.value("name")

    @property
    def data_dir(self) -> str:
        return self.value("data-dir")

    @property
    def wal_dir(self) -> str:
        return self.value("wal-dir") or posixpath.join(self.data_dir, "member", "wal")

    @property
    def initial_cluster(self) -> dict[str, list[str]]:
        members: dict[str, list[str]] = {}
        if self.is_readable:
            for entry in filter(None, self._initial_cluster.split(",")):
                name, _, url = entry.partition("=")
                members.setdefault(name, []).append(url.strip())
        return members

    def quoted(self, *flags: str) -> list[str]:
        """The settings as they were written, for evidence."""
        return [
            self.given[flag].shown
            if self.is_set(flag)
            else f"--{flag} is not set, so it is {self.value(flag) or 'empty'}"
            for flag in dict.fromkeys(flags)
        ]

    def subject(self, flag: str) -> str:
        return f"--{flag}" if self.config_file else self.spelt(flag)

    def named(self, flag: str) -> str:
        """The flag for a sentence, with the variable or the key that sets it."""
        spelt = self.spelt(flag)
        where = f" in {self.config_file}" if self.config_file else ""
        return spelt if spelt.startswith("--") else f"--{flag} ({spelt}{where})"

    def problem(
        self, id: str, flags: Sequence[str], summary: str, remedy: str, fix: Edit | None = None
    ) -> Problem:
        """The first flag is its subject, and all the flags are its evidence."""
        return Problem(id, self.subject(flags[0]), summary, self.quoted(*flags), remedy, fix)

    def edit(self, flag: str, value: str | None) -> Edit | None:
        """Sets a flag where it is set now, because etcd refuses a variable beside its flag."""
        if value is not None and not is_safe(flag, value):
            return None
        if self.config_file:
            return Edit(keys={flag: value})
        spelt = self.spelt(flag)
        if not self.is_set(flag) and flag in self.variables:
            spelt = self.variables[flag].spelt
        return Edit(flags={flag: value}) if spelt.startswith("--") else Edit(env={spelt: value})

    def _default(self, flag: str) -> str:
        if flag == "enable-grpc-gateway" and self.config_file and self.version:
            # Before 3.5 this default belongs to the flag, and so a file does not get it.
            return "true" if self.version >= Version(3, 5) else "false"
        return _DEFAULTS.get(flag, "false" if self.kinds.get(flag) == "bool" else "")

    @cached_property
    def _initial_cluster(self) -> str:
        stock = f"default={DEFAULT_PEER_URL}"
        given = self.given.get("initial-cluster")
        value = given.value if given else stock
        if any(self.value(flag) for flag in DISCOVERY) and (
            given is None or (self.config_file and value == stock)
        ):
            return ""
        if value != stock or self.name == "default":
            return value
        urls = DEFAULT_PEER_URL
        if Trait.LISTS_ITSELF_BY_DEFAULT.of(self.version):
            urls = self.value("initial-advertise-peer-urls")
        return ",".join(f"{self.name or 'default'}={url}" for url in urls.split(","))


def is_security_flag(flag: str) -> bool:
    return bool(_SECURITY.search(flag))


def is_safe(flag: str, value: str) -> bool:
    """Whether a fix may write this. A risky value is left to the operator, even if it was meant."""
    if depends_on(value):
        return False
    if _HARMFUL_WHEN_ON.search(flag):
        return value in FALSE
    return value in TRUE if flag.endswith("cert-auth") else True
