"""Data and files that are not where the member needs them."""

import posixpath
import re
from collections.abc import Iterator
from shlex import quote

from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.startup.settings import Settings
from kuberemedy.core.wording import amount
from kuberemedy.kube.spelling import unquoted
from kuberemedy.kube.staticpod.pod import Container, Edit, Mount, depends_on
from kuberemedy.kube.staticpod.problems import Problem

_FILES = [
    f"{peer}{name}-file" for peer in ("", "peer-") for name in ("cert", "key", "trusted-ca", "ca")
]
_WAL, _WAL_FILE_BYTES = "/member/wal", 64_000_000
USUAL_DATA = "/var/lib/etcd"
_SAVE_FIRST = (
    "Take a snapshot first: any edit of the manifest ends the container, and destroys the data."
)


def check(member: Member, *, can_rejoin: bool) -> Iterator[Problem]:
    """`can_rejoin` if a cluster with a quorum could give the member its data again."""
    container, settings = member.container, member.settings
    if container is None:
        return
    # A member that runs has found its files, so its image must hold them.
    if not member.view:
        yield from _files(settings, container, _FILES if settings.is_readable else ["config-file"])
    if not settings.is_readable:
        return
    elsewhere = [] if can_rejoin else _data_elsewhere(member, container)
    if not depends_on(settings.data_dir):
        if member.data is None:
            yield _outside(member, container, elsewhere)
        elif elsewhere:
            yield _wrong_folder(member, container, elsewhere)
    if settings.value("wal-dir") and settings.is_known("wal-dir") and member.wal is None:
        summary = "--wal-dir is on no hostPath volume, so the WAL will be lost with the container."
        evidence = [*settings.quoted("wal-dir"), _mounts(container)]
        remedy = f"{_SAVE_FIRST} Then mount a host folder there, and join the member again."
        yield Problem("etcd.data-outside-mounts", "--wal-dir", summary, evidence, remedy)
    for flag in filter(settings.is_set, ("data-dir", "wal-dir")):
        mount = container.mount_of(settings.value(flag))
        if mount and mount.read_only:
            summary = f"{settings.named(flag)} is mounted read-only, so etcd exits."
            remedy = f"Remove readOnly from the mount of {mount.path}."
            evidence = settings.quoted(flag)
            yield Problem("etcd.path-outside-mounts", f"--{flag}", summary, evidence, remedy)


def on_the_disk(member: Member) -> Iterator[Problem]:
    """Faults with which no other repair could work."""
    folder = member.facts.paths.get(member.data or "")
    if disk := member.missing_disk:
        summary = f"The disk for {disk} is in /etc/fstab but is not mounted, so etcd has no data."
        remedy = f"Stop etcd, run `mount {quote(disk)}`, and start etcd again."
        yield Problem("etcd.disk-unusable", disk, summary, [], remedy)
    elif folder and folder.free is not None and folder.free < _WAL_FILE_BYTES:
        summary = f"The disk of {member.data} is full, so etcd exits when it needs a new WAL file."
        remedy = f"Free some space, but delete nothing in {member.data}/member."
        evidence = [f"free: {amount(folder.free)}"]
        yield Problem("etcd.disk-unusable", member.data or "", summary, evidence, remedy)
    # etcd goes on with the files that it has open.
    if member.view and member.process and not (member.process.store or member.store):
        yield Problem(
            "etcd.data-deleted",
            member.host,
            "etcd still runs, but its data is gone from the disk, so it will not start again.",
            [f"there is no WAL in {member.wal or member.settings.wal_dir}"],
            "Do not restart it yet. Run `kuberemedy backup` now. If another member has its data,"
            " then stop this one, and run `kuberemedy fix`. If none has, restore that backup.",
        )


def _files(settings: Settings, container: Container, flags: list[str]) -> Iterator[Problem]:
    listeners = settings.urls("listen-client-urls") + settings.urls("listen-metrics-urls")
    for flag in flags:
        path = settings.value(flag)
        is_used = flag.startswith(("peer-", "config")) or any(url.is_secure for url in listeners)
        is_plain = path == unquoted(path) and not depends_on(path)
        if path and is_used and is_plain and container.mount_of(path) is None:
            yield Problem(
                "etcd.path-outside-mounts",
                f"--{flag}",
                f"{settings.named(flag)} is under no mount, so etcd cannot open it, and exits.",
                [f"--{flag}={path}", _mounts(container)],
                f"Correct the path, or mount {posixpath.dirname(path)} from the host.",
            )


def _outside(member: Member, container: Container, elsewhere: list[str]) -> Problem:
    settings = member.settings
    mount = container.mount_of(settings.data_dir)
    place = f"in a volume of kind {mount.kind}" if mount else "under no mount"
    when = "at the next edit of the manifest" if mount else "with the container"
    home, fix = _home(member, container, elsewhere)
    return Problem(
        "etcd.data-outside-mounts",
        member.host,
        f"{settings.named('data-dir')} is {place}, so the data will be lost {when}.",
        [*settings.quoted("data-dir"), _mounts(container), *_stores(member, elsewhere)],
        f"{_SAVE_FIRST} The data belongs in {home} on the host.",
        fix=fix,
    )


def _wrong_folder(member: Member, container: Container, elsewhere: list[str]) -> Problem:
    state = "holds a new store" if member.store else "has no WAL"
    return Problem(
        "etcd.data-elsewhere",
        member.host,
        f"{member.settings.named('data-dir')} {state}, so etcd misses the data in {elsewhere[0]}.",
        [*member.settings.quoted("data-dir"), *_stores(member, elsewhere)],
        "Point --data-dir and its mount at the data. If that data is stale, move it away.",
        fix=_home(member, container, elsewhere)[1],
    )


def _data_elsewhere(member: Member, container: Container) -> list[str]:
    """Host folders with a WAL that may be this member's, if it has no real data of its own."""
    has_own = member.process.store if member.process and member.view else member.store
    if (has_own and not member.began_empty) or member.settings.value("wal-dir"):
        return []
    near = [mount.host_path for mount in container.mounts if mount.host_path not in (None, "/")]
    # With several etcds on a node, the usual folder may belong to another.
    if len(member.facts.manifests) + len(member.facts.services) == 1 + len(member.strays):
        near.append(USUAL_DATA)
    return [
        wal.removesuffix(_WAL)
        for wal in member.facts.stores
        if wal != member.wal and wal.endswith(_WAL) and any(wal.startswith(f"{n}/") for n in near)
    ]


def _home(member: Member, container: Container, elsewhere: list[str]) -> tuple[str, Edit | None]:
    """The host's folder that the data belongs in, and the edit that puts etcd there."""
    settings = member.settings
    meant = unquoted(settings.data_dir)
    spare = [mount for mount in container.mounts if _is_for_data(settings, container, mount)]
    if len(elsewhere) > 1:
        return " or ".join(elsewhere), None
    if elsewhere:
        home = elsewhere[0]
    elif on_host := member.on_host(meant):
        home = on_host
    elif len(spare) == 1 and container.mount_of(meant) is None:
        home = spare[0].host_path or ""
    else:
        home = meant if meant.startswith("/var/") else USUAL_DATA
    if member.unit:
        return home, settings.edit("data-dir", home)
    for mount in container.mounts:
        if mount.host_path and f"{home}/".startswith(f"{mount.host_path}/"):
            inside = mount.path + home.removeprefix(mount.host_path)
            return home, settings.edit("data-dir", inside)
    inside = meant if meant.startswith("/") else USUAL_DATA
    flag = settings.edit("data-dir", inside) if inside != settings.data_dir else None
    return home, Edit(mounts={inside: home}) | (flag or Edit())


def _is_for_data(settings: Settings, container: Container, mount: Mount) -> bool:
    paths = filter(None, map(settings.value, [*_FILES, "wal-dir"]))
    is_used = any(container.mount_of(path) == mount for path in paths)
    is_likely = re.search("etcd|data", mount.path) and not re.match("/etc/|/var/log", mount.path)
    return bool(mount.host_path and is_likely and not mount.read_only and not is_used)


def _mounts(container: Container) -> str:
    return f"mounted: {', '.join(mount.path for mount in container.mounts) or 'nothing'}"


def _stores(member: Member, folders: list[str]) -> list[str]:
    stores = {folder: member.facts.stores[folder + _WAL] for folder in folders}
    return [
        f"{f} has the WAL of member {s.member} of cluster {s.cluster}" for f, s in stores.items()
    ]
