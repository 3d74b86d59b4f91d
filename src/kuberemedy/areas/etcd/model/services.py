"""Members that are no static pod: a systemd service, and the etcd inside k3s."""

import re
from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from kuberemedy.areas.etcd.model import units
from kuberemedy.areas.etcd.model.facts import K3s, Process, Service
from kuberemedy.areas.etcd.model.logs.distributions import K3S, Distribution
from kuberemedy.areas.etcd.model.logs.explanation import Explanation, explain
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.startup.settings import PEER_URLS, Settings
from kuberemedy.areas.etcd.model.startup.version import Version
from kuberemedy.kube.etcd_members import Store
from kuberemedy.kube.staticpod.pod import Container, Edit, Mount, StaticPod


@dataclass(frozen=True, eq=False, kw_only=True)
class ServiceMember(Member):
    """The checks see it as a container that has the node's whole file system."""

    service: Service

    @property
    def unit(self) -> str:
        return self.service.unit

    @cached_property
    def container(self) -> Container:
        (program, *arguments), env = units.launch(self.service)
        doubt = "" if self.service.version else f"it starts etcd through {program}"
        if unknown := re.search(r"%[a-zA-Z]", " ".join([*arguments, *env.values()])):
            doubt = f"it uses the specifier {unknown[0]}"
        if self.service.missing:
            doubt = f"{self.service.missing[0]} is missing"
        return Container(
            name=self.unit,
            image="",
            program=program,
            arguments=arguments,
            env=env,
            doubt=doubt,
            working_dir=self.service.working_dir,
            mounts=[Mount(path="/", host_path="/")],
        )

    @cached_property
    def pod(self) -> StaticPod:
        containers = [self.container]
        return StaticPod(name=self.unit, namespace="", host_network=True, containers=containers)

    @property
    def stated_uids(self) -> list[str]:
        return []

    @cached_property
    def version(self) -> Version | None:
        return Version.parse(self.service.version) or super().version

    @cached_property
    def log(self) -> Explanation | None:
        return explain(self.service.log)

    @property
    def texts(self) -> dict[str, str]:
        return super().texts | self.service.texts

    @property
    def starter(self) -> dict[str, Any]:
        return {"unit": self.unit, "is_stopped": not self.service.is_started}

    def _after(self, edit: Edit) -> Self:
        return replace(self, service=units.edited(self.service, edit))


@dataclass(frozen=True, eq=False, kw_only=True)
class K3sMember(Member):
    """k3s chooses its settings, so only its health and its members are checked."""

    k3s: K3s

    @property
    def distribution(self) -> Distribution:
        return K3S

    @cached_property
    def settings(self) -> Settings:
        return Settings([f"--{PEER_URLS}={self.k3s.peer_urls}"], {}, self.version)

    @property
    def store(self) -> Store | None:
        return self.process.store if self.process else self.k3s.store

    @cached_property
    def log(self) -> Explanation | None:
        return explain(self.k3s.log)


def of(blank: Member, roles: Set[str], *, is_taken: bool) -> list[Member]:
    """On a node that is meant for etcd. `is_taken` if it has a static pod of etcd."""
    is_expected = bool(roles & {"etcd", "control-plane"})
    facts, found = blank.facts, list[Member]()
    common: dict[str, Any] = {"host": blank.host, "facts": facts, "selected": blank.selected}
    for service in facts.services if is_expected else ():
        file, process = service.unit_files[0], _process_of(service, facts.processes)
        member = ServiceMember(
            **common, service=service, file=file, text=service.texts[file], process=process
        )
        # A package may have left a unit that nobody uses.
        signs = ["etcd" in roles, not service.is_disabled, bool(member.store or service.missing)]
        is_in_use = service.is_started or sum(signs) > 1
        if process or (is_in_use and not is_taken):
            found.append(member)
    if facts.k3s and (facts.k3s.process or (is_expected and not (found or is_taken))):
        found.append(K3sMember(**common, k3s=facts.k3s, process=facts.k3s.process))
    return found


def _process_of(service: Service, processes: list[Process]) -> Process | None:
    """A script may start etcd in a container, which is outside the service's cgroup."""
    own = [each for each in processes if each.unit == service.unit]
    loose = [each for each in processes if not (each.pod_uid or each.unit or service.version)]
    return next(iter(own or loose), None)
