"""One etcd on one node: its manifest, its data, and its process if it runs."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from ansible_collections.kuberemedy.k8s.plugins.module_utils.etcd.program import ETCD

from kuberemedy.areas.etcd.model.facts import Facts, Listed, Process, StatedEtcd, View
from kuberemedy.areas.etcd.model.logs.distributions import RKE2, Distribution
from kuberemedy.areas.etcd.model.logs.explanation import Explanation, explain
from kuberemedy.areas.etcd.model.startup import config_file
from kuberemedy.areas.etcd.model.startup.settings import PEER_URLS, Settings, Surroundings
from kuberemedy.areas.etcd.model.startup.version import Version
from kuberemedy.core.errors import InputError
from kuberemedy.kube.etcd_members import Store
from kuberemedy.kube.go.urls import urls_of
from kuberemedy.kube.staticpod.instance import Instance
from kuberemedy.kube.staticpod.pod import Edit, depends_on


@dataclass(frozen=True, eq=False, kw_only=True)
class Member(Instance):
    program = ETCD
    subcommands = ("gateway", "grpc-proxy")

    facts: Facts
    process: Process | None = None
    # Given only for pasted files.
    stated: StatedEtcd | None = None

    @cached_property
    def settings(self) -> Settings:
        """From the manifest. The process may still run with older settings."""
        is_hidden = self.container is None or (self.container.doubt and self.process)
        source = (self.process if is_hidden else self.container) or Process([])
        settings = Settings(source.arguments, source.env, self.version)
        if not settings.config_file:
            return settings
        text = self.facts.configs.get(self.on_host(settings.config_file) or "")
        if self.stated:
            name = posixpath.basename(settings.config_file)
            named = (t for p, t in self.facts.configs.items() if posixpath.basename(p) == name)
            text = next(named, None)
        return Settings(source.arguments, source.env, self.version, text)

    @property
    def unit(self) -> str:
        """Empty unless it is a service."""
        return ""

    @property
    def distribution(self) -> Distribution | None:
        """One that writes etcd's settings, and manages its members, by itself."""
        return RKE2 if "/rke2/" in self.file else None

    @property
    def texts(self) -> dict[str, str]:
        """By path, the files that its settings come from."""
        path = self.on_host(self.settings.config_file or "") or ""
        config = {path: self.facts.configs[path]} if path in self.facts.configs else {}
        return {self.file: self.text, **config}

    @property
    def starter(self) -> dict[str, Any]:
        """For module_utils/etcd/starters.py."""
        return {"manifest": self.file}

    @property
    def is_held(self) -> bool:
        """An unfinished recovery has stopped it."""
        return any((self.unit or self.file) in each.held for each in self.facts.recoveries)

    def after(self, edit: Edit) -> Self:
        """Raises InputError."""
        member = self._after(replace(edit, keys={}))
        if not edit.keys:
            return member
        path = self.on_host(self.settings.config_file or "") or ""
        if path not in self.facts.configs:
            raise InputError(f"Edit {self.settings.config_file} by hand.")
        text = config_file.edited(self.facts.configs[path], path, edit.keys, self.settings.kinds)
        return replace(
            member, facts=replace(self.facts, configs={**self.facts.configs, path: text})
        )

    def _after(self, edit: Edit) -> Self:
        return super().after(edit)

    @cached_property
    def version(self) -> Version | None:
        of_image = Version.of_image(self.container.image) if self.container else None
        reported = self.process.view.version if self.process else ""
        return of_image or Version.parse(reported) or (self.log.version if self.log else None)

    @property
    def data(self) -> str | None:
        return self.on_host(self.settings.data_dir)

    @property
    def wal(self) -> str | None:
        return self.on_host(self.settings.wal_dir)

    @property
    def store(self) -> Store | None:
        """The data that it would find at its next start."""
        return self.facts.stores.get(self.wal or "")

    @property
    def has_wal(self) -> bool | None:
        if self.stated:
            return self.stated.has_wal
        is_hidden = depends_on(self.settings.wal_dir) or self.missing_disk
        return None if is_hidden else self.store is not None

    @property
    def missing_disk(self) -> str:
        """The mount point, if it has no data because its disk is not mounted."""
        above = (path for path in self.facts.unmounted if f"{self.wal}/".startswith(f"{path}/"))
        return "" if self.store else next(above, "")

    @property
    def surroundings(self) -> Surroundings:
        def exists(path: str) -> bool | None:
            return known.exists if (known := self.file_at(path)) else None

        addresses = self.facts.addresses if self.pod and self.pod.host_network else None
        return Surroundings(has_wal=self.has_wal, addresses=addresses, file_exists=exists)

    @property
    def peer_urls(self) -> list[str]:
        return sorted(map(str, self.settings.urls(PEER_URLS)))

    def is_at(self, entry: Listed) -> bool:
        return bool(set(map(str, urls_of(entry.peer_urls))) & set(self.peer_urls))

    def entry_in(self, listed: Sequence[Listed]) -> Listed | None:
        """By address, or else by name, as when the node's address has changed."""
        named = (entry for entry in listed if entry.name == self.settings.name)
        return next(filter(self.is_at, listed), None) or next(named, None)

    @cached_property
    def log(self) -> Explanation | None:
        """Why it last exited. A start that has only just begun shows nothing yet."""
        found = [explain(text) for pod in self.pods[-1:] for text in reversed(pod.logs)]
        fatal = [each for each in found if each and each.is_fatal]
        return fatal[0] if fatal else next(filter(None, found[:1]), None)

    @property
    def has_unusable_data(self) -> bool:
        """Its log says that it cannot continue from its own data."""
        return self.log is not None and self.log.cause in ("lost-data", "corrupt")

    @property
    def view(self) -> View | None:
        """None unless it runs. One that exits when it hears from its peers does not count."""
        view = self.process.view if self.process else None
        if view is None or not view.members:
            return None
        will_exit = view.healthy is None and self.log and self.log.cause == "lost-data"
        return None if will_exit else view

    @property
    def is_kubeadms(self) -> bool:
        return "kubeadm.kubernetes.io" in self.text

    @property
    def began_empty(self) -> bool:
        """It runs alone on a store that is not the cluster's, whatever was deployed to it since."""
        view = self.view
        if view is None or len(view.members) > 1:
            return False
        return view.work == 0 or (self.is_kubeadms and view.lacks_kubeadm)

    @property
    def id(self) -> str:
        store = self.process.store if self.process else self.store
        return (self.view.member if self.view else "") or (store.member if store else "")
