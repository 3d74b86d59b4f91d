"""Reads firewalld: its state, and its running and permanent configuration. It changes nothing."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, Dict

from ...agent.system import NodeError, is_enabled, own_process, run, which
from . import empty

if TYPE_CHECKING:
    from .daemon import Daemon


def observe() -> Dict[str, Any]:
    """`runtime` is None unless the daemon answers. `problems` says what could not be read."""
    facts: Dict[str, Any] = {
        "state": "absent",
        "detail": "firewalld is not installed",
        "enabled": False,
        "panic": False,
        "version": "",
        "runtime": None,
        "permanent": empty.configuration(),
        "problems": [],
    }
    if which("firewalld") or own_process("firewalld"):
        from .daemon import Daemon  # Any other node need not compile the readers.

        with Daemon() as daemon:
            facts.update(state=daemon.state, detail=daemon.detail)
            if daemon.state != "absent":
                _read_permanent(facts, daemon)
            if daemon.answers:
                _read_runtime(facts, daemon)
    in_force = facts["runtime"] or facts["permanent"]
    return dict(facts, backend=in_force["backend"], default_zone=in_force["default_zone"])


def _read_permanent(facts: Dict[str, Any], daemon: "Daemon") -> None:
    from . import dry_run, files

    permanent, damaged = files.configuration()
    facts.update(
        enabled=is_enabled("firewalld"),
        version=daemon.version or files.version(),
        permanent=permanent,
        problems=sorted(damaged.values()),
    )
    try:
        dry_run.annotate(permanent, daemon)
    except NodeError as error:
        facts["problems"].append(str(error))


def _read_runtime(facts: Dict[str, Any], daemon: "Daemon") -> None:
    try:
        backend = running_backend(facts["permanent"]["backend"])
        facts.update(runtime=dict(daemon.configuration(), backend=backend))
        facts.update(panic=daemon.is_in_panic())
    except NodeError as error:
        if daemon.state == "running":
            facts.update(state="silent", detail="firewalld runs, but {}".format(error))


def running_backend(configured: str) -> str:
    """The daemon reports only its file's setting, which may have changed since it was loaded."""
    with suppress(NodeError):
        tables = run(["nft", "list", "tables"]).splitlines()
        return "nftables" if "table inet firewalld" in tables else "iptables"
    return configured
