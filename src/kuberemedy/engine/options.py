"""What a run is asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal

from kuberemedy.core import variables
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Finding
from kuberemedy.planning import areas, preflight, silencing

DEFAULT_UNDO_AFTER = 120
_UNDO_AFTER = range(5, 3601)
DEFAULT_TIMEOUT = 12
_TIMEOUT = range(1, 3601)


class Command(StrEnum):
    """Each has a playbook of its name."""

    DIAGNOSE = "diagnose"
    PLAN = "plan"
    APPLY = "apply"
    FIX = "fix"
    ROLLBACK = "rollback"
    STATUS = "status"
    SNAPSHOT = "snapshot"
    INVENTORY = "inventory"
    PREFLIGHT = "preflight"
    BACKUP = "backup"

    @property
    def repairs(self) -> bool:
        return self in (Command.APPLY, Command.FIX)

    @property
    def undoes(self) -> bool:
        return self is Command.ROLLBACK

    @property
    def makes_changes(self) -> bool:
        return self.repairs or self.undoes

    @property
    def plans_again(self) -> bool:
        """Whether it goes on to the faults that its own repairs bring to light."""
        return self is Command.FIX

    @property
    def follows_a_plan(self) -> bool:
        return self is Command.APPLY

    @property
    def is_about_runs(self) -> bool:
        """Whether it works from the journals, and not from a diagnosis."""
        return self in (Command.ROLLBACK, Command.STATUS)

    @property
    def lists_runs(self) -> bool:
        return self is Command.STATUS


@dataclass(frozen=True)
class Options:
    """Each field is the variable of that name, with `kuberemedy_` before it."""

    only: list[str] = field(default_factory=list)
    allow: list[str] = field(default_factory=list)
    silence: list[silencing.Silence] = field(default_factory=list)
    # What --silence gives. As an extra variable, `silence` would replace the inventory's list.
    extra_silence: list[silencing.Silence] = field(default_factory=list)
    undo_after: int = DEFAULT_UNDO_AFTER
    # The seconds for which a node may give no sign of life. If given, it is Ansible's timeout too.
    timeout: int | None = None
    batch_size: int | None = None
    plan_file: str | None = None
    snapshot_file: str | None = None
    handover: bool = False
    packed_plan: str | None = None
    packed_undo: str | None = None
    run_id: str | None = None
    fail_on_error: bool = False
    kubeconfig: str | None = None
    context: str | None = None
    files: list[str] = field(default_factory=list)
    offline: bool = False
    # Which of the hosts that are found, and that the user did not name, may be logged in to.
    accept_hosts: list[str] = field(default_factory=list)
    address_type: Literal["InternalIP", "ExternalIP", "Hostname"] = "InternalIP"
    metrics_file: str | None = None
    metrics_host: str | None = None
    upgrade_to: str | None = None
    new_programs: str | None = None
    turn_on: Literal["firewalld", "ufw"] | None = None
    new_rules: list[str] = field(default_factory=list)

    @property
    def change(self) -> preflight.Change:
        """What `preflight` is asked about."""
        return preflight.Change(self.upgrade_to, self.new_programs, self.turn_on, self.new_rules)

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "Options":
        options = variables.read(cls, given)
        both = [*options.silence, *options.extra_silence]
        options = replace(options, silence=both, extra_silence=[])
        areas.names(options.only)
        silencing.check(options.silence)
        if options.undo_after not in _UNDO_AFTER:
            raise InputError(
                f"The undo timer takes {_UNDO_AFTER[0]} to {_UNDO_AFTER[-1]} seconds,"
                f" not {options.undo_after}."
            )
        if options.timeout is not None and options.timeout not in _TIMEOUT:
            raise InputError(
                f"The timeout takes {_TIMEOUT[0]} to {_TIMEOUT[-1]} seconds, not {options.timeout}."
            )
        if options.batch_size is not None and options.batch_size < 1:
            raise InputError("kuberemedy_batch_size must be 1 or more.")
        if bad := [item for item in options.allow if not all(item.partition(":"))]:
            raise InputError(f"--allow takes ID:SUBJECT, as the plan prints it, not {bad[0]!r}.")
        return options


@dataclass(frozen=True)
class Caller:
    """The program that started the playbook through the API, and reads the run's folder."""

    run: str
    pid: int
    asks: bool = False
    # An inventory pattern. Unlike Ansible's own limit, it lets all nodes be read in parallel.
    limit: str | None = None
    asks_about_hosts: bool = False
    # It was told how to log in, so with only a kubeconfig the nodes are still wanted.
    has_login: bool = False


@dataclass(frozen=True, kw_only=True)
class Request:
    command: Command
    options: Options
    # Each node of the cluster, with its groups.
    hosts: dict[str, list[str]]
    selected: list[str]
    # The hosts that Ansible runs the tasks for. They reach the others by delegation.
    play_hosts: list[str]
    inventory: list[str] = field(default_factory=list)
    # The hosts that are in no group of the cluster, each with its SSH address.
    left_out: dict[str, str] = field(default_factory=dict)
    forks: int = 5
    check: bool = False
    caller: Caller | None = None
    # The process whose end means that the run is over.
    pid: int = 0
    # The API server that a kubeconfig names.
    server: str = ""
    # The play's own variables for the areas that need no node.
    variables: dict[str, Any] = field(default_factory=dict)
    # If the inventory had none of our groups: what the search for hosts left unchecked.
    search_findings: list[Finding] = field(default_factory=list)
    # All hosts came from the kubeconfig, so its server stands for the inventory.
    is_from_kubeconfig: bool = False

    @property
    def may_change(self) -> bool:
        return self.command.makes_changes and not self.check

    def assign(self, hosts: list[str]) -> dict[str, list[str]]:
        return assign(hosts, self.play_hosts)


def assign(hosts: list[str], play_hosts: list[str]) -> dict[str, list[str]]:
    """Which play host makes the call to each of these hosts."""
    in_play = set(play_hosts)
    shares = {host: [host] for host in hosts if host in in_play}
    for index, host in enumerate(host for host in hosts if host not in in_play):
        shares.setdefault(play_hosts[index % len(play_hosts)], []).append(host)
    return shares
