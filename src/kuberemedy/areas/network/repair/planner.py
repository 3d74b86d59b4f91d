"""One step for each fault in a node's settings. The probe that failed is its verification."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import fields
from fnmatch import fnmatchcase
from posixpath import basename
from typing import Any

from kuberemedy.areas.network.checks import dns_loop
from kuberemedy.areas.network.checks.fault import Fault, Repair, Setting, dotted
from kuberemedy.areas.network.model.cluster import Cluster
from kuberemedy.areas.network.model.facts import Line
from kuberemedy.areas.network.model.hosts import Host
from kuberemedy.areas.network.model.paths import Path
from kuberemedy.areas.network.model.results import Result
from kuberemedy.core import grouping
from kuberemedy.core.plan import Risk, Step, Verification
from kuberemedy.core.wording import listed
from kuberemedy.kube import kubeadm

DNS_KIND, DNS_SECONDS = "network_dns", 900
_HEADING = "# Written by kuberemedy. `kuberemedy rollback` takes it back."
_MODULES = "/etc/modules-load.d/kuberemedy.conf"
_READ_LATER = {
    "/etc/sysctl.conf": "`sysctl --system` reads it after our file",
    "/etc/ufw/sysctl.conf": "ufw applies it each time that it starts",
}
_ALIASES = {"net/ipv4/conf/all/forwarding": "net/ipv4/ip_forward"}


def steps(
    hosts: Mapping[str, Host],
    faults: Sequence[Fault],
    hidden: Collection[Result],
    selected: Collection[str],
) -> Iterator[Step]:
    """`hidden` has the probes that a firewall or a policy may stop even after a repair."""
    causes = grouping.index((path, fault) for fault in faults for path in fault.paths)
    for fault in faults:
        if fault.repair and fault.host:
            # A Service's packets may go to any node, so another node's fault could stop them too.
            direct = [path for path in fault.paths if path.name not in ("dns", "service")]
            usable = [
                path
                for path in direct or fault.paths
                if path not in hidden
                and path.name not in ("service", "service-backend")
                and all(c is fault or (c.repair and c.host in selected) for c in causes[path])
            ]
            yield _step(hosts[fault.host], fault, fault.repair, usable, causes)


def _step(
    host: Host,
    fault: Fault,
    repair: Repair,
    usable: Sequence[Result],
    causes: Mapping[Result, Sequence[Fault]],
) -> Step:
    def cost(path: Result) -> tuple[int, str, list[str]]:
        # If every node has the fault, they all lean on the first ones, which are fixed together.
        return len(causes[path]), path.kind, sorted(map(_id, causes[path]))

    path = min(usable, key=cost, default=None)
    proof = Verification(description=f"{fault.subject} has its new value")
    if path:
        probe = {each.name: getattr(path, each.name) for each in fields(Path)} | {"size": 0}
        description = f"{path}, for {fault.subject}"
        proof = Verification(description=description, source=path.sender, probe=probe)
    edits, files = _edits(host, repair), _files(host, repair)
    lines = [(line, s) for s in repair.settings for line in _lines_about(host, s)]
    contrary = [line for line, setting in lines if line.value != setting.value]
    last = {setting: line for line, setting in lines}
    chosen = [
        line for s, line in last.items() if line.value != s.value and line.file != _file(host)
    ]
    risks = [repair.risk] if repair.risk else []
    risks += (
        f"{line} sets {dotted(line.name)}={line.value}, perhaps on purpose" for line in chosen[:1]
    )
    cautions = [repair.caution] if repair.caution else []
    cautions += dict.fromkeys(
        f"{line} sets {dotted(line.name)}={line.value}. "
        + (
            f"Remove that line: {why}."
            if (why := _READ_LATER.get(line.file))
            else "Our file is read later."
        )
        for line in contrary
        if line.file != _file(host)
    )
    if not path:
        cautions.append("No probe can show this fault, so the setting is only read back.")
    return Step(
        id=_id(fault),
        area="network",
        kind="network",
        runs_on="node",
        host=host.name,
        undo="timed",
        summary=_summary(repair, edits),
        mends=[fault.key],
        precondition={},
        change={"edits": edits, "lasting": files},
        proofs=[proof],
        risks=[Risk(fault.key, ". ".join(risks))] if risks else [],
        needs=[_id(each) for each in causes[path] if each is not fault] if path else [],
        diff=[f"+ {line}  ({file['name']})" for file in files for line in file["lines"][1:]],
        lasting=f"It is kept in {listed(file['name'] for file in files)}." if files else "",
        cautions=cautions,
    )


def _id(fault: Fault) -> str:
    return f"network:{fault.host}:{fault.key}"


def _summary(repair: Repair, edits: Sequence[Mapping[str, Any]]) -> str:
    if repair.offload:
        return f"Turn off checksum offload on {repair.offload}."
    load = f"Load {repair.module}, and set" if edits[0]["what"] == "module" else "Set"
    return f"{load} {listed(repair.settings, 3)}."


def _edits(host: Host, repair: Repair) -> list[dict[str, Any]]:
    if repair.offload:
        return [{"what": "offload", "name": repair.offload, "was": 1, "value": 0}]
    is_missing = repair.module and repair.settings[-1].was is None
    return [
        *([{"what": "module", "name": repair.module, "value": None}] if is_missing else []),
        *(
            {"what": "sysctl", "name": s.name, "was": s.was, "value": s.value}
            for s in repair.settings
        ),
    ]


def _files(host: Host, repair: Repair) -> list[dict[str, Any]]:
    names = {s.name if s.saved_as is None else s.saved_as: s.value for s in repair.settings}
    # With a dash, it is no error if the device does not exist yet. systemd sets it when it does.
    lines = [
        f"{'-' if '/conf/' in n and '/all/' not in n else ''}{dotted(n)} = {v}"
        for n, v in names.items()
        if n
    ]
    files = {_file(host): lines, _MODULES: [repair.module] if repair.module else []}
    if (device := repair.offload) and host.facts.has_ethtool:
        files["/etc/udev/rules.d/90-kuberemedy.rules"] = [
            f'ACTION=="add", SUBSYSTEM=="net", KERNEL=="{device}",'
            f" RUN+=\"/bin/sh -c 'PATH=/usr/sbin:/sbin:/usr/bin ethtool -K {device} tx off'\""
        ]
    elif device:
        link = ["[Match]", f"OriginalName={device}", "[Link]", "TransmitChecksumOffload=false"]
        files[f"/etc/systemd/network/10-kuberemedy-{device}.link"] = link
    return [{"what": "file", "name": n, "lines": [_HEADING, *v]} for n, v in files.items() if v]


def _file(host: Host) -> str:
    """Files are read in the order of their names."""
    others = (basename(e.file) for e in host.facts.sysctl_files if "/sysctl.d/" in e.file)
    last = max((name for name in others if not name.endswith("-kuberemedy.conf")), default="")
    stem = "zz" if last < "zz-kuberemedy.conf" else last.removesuffix(".conf") + "z"
    return f"/etc/sysctl.d/{stem}-kuberemedy.conf"


def _lines_about(host: Host, setting: Setting) -> list[Line]:
    # The stricter of a device's value and that of `all` applies.
    of_all = "net/ipv4/conf/all/rp_filter" if setting.name.endswith("rp_filter") else ""
    return [
        line
        for line in host.facts.sysctl_files
        if line.name == of_all or fnmatchcase(setting.name, _ALIASES.get(line.name, line.name))
    ]


def of_a_loop(cluster: Cluster, fault: Fault) -> Iterator[Step]:
    host, service = cluster.hosts[fault.host or ""], cluster.dns_service
    resolver, better = host.facts.resolver, dns_loop.better_resolver(cluster, host)
    is_edited = resolver and better != resolver.path
    if not (service and resolver and better) or dns_loop.is_in_corefile(cluster, host):
        return
    if is_edited and not (resolver.file and resolver.path):
        return
    servers = (each.name for each in cluster.hosts.values() if "control-plane" in each.roles)
    pods = sorted(pod for each, pod in dns_loop.looping(cluster) if each is host)
    edit = {"file": resolver.file, "line": resolver.line, "old": resolver.path, "new": better}
    edit |= {} if resolver.line else {"old": "", "new": f"resolvConf: {better}"}
    first = (
        f"Set the kubelet's resolvConf to {better}, restart it, and start" if is_edited else "Start"
    )
    yield Step(
        id=_id(fault),
        area="network",
        kind=DNS_KIND,
        runs_on="node",
        host=host.name,
        undo="compensated",
        summary=f"{first} {listed(pods)} anew.",
        mends=[fault.key],
        precondition={"files": {resolver.file: resolver.digest} if is_edited else {}},
        change={
            "edits": [edit] if is_edited else [],
            "restart": ["kubelet"] if is_edited else [],
            **{key: [] for key in ("enable", "unmask", "swap")},
            "kubeconfig": resolver.kubeconfig,
            "api_seconds": 40,
            "pods": pods,
            "port": next((each.port for each in service.endpoints if each.port), service.port),
            "query": cluster.query(host),
        },
        proofs=[Verification(description="each DNS pod answers a query, and finds no loop")],
        effect=["Running containers stay. Other pods keep their resolv.conf."],
        diff=[
            f"{s} {edit[k]}  ({resolver.file})"
            for s, k in (("-", "old"), ("+", "new"))
            if is_edited and edit[k]
        ],
        cautions=[kubeadm.KUBELET_CONFIG_CAUTION] if is_edited else [],
        most_seconds=DNS_SECONDS,
        # The pod counts as ready only some seconds after it answers, and the run waits for that.
        shows_on=sorted({host.name, *servers}),
    )
