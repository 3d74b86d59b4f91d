"""Faults that the next `kubeadm upgrade` would write into a manifest."""

import posixpath
from collections.abc import Callable, Iterator

from kuberemedy.areas.control_plane.checks import arguments, etcd, files
from kuberemedy.areas.control_plane.model.component import Component
from kuberemedy.areas.control_plane.model.facts import Answer
from kuberemedy.kube import kubeadm
from kuberemedy.kube.staticpod.problems import Problem

# kubeadm mounts these by itself, and the folder of its certificates.
_ALWAYS_MOUNTED = (
    "/etc/ssl/certs",
    "/etc/pki",
    "/etc/ca-certificates",
    "/usr",
    "/etc/kubernetes/pki",
)
_MOUNTED_FOR = ("client-ca-file", "etcd-cafile", "etcd-certfile")


def untried(own: Component) -> Iterator[tuple[str, list[str]]]:
    """By source, the extraArgs that the running program has not shown to work."""
    working = own.process.arguments if own.process and own.is_up else []
    for source, text in own.node.kubeadm.items():
        if extra := [each for each in _extra(own, text) if each not in working]:
            yield source, extra


def check(own: Component, ask: Callable[[list[str]], Answer]) -> Iterator[Problem]:
    found: list[tuple[str, str, str]] = []
    for source, extra in untried(own):
        refused = arguments.check(own, extra, ask(extra))
        found += ((source, p.subject, p.summary.partition(", so ")[0]) for p in refused)
        servers = [each.partition("=")[2] for each in extra if each.startswith(f"--{etcd.FLAG}=")]
        if servers and own.is_up and set(servers[-1].split(",")).isdisjoint(etcd.named(own)):
            cause = f"--{etcd.FLAG} will be {servers[-1]}, and none of those is in use now"
            found.append((source, own.subject(f"--{etcd.FLAG}"), cause))
    for source, text in own.node.kubeadm.items():
        found += ((source, *each) for each in _unmounted(own, text))
    for source, subject, cause in found:
        name = source or kubeadm.CONFIG_MAP
        yield Problem(
            "control-plane.kubeadm-config",
            subject,
            f"The next `kubeadm upgrade` will write a broken manifest from {name}: {cause}.",
            [],
            f"Correct extraArgs or extraVolumes under {own.section} in {name}.",
            is_fatal=False,
        )


def _extra(own: Component, text: str) -> list[str]:
    section = kubeadm.section(text, own.section) or {}
    return [f"--{name}={value}" for name, value in kubeadm.pairs(section.get("extraArgs")).items()]


def _unmounted(own: Component, text: str) -> Iterator[tuple[str, str]]:
    volumes = (kubeadm.section(text, own.section) or {}).get("extraVolumes")
    mounted = [str(v.get("mountPath")) for v in volumes or () if isinstance(v, dict)]
    mounted += (posixpath.dirname(own.flags[name]) for name in _MOUNTED_FOR if name in own.flags)
    mounted += [*_ALWAYS_MOUNTED, own.flags.get("kubeconfig", "/none")]
    for flag in files.inputs(_extra(own, text)):
        if not any(f"{flag.value}/".startswith(f"{each.rstrip('/')}/") for each in mounted):
            yield own.subject(f"--{flag.name}"), f"no extraVolumes entry mounts {flag.value}"
