"""For the output of a command that we do not read: the command whose output we do."""

import re

from kuberemedy.core.wording import listed

_ON_THE_NODE = "run `kuberemedy diagnose -i NODE, -b`"
_GENERAL = {
    r"^[> \t]*Status: inactive\s*$|^Added user rules \(see 'ufw status'": (
        "it does not show which rules are loaded; give the output of `iptables-save`"
    ),
    r"^[ \t]*(?:icmp-block-inversion|ingress-zones): "
    r"|<zone\b[^>]{0,99}>\s*<(?:short|service|port)": (
        "a firewalld policy or a zone's file does not show all rules; give the output of"
        " `nft list ruleset` and of `iptables-save`"
    ),
    r"^https?://\S+:2379 is unhealthy|\bID +\| +STATUS +\| +NAME +\| +PEER ADDRS"
    r"|\bENDPOINT +\| +(?:ID|HEALTH) +\|": (
        "etcdctl's output is not read; give etcd's manifest and log"
    ),
    r"\A.{0,300}(?:\(you must be root\)|(?:tables[\w-]*|nft|sudo): (?:command )?not found)"
    r"|\A(?:sudo: a (?:password|terminal) is required|ssh: (?:connect to|Could not resolve))": (
        "the command that made it failed; run it again, as root"
    ),
    r"(?i:\A(?=[\s\S]*?^kind: *\w)(?=[\s\S]*?^apiversion: *\w))": (
        "Kubernetes would refuse it; check the capitals in `apiVersion`, `kind` and the kind's name"
    ),
    r"^To further debug and diagnose cluster problems, use": (
        "it shows only addresses; give the output of `kubectl cluster-info dump`"
    ),
    r"^NAME\s+NAMESPACE\s+REVISION\s+UPDATED|^REVISION\s+UPDATED\s+STATUS": (
        "Helm's table leaves out the hooks; give the output of"
        " `kubectl get secrets -A -l owner=helm -o yaml` and of `kubectl get jobs,pods -A -o yaml`"
    ),
    r"^CERTIFICATE +EXPIRES +RESIDUAL TIME": (
        f"certificates are checked only on their node; {_ON_THE_NODE}"
    ),
    r"^CONTAINER(?: ID)? +IMAGE +(?:CREATED +STATE|COMMAND +CREATED)": (
        "a list of containers does not say why one stops; give the output of `crictl logs ID` for"
        f" a container of the control plane, or {_ON_THE_NODE}"
    ),
}
# By a heading that only it has. The first that matches wins.
_TABLES = {
    r"NAME +STATUS +ROLES\b": "nodes",
    r"NAME +READY +STATUS\b": "pods",
    r"NAME +READY +UP-TO-DATE\b": "deployments",
    r"NAME +DESIRED +CURRENT +READY +UP-TO-DATE\b": "daemonsets",
    r"NAME +TYPE +CLUSTER-IP\b": "services,endpointslices",
    r"NAME +(?:ENDPOINTS +AGE|ADDRESSTYPE)\b": "services,endpointslices",
    r"NAME +(?:STATUS +)?COMPLETIONS\b": "jobs,pods",
    r"NAME +CLASS +HOSTS\b": "ingresses",
    r"NAME +WEBHOOKS +AGE\b": "validatingwebhookconfigurations,mutatingwebhookconfigurations",
    r"NAME +SERVICE +AVAILABLE\b": "apiservices",
    r"NAME +STATUS +AGE\b": "namespaces",
    r"LAST SEEN +TYPE +REASON\b": "events,pods",
}
_DESCRIBED = {
    r"Kind: +(\w+)": r"\1",
    r"Roles: ": "node",
    r"(?:Node|Priority|Service Account): ": "pod",
    r"StrategyType: ": "deployment",
    r"Node-Selector: ": "daemonset",
    r"Parallelism: ": "job",
    r"Session Affinity: ": "service",
    r"Default backend: ": "ingress",
    r"Update Strategy: ": "statefulset",
    r"No resource quota|Resource Quotas": "namespace",
    r"Data\r?\n====": "configmap",
}
_DESCRIPTION = re.compile(r"^Name: {2,}(\S+)\s*\n(?:Namespace: +([a-z0-9-]*)\s*\n)?", re.MULTILINE)
_OBJECT_NAME = re.compile(r"[a-z0-9][a-z0-9.:-]*")


def what_to_give(text: str) -> str:
    """Empty if the text is not about a cluster."""
    general = (why for sign, why in _GENERAL.items() if re.search(sign, text, re.MULTILINE))
    return _for_a_description(text) or _for_tables(text) or next(general, "")


def _for_tables(text: str) -> str:
    found = [k for sign, k in _TABLES.items() if re.search(f"^(?:NAMESPACE +)?{sign}", text, re.M)]
    if not found:
        return ""
    command = f"kubectl get {','.join(dict.fromkeys(','.join(found).split(',')))} -A -o yaml"
    return f"kubectl's table leaves out most fields; give the output of `{command}`"


def _for_a_description(text: str) -> str:
    starts = list(_DESCRIPTION.finditer(text))
    if not starts or not re.search(r"^Labels: ", text, re.MULTILINE):
        return ""
    commands = []
    for start, end in zip(starts, [*(s.start() for s in starts[1:]), len(text)], strict=True):
        signs = (
            (re.search(f"(?m)^(?:{s})", text[start.start() : end]), k)
            for s, k in _DESCRIBED.items()
        )
        kind = next((found.expand(kind).lower() for found, kind in signs if found), "KIND")
        # The command is pasted into a shell.
        name = start[1] if _OBJECT_NAME.fullmatch(start[1]) else "NAME"
        namespace = f" -n {start[2]}" if start[2] else ""
        commands.append(
            f"`kubectl get {kind}{f' {name}' if len(starts) == 1 else ''}{namespace} -o yaml`"
        )
    return f"`kubectl describe` leaves out fields; give the output of {listed(commands, 3)}"
