"""The cluster or the files that the options name."""

import getpass
import os
import signal
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from kuberemedy.api import Cluster
from kuberemedy.cli import extra_vars, signals
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Finding
from kuberemedy.core.plan import Plan
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.wording import plural
from kuberemedy.engine.options import Options
from kuberemedy.inputs import foreign
from kuberemedy.inputs.discovery import Host
from kuberemedy.inputs.login import Login
from kuberemedy.output import terminal


def cluster_of(arguments: Namespace) -> Cluster:
    files, given = getattr(arguments, "files", []), extra_vars.read(arguments.extra_vars)
    files = [*files, *getattr(arguments, "values", [])]
    for name in ("helm_version", "release", "namespace"):
        if value := getattr(arguments, name, None):
            given[f"kuberemedy_{name}"] = value
    if arguments.silence:
        given["kuberemedy_extra_silence"] = [_silence(*each) for each in arguments.silence]
    if arguments.command == "apply":
        beside = foreign.files_beside(Plan.load(arguments.plan), arguments.plan)
        given["kuberemedy_files"] = [*beside, *Options.read(given).files]
    has_kubeconfig = (
        arguments.kubeconfig or given.get("kuberemedy_kubeconfig") or os.getenv("KUBECONFIG")
    )
    reports_a_run = arguments.command == "report" and arguments.run
    if reports_a_run and files:
        raise InputError("Give --run or files, not both.")
    has_source = reports_a_run or files or arguments.inventory or has_kubeconfig
    if hasattr(arguments, "files") and not has_source:
        command = arguments.command
        raise InputError(f"{command} needs -i INVENTORY, --kubeconfig FILE, or files to read.")
    password = _ask("BECOME password: ") if arguments.ask_become_pass else None
    return Cluster(
        arguments.inventory,
        kubeconfig=arguments.kubeconfig,
        context=arguments.context,
        expose=arguments.expose,
        unexpose=arguments.unexpose,
        as_cluster=getattr(arguments, "as_cluster", False),
        files=files,
        node_facts=getattr(arguments, "node_facts", None),
        limit=arguments.limit,
        only=arguments.only,
        forks=arguments.forks,
        timeout=arguments.timeout,
        variables=given,
        become=arguments.become,
        become_password=password,
        login=_login(arguments),
        accept_hosts=arguments.accept_hosts,
        # An answer that is piped in is meant for the plan.
        approve_hosts=_ask_about if sys.stdin and sys.stdin.isatty() else None,
    )


def _ask_about(hosts: list[Host]) -> bool:
    heading = f"The cluster has {plural(len(hosts), 'a host', 'hosts')} that you did not name:"
    terminal.write(["", heading, *(f"  {host}" for host in hosts), ""], sys.stderr)
    print(
        f"Log in to {plural(len(hosts), 'it', 'them')}? [y/N] ", end="", file=sys.stderr, flush=True
    )
    with signals.on_interrupt(signal.default_int_handler):
        return sys.stdin.readline().strip().lower() in ("y", "yes")


def snapshot_of(arguments: Namespace, area: str) -> tuple[Snapshot, list[Finding]]:
    """One area's snapshot, and the findings about what could not be read."""
    arguments.only = [area]
    with tempfile.TemporaryDirectory(prefix="kuberemedy-") as folder:
        path = Path(folder, "snapshot.json")
        unread = cluster_of(arguments).snapshot(path).findings
        return Snapshot.load(path), unread


def _silence(key: str, reason: str) -> dict[str, str]:
    name, _, subject = key.partition(":")
    return {"id": name, "subject": subject, "reason": reason}


def _login(arguments: Namespace) -> Login:
    password = _ask("SSH password: ") if arguments.ask_pass else None
    typed = {"default": _ask("Vault password: ")} if arguments.ask_vault_pass else {}
    sources = [f"default@{path}" for path in arguments.vault_password_file]
    for vault_id in arguments.vault_id:
        label, _, source = vault_id.partition("@") if "@" in vault_id else ("default", "", vault_id)
        if source == "prompt":
            typed[label] = _ask(f"Vault password ({label}): ")
        else:
            sources.append(vault_id)
    return Login(
        user=arguments.user,
        private_key=arguments.private_key,
        ssh_common_args=arguments.ssh_common_args,
        become_method=arguments.become_method,
        password=password,
        vault_password=typed,
        vault_ids=sources,
        vaulted_files=[item[1:] for item in arguments.extra_vars if extra_vars.is_vaulted(item)],
    )


def _ask(prompt: str) -> str:
    try:
        return getpass.getpass(prompt)
    except EOFError:
        raise InputError(f"There is no terminal to ask for the {prompt.rstrip(': ')}.") from None
