"""The etcd area's variables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kuberemedy.areas.etcd.model.startup.version import Version
from kuberemedy.core import variables
from kuberemedy.core.errors import InputError

_WAIT_SECONDS = range(10, 7201)


@dataclass(frozen=True)
class EtcdOptions:
    # YAML reads 3.6 as a number.
    etcd_upgrade_to: str | float | None = None
    etcd_keep: str | None = None
    etcd_wait: int = 180
    # PATH or HOST:PATH of the snapshot that the cluster is to be restored from.
    etcd_restore: str | None = None
    etcd_backup_folder: str = "/var/backups/etcd"
    etcd_backup_keep: int = 7

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "EtcdOptions":
        options = variables.read(cls, given)
        if options.etcd_upgrade_to and options.upgrade_target is None:
            raise InputError(
                "kuberemedy_etcd_upgrade_to takes a version of etcd, such as 3.6 or 3.5.21,"
                f" not {options.etcd_upgrade_to!r}."
            )
        if options.etcd_wait not in _WAIT_SECONDS:
            raise InputError(
                f"kuberemedy_etcd_wait takes {_WAIT_SECONDS[0]} to {_WAIT_SECONDS[-1]} seconds."
            )
        if options.etcd_restore and not options.snapshot[1].startswith("/"):
            raise InputError(
                "A restore takes the snapshot's absolute path on a member's node, as PATH or"
                f" HOST:PATH, not {options.etcd_restore!r}."
            )
        if not options.etcd_backup_folder.startswith("/"):
            raise InputError("The folder for etcd's backups must be an absolute path on the nodes.")
        if options.etcd_backup_keep < 1:
            raise InputError("The number of etcd's backups to keep must be 1 or more.")
        return options

    @property
    def snapshot(self) -> tuple[str, str]:
        """Its host, which may be empty, and its path."""
        named = self.etcd_restore or ""
        host, is_on_a_host, rest = named.partition(":/")
        return (host, f"/{rest}") if is_on_a_host and "/" not in host else ("", named)

    @property
    def upgrade_target(self) -> Version | None:
        version = Version.parse(str(self.etcd_upgrade_to or ""))
        return version if version and version.major == 3 else None
