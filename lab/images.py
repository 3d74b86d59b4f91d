"""Container images built from programs, since no registry can be reached. They are cached."""

import hashlib
import io
import json
import platform
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from lab import machine, programs

REPOSITORY = "images.test"
_CACHE = machine.CACHE / "images"
_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_APPLETS = ("cat", "echo", "env", "hostname", "httpd", "ls", "nc", "sh", "sleep", "wget")


class Image:
    """One layer: busybox, the files at their paths, and the libraries that they need.

    `links` gives further names to those files.
    """

    def __init__(
        self,
        name: str,
        files: Mapping[str, Path],
        command: Sequence[str] = ("sh",),
        links: Mapping[str, str] | None = None,
    ) -> None:
        self.name = f"{REPOSITORY}/{name}"
        self._files = {"/bin/busybox": programs.path("busybox"), **files}
        self._links = {**{f"/bin/{applet}": "busybox" for applet in _APPLETS}, **(links or {})}
        self._command = list(command)

    def archive(self) -> Path:
        """A file for `ctr images import`."""
        sources = [(str(path), path.stat().st_mtime_ns) for path in self._files.values()]
        recipe = repr((vars(self), sources, Path(__file__).read_text()))
        archive = _CACHE / f"{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.tar"
        if not archive.exists():
            _CACHE.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=_CACHE) as drafts:
                self._write(Path(drafts, "image"))
                Path(drafts, "image").replace(archive)
        return archive

    def _write(self, path: Path) -> None:
        layer = self._layer()
        config = {
            "architecture": _ARCHITECTURE,
            "os": "linux",
            "config": {"Env": [f"PATH={_PATH}"], "Cmd": self._command},
            "rootfs": {
                "type": "layers",
                "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"],
            },
        }
        manifest = [{"Config": "config.json", "RepoTags": [self.name], "Layers": ["layer.tar"]}]
        with tarfile.open(path, "w") as archive:
            _add(archive, "layer.tar", layer)
            _add(archive, "config.json", json.dumps(config).encode())
            _add(archive, "manifest.json", json.dumps(manifest).encode())

    def _layer(self) -> bytes:
        # The shell is there for its loader, which ldd omits for programs that it calls static.
        needs = ["ldd", "/bin/sh", *map(str, self._files.values())]
        listing = subprocess.run(needs, capture_output=True, text=True, check=False).stdout
        libraries = {path: Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w") as layer:
            for name, source in {**libraries, **self._files}.items():
                _add(layer, name.lstrip("/"), source.read_bytes())
            for name, target in self._links.items():
                link = tarfile.TarInfo(name.lstrip("/"))
                link.type, link.linkname = tarfile.SYMTYPE, target
                layer.addfile(link)
        return content.getvalue()


def pause(name: str = "pause:3.10.1") -> Image:
    """Busybox STANDS IN for the pause program. The image also serves for any plain pod."""
    return Image(name, {}, ["sh", "-c", "trap exit TERM; sleep 1000d & wait"])


def etcd(version: str) -> Image:
    server = programs.etcd(version)
    files = {"/usr/local/bin/etcd": server}
    if (client := server.with_name("etcdctl")).exists():
        files["/usr/local/bin/etcdctl"] = client
    return Image(f"etcd:{programs.version_of(server)}-0", files, ["etcd"])


def kubernetes(name: str) -> Image:
    """For kube-apiserver, kube-controller-manager or kube-scheduler."""
    return Image(f"{name}:{kubernetes_version()}", {f"/usr/local/bin/{name}": programs.path(name)})


def kube_proxy(backend: str) -> Image:
    files = {
        "/usr/local/bin/kube-proxy": programs.path("kube-proxy"),
        "/usr/sbin/xtables": programs.path(f"iptables-{backend}"),
        **{str(path): path for path in sorted(Path("/usr/lib").glob("*/xtables/*.so"))},
    }
    links = {
        f"/usr/sbin/{tool}{verb}": "xtables"
        for tool in ("iptables", "ip6tables")
        for verb in ("", "-save", "-restore")
    }
    return Image(f"kube-proxy:{kubernetes_version()}", files, links=links)


def kubernetes_version() -> str:
    return f"v{programs.version_of(programs.path('kubelet'))}"


def _add(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(content), 0o755
    archive.addfile(entry, io.BytesIO(content))
