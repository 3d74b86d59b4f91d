"""The hosts that were found, as an inventory that Ansible reads."""

from kuberemedy.inputs.discovery import GROUPS, Host, Inventory


def lines(found: Inventory) -> list[str]:
    text = []
    for role, group in GROUPS.items():
        if members := [host for host in found.hosts if role in host.roles]:
            text += [f"[{group}]", *map(_line, members), ""]
    text += (f"# {host}: {host.reason}" for host in found.hosts if not host.roles)
    text += (
        f"# {finding.summary} {finding.remedy}" for finding in found.findings if not finding.host
    )
    return text


def _line(host: Host) -> str:
    """With a saved copy, Ansible must not log in to a host that was not accepted."""
    entry = host.name + (f" ansible_host={host.address}" if host.address != host.name else "")
    note = "; ".join(filter(None, [host.source and f"from {host.source}", host.reason]))
    entry += f"  # {note}" if note else ""
    return f"# {entry}" if host.state == "not-accepted" else entry
