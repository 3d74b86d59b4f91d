"""Files that a flag names, and that the program cannot see."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

from kuberemedy.areas.control_plane.checks.differences import as_kubeadm_has_it
from kuberemedy.areas.control_plane.model.component import Component
from kuberemedy.kube.spelling import closest, unquoted
from kuberemedy.kube.staticpod import flags
from kuberemedy.kube.staticpod.pod import Edit, Mount, depends_on
from kuberemedy.kube.staticpod.problems import Problem

_READS_A_FILE = re.compile(
    r"(?!log-|write-).*(?:file|config|-certificate|-certificate-authority|-client-key)"
)
# The kubelet starts no pod while such a volume is missing.
_MUST_EXIST = {"File": ("file", "empty"), "Directory": ("folder",)}
_NO_FILE = ("absent", "empty", "folder")


def inputs(arguments: list[str]) -> Iterator[flags.Flag]:
    for flag in flags.find(arguments):
        is_path = unquoted(flag.value).startswith("/") and not depends_on(flag.value)
        if _READS_A_FILE.fullmatch(flag.name) and is_path:
            yield flag


def check(own: Component) -> Iterator[Problem]:
    assert own.container is not None
    misplaced, seen = list(_misplaced_mounts(own)), set[str]()
    yield from (_wrong_volume(own, each) for each in misplaced)
    for flag in inputs(own.arguments):
        if own.container.mount_of(flag.value) in misplaced:
            continue
        if unquoted(flag.value) != flag.value:
            edit = Edit(items={(flag.name, flag.value): unquoted(flag.value)})
            cause = f"takes the quotes in --{flag.name} for part of the path"
            yield _missing(own, flag, cause, "Remove the quotes.", edit)
        elif own.container.mount_of(flag.value) is None:
            # The image may hold it, if the program has started with it.
            yield from () if own.is_settled else _outside(own, flag)
        elif on_host := own.on_host(flag.value):
            # Several flags may name one file. Each needs its own edit, but not its own finding.
            yield from (p for p in _mounted(own, flag, on_host) if p.fix or on_host not in seen)
            seen.add(on_host)
    yield from _audit_log(own)
    yield from () if own.is_up else _volumes(own, {each.host_path for each in misplaced})


def _audit_log(own: Component) -> Iterator[Problem]:
    path = own.flags.get("audit-log-path", "")
    if own.container and path.startswith("/") and own.container.mount_of(path) is None:
        yield Problem(
            "control-plane.audit-log-lost",
            own.subject("--audit-log-path"),
            f"No volume holds {path}, so the audit log will be lost whenever {own.name} restarts.",
            [own.file],
            f"Mount a folder of the node at {posixpath.dirname(path)}, and not read-only.",
            is_fatal=False,
        )


def _misplaced_mounts(own: Component) -> Iterator[Mount]:
    """The node has every file where the flags say, and none where the volume points."""
    assert own.container is not None
    states, paths = own.facts.files, [each.value for each in inputs(own.arguments)]
    for mount in own.container.mounts:
        inside = [path for path in paths if own.container.mount_of(path) == mount]
        if inside and all(
            states.get(path) == "file" and states.get(own.on_host(path) or "") in _NO_FILE
            for path in inside
        ):
            yield mount


def _wrong_volume(own: Component, mount: Mount) -> Problem:
    problem = own.problem(
        "control-plane.file-missing",
        str(mount.host_path),
        f"has a volume with the hostPath {mount.host_path}, but its files are in {mount.path}",
        [own.file],
        f"Set that hostPath to {mount.path}.",
        Edit(mounts={mount.path: mount.path}),
    )
    return problem if mount.read_only else replace(problem, risk=f"It can write in {mount.path}")


def _missing(
    own: Component, flag: flags.Flag, cause: str, remedy: str, edit: Edit | None
) -> Problem:
    evidence = [f"{own.file}: --{flag.name}={flag.value}"]
    return own.problem(
        "control-plane.file-missing", f"--{flag.name}", cause, evidence, remedy, edit
    )


def _outside(own: Component, flag: flags.Flag) -> Iterator[Problem]:
    path, state = flag.value, own.facts.files.get(flag.value)
    if state == "absent":
        yield from _absent(own, flag, path)
        return
    yield own.problem(
        "control-plane.file-not-mounted",
        f"--{flag.name}",
        f"cannot see {path} from --{flag.name}, which no volume mounts",
        [f"{own.file} mounts {', '.join(m.path for m in own.container.mounts) or 'nothing'}"]
        if own.container
        else [],
        f"Mount {path} in the pod, read-only.",
        Edit(files=(path,)) if state == "file" or own.is_pasted else None,
    )


def _mounted(own: Component, flag: flags.Flag, on_host: str) -> Iterator[Problem]:
    state = own.facts.files.get(on_host)
    if state == "absent":
        yield from _absent(own, flag, on_host)
    elif state in ("empty", "folder"):
        what = "a folder" if state == "folder" else "an empty file"
        remedy = (
            "Put the file back. A volume of type ...OrCreate makes this where a file is missing."
        )
        if flag.name.endswith("kubeconfig"):
            remedy = (
                f"Restore it. Or remove it, run `kubeadm init phase kubeconfig"
                f" {own.name.removeprefix('kube-')}`, and restart the kubelet."
            )
        yield _missing(own, flag, f"finds {what} at {on_host} from --{flag.name}", remedy, None)


def _absent(own: Component, flag: flags.Flag, on_host: str) -> Iterator[Problem]:
    assert own.container is not None
    cause = f"cannot find {on_host} from --{flag.name}"
    if meant := _meant(own, flag.value, on_host):
        edit = Edit(items={(flag.name, flag.value): meant})
        edit = edit if own.container.mount_of(meant) else replace(edit, files=(meant,))
        yield _missing(own, flag, cause, f"Write it as {meant}.", edit)
        return
    remedy, usual = "Put the file back from a backup, or correct the path.", own.usual_flags
    if usual.get(flag.name) in set(own.regenerated.files) - {flag.value}:
        yield as_kubeadm_has_it(own, flag.name, _missing(own, flag, cause, remedy, None))
        return
    if re.search(r"/pki/(apiserver|front-proxy-client)", on_host):
        remedy += (
            " `kubeadm init phase certs all` makes a missing certificate, if its key is gone too."
        )
    elif re.search(r"/pki/(etcd/)?(ca|sa|front-proxy-ca)\.", on_host):
        remedy += " Every control-plane node has the same one. Do not make a new one."
    yield _missing(own, flag, cause, remedy, None)


def _meant(own: Component, path: str, on_host: str) -> str | None:
    """Names that differ in a digit are two versions of a file, and not a typo."""
    name = posixpath.basename(on_host)
    used = {posixpath.basename(each.value) for each in inputs(own.arguments)}
    near = closest(name, own.facts.neighbours.get(on_host, ()))
    is_typo = near and re.findall(r"\d+", near) == re.findall(r"\d+", name)
    if not (near and is_typo and posixpath.basename(path) == name) or (
        near in used and "ca" not in near
    ):
        return None
    return posixpath.join(posixpath.dirname(path), near)


def _volumes(own: Component, reported: set[str | None]) -> Iterator[Problem]:
    assert own.pod is not None
    for volume in own.pod.content["spec"].get("volumes") or ():
        source = volume.get("hostPath") or {}
        path, kinds = str(source.get("path")), _MUST_EXIST.get(source.get("type", ""))
        if kinds and path not in reported and own.facts.files.get(path, kinds[0]) not in kinds:
            yield Problem(
                "control-plane.file-missing",
                own.subject(path),
                f"The volume {volume.get('name')} needs the {source['type'].lower()} {path}, which"
                f" is not there, so the kubelet does not start {own.name}.",
                [own.file],
                "Put it back, or correct the volume's hostPath.",
            )
