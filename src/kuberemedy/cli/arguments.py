"""The commands and their options. It imports nothing heavy, so that --help is quick."""

import argparse
from functools import partial
from typing import NoReturn

from kuberemedy import __version__
from kuberemedy.core.errors import InputError

_EXIT_CODES = """exit codes:
  0  no error, or every error was fixed    3  something could not be checked or verified
  1  errors were found, or are left        4  a change failed, and was undone
  2  bad usage or input                    5  a change failed, and its undo failed too"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def parser() -> argparse.ArgumentParser:
    main = _Parser(
        prog="kuberemedy",
        description="Find why a Kubernetes cluster is broken, fix it, and verify the fix.",
        epilog=_EXIT_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    main.add_argument("--version", action="version", version=f"kuberemedy {__version__}")
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, about: str, *, files: bool = False, reads: bool = True
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        sub.add_argument("--json", action="store_true", help="print one JSON document")
        if files:
            about = "files, folders or a snapshot, instead of -i; - is standard input"
            sub.add_argument("files", nargs="*", metavar="PATH", help=about)
            about = "JSON with what a manifest does not show: addresses, etcd's WAL and members"
            sub.add_argument("--node-facts", metavar="FILE", help=about)
            about = "the files hold the whole cluster: an object that is not in them does not exist"
            sub.add_argument("--as-cluster", action="store_true", help=about)
            _helm_options(sub)
        if reads:
            _source_options(sub)
        return sub

    command("diagnose", "say what is broken; changes nothing", files=True)
    plan = command("plan", "show what fix would change; changes nothing", files=True)
    plan.add_argument("-o", "--output", metavar="PLAN", help="save the plan, for apply")
    apply = command("apply", "apply a saved plan, unless the cluster has changed since")
    apply.add_argument("plan", metavar="PLAN")
    fix = command("fix", "diagnose, show the plan, ask, apply it, and verify it", files=True)
    rollback = command("rollback", "undo a run")
    rollback.add_argument(
        "run", nargs="?", metavar="RUN", help="default: the latest run that is not yet undone"
    )
    backup = command("backup", "save a verified snapshot of etcd on each member's node")
    backup.add_argument(
        "--folder", metavar="PATH", help="on the nodes (default: /var/backups/etcd)"
    )
    backup.add_argument("--keep", type=int, metavar="N", help="how many to keep (default: 7)")
    restore = command("restore", "restore etcd from a snapshot, and restart the control plane")
    restore.add_argument("snapshot", metavar="[HOST:]PATH", help="the file, on a member's node")
    for sub in (apply, fix, rollback, restore):
        sub.add_argument("-y", "--yes", action="store_true", help="do not ask")
    for sub in (apply, fix, restore):
        sub.add_argument("--check", action="store_true", help="show what would be changed")
    command("status", "list past runs, and check whether their fixes are still in place")
    command("inventory", "find the cluster's hosts and their roles, and print them as an inventory")
    snapshot = command("snapshot", "save the state, to diagnose it elsewhere", files=True)
    snapshot.add_argument("-o", "--output", metavar="PATH", required=True)
    convert = command("convert", "print ingress-nginx's ports as Gateway API objects", files=True)
    convert.add_argument("--gateway-class", metavar="NAME", help="needed if there are several")
    command("timeline", "compare a release's hooks across Helm versions", files=True)
    _report_options(
        command("report", "write a diagnosis or a run as HTML, or as SARIF", files=True)
    )
    about = "say what an upgrade or a new firewall would break; changes nothing"
    _preflight_options(command("preflight", about, files=True))
    metrics = command("metrics", "diagnose, and write the findings for Prometheus", files=True)
    metrics.add_argument("-o", "--output", metavar="FILE.prom", required=True)
    explain = command("explain", "say what a finding means, and what to do", reads=False)
    explain.add_argument("finding", nargs="?", metavar="FINDING_ID", help="default: list them all")
    completion = commands.add_parser("completion", help="print a shell's completion script")
    completion.add_argument("shell", choices=["bash", "zsh"])
    _trace_options(command("trace", "follow one packet through one host's rules", reads=False))
    return main


def _source_options(sub: argparse.ArgumentParser) -> None:
    add, repeat = sub.add_argument, partial(sub.add_argument, action="append", default=[])
    repeat("-i", "--inventory", help="an Ansible inventory, or hosts: 10.0.0.1,10.0.0.2,")
    about = "log in to these hosts if they are found: all, none, a network, or a name with *"
    repeat("--accept-hosts", metavar="HOSTS", help=about)
    add("--kubeconfig", metavar="FILE", help="default: KUBECONFIG, or a control-plane node's")
    add("--context", metavar="NAME", help="the kubeconfig's context, if not its current one")
    repeat("--expose", metavar="tcp/22=NAMESPACE/SERVICE:PORT", help="a port that must work")
    repeat("--unexpose", metavar="tcp/22", help="a port that must be closed")
    repeat("--only", metavar="AREA", help="check only this area, such as firewall")
    add("-l", "--limit", metavar="HOSTS", help="change only these hosts; all are still read")
    add("-v", "--verbose", action="store_true", help="also show timelines, notes and assumptions")
    add("-f", "--forks", type=int, metavar="N", help="how many nodes to work on at once")
    repeat("-e", "--extra-vars", metavar="VAR=VALUE", help="a variable; also YAML, JSON or @FILE")
    add("-b", "--become", action="store_true", help="become root on the nodes")
    add("-K", "--ask-become-pass", action="store_true", help="ask for the sudo password")
    about = "give up on a node that does not answer over SSH for this long (default: 12)"
    add("-T", "--timeout", type=int, metavar="SECONDS", help=about)
    _login_options(sub)
    about = "a node undoes an unverified change after this long (default: 120)"
    add("--undo-after", type=int, metavar="SECONDS", help=about)
    repeat("--allow", metavar="ID:SUBJECT", help="allow one risky step; --yes does not allow any")
    about = "do not count or fix this finding; * in the subject matches any text"
    repeat("--silence", nargs=2, metavar=("ID:SUBJECT", "REASON"), help=about)


def _login_options(sub: argparse.ArgumentParser) -> None:
    add = sub.add_argument_group("logging in, as with ansible-playbook").add_argument
    add("-u", "--user", metavar="USER", help="log in as this user")
    add("--private-key", "--key-file", metavar="FILE", help="log in with this key")
    add("-k", "--ask-pass", action="store_true", help="ask for the SSH password")
    add("--ssh-common-args", metavar="ARGS", help="options for ssh, such as '-o ProxyJump=bastion'")
    add("--become-method", metavar="METHOD", help="default: sudo")
    about = "ask for the vault's password"
    add("-J", "--ask-vault-pass", "--ask-vault-password", action="store_true", help=about)
    repeat = partial(add, action="append", default=[])
    about = "a file or script that gives the vault's password"
    repeat("--vault-password-file", "--vault-pass-file", metavar="FILE", help=about)
    repeat("--vault-id", metavar="LABEL@SOURCE", help="SOURCE is a file, or `prompt`")


def _preflight_options(sub: argparse.ArgumentParser) -> None:
    add = sub.add_argument
    add("--to", metavar="VERSION", help="the version of Kubernetes to upgrade to, such as 1.34")
    add("--programs", metavar="FOLDER", help="the new kubelet, kube-apiserver and others, to ask")
    add("--turn-on", choices=["firewalld", "ufw"], help="a firewall that is installed, and off")
    about = "a file that iptables-restore or nft -f will load"
    add("--ruleset", action="append", default=[], metavar="FILE", help=about)


def _report_options(sub: argparse.ArgumentParser) -> None:
    add = sub.add_argument
    add("-o", "--output", metavar="FILE", required=True)
    add("--run", metavar="RUN", help="report this run, or `last`, not a diagnosis")
    add(
        "--format",
        choices=["html", "sarif"],
        help="default: sarif for *.sarif and *.json, else html",
    )


def _helm_options(sub: argparse.ArgumentParser) -> None:
    add = sub.add_argument
    add("--values", action="append", default=[], metavar="FILE", help="values for a chart")
    add("--helm-version", metavar="V", help="the Helm that you use (default: 3.2 and later)")
    add("--release", metavar="NAME", help="a chart's release name, or the release to check")
    add("-n", "--namespace", metavar="NAME", help="for the release, and objects without one")


def _trace_options(sub: argparse.ArgumentParser) -> None:
    add = sub.add_argument
    add("files", nargs="+", metavar="FILE", help="one host's rulesets and ipsets")
    add("--chain", required=True, type=str.upper, choices=["INPUT", "FORWARD", "OUTPUT"])
    add("--proto", required=True, metavar="P", help="tcp, udp, icmp, or a number")
    add("--src", required=True, metavar="A", help="the source address or network")
    add("--dst", required=True, metavar="A", help="the destination, before any DNAT")
    add("--dport", metavar="N", help="a port, a range or a list (default: all)")
    add("--sport", metavar="N", help="default: an ephemeral port")
    add("--in", dest="in_interface", metavar="IF", help="the packet's incoming interface")
    add("--out", dest="out_interface", metavar="IF", help="the packet's outgoing interface")
    add("--local", action="append", default=[], metavar="A", help="an address of the host itself")
