"""Reads compressed files and archives in memory. Nothing is written, so no name can do harm."""

import bz2
import gzip
import io
import lzma
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from kuberemedy.core import limits, storage
from kuberemedy.core.errors import InputError

HEAD_BYTES = 262
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ZIP = b"PK\3\4"
# Python cannot open these.
_CLOSED = {b"\x28\xb5\x2f\xfd": "zstd", b"7z\xbc\xaf": "7-Zip", b"\x04\x22\x4d\x18": "LZ4"}
_DAMAGE = (
    *(OSError, EOFError, RuntimeError, ValueError),
    *(zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile),
)


class UnpackError(InputError):
    """Its message is a reason, without the file's name."""


@dataclass(frozen=True)
class Member:
    # Within the archive. It is empty for the content of a compressed file.
    name: str
    # It can be read only until the next member is asked for.
    read: Callable[[int], bytes]
    size: int = 0
    is_link: bool = False


@dataclass
class Budget:
    """What an archive has unpacked to so far, with the archives inside it."""

    source: str
    size: int = 0
    entries: int = 0

    def spend(self, size: int) -> None:
        self.size, self.entries = self.size + size, self.entries + 1
        limits.check_size(self.size, f"{self.source}, unpacked,", limits.SAVED_BYTES)
        if self.entries > limits.FOLDER_ENTRIES:
            raise limits.LimitError(self.source, f"holds over {limits.FOLDER_ENTRIES:,} files")


def is_packed(head: bytes) -> bool:
    return head.startswith((*_OPENERS, *_CLOSED, _ZIP)) or _is_tar(head)


def members(file: IO[bytes], budget: Budget) -> Iterator[Member]:
    """The files and links. If it is damaged, those before the damage come first."""
    with _reporting_damage():
        head = _head(file)
        if form := next((name for magic, name in _CLOSED.items() if head.startswith(magic)), ""):
            raise UnpackError(f"it is packed with {form}; unpack it")
        if head.startswith(_ZIP):
            yield from _of_zip(file, budget)
            return
        opener = next((each for magic, each in _OPENERS.items() if head.startswith(magic)), None)
        stream = opener(file) if opener else file
        if _is_tar(_head(stream)):
            yield from _of_tar(stream, budget)
        else:
            yield Member("", _reader(stream))


def content(member: Member, source: str, head: bytes = b"") -> bytes:
    """`head` is what has been read of it."""
    limits.check_size(member.size, source)
    data = head + member.read(limits.TEXT_BYTES + 1 - len(head))
    limits.check_size(len(data), f"{source}, unpacked,")
    return data


def decompressed(data: bytes, source: str) -> bytes:
    """For a command that takes single files."""
    try:
        member = next(members(io.BytesIO(data), Budget(source)), None)
        if member is None or member.name:
            raise UnpackError("it is an archive, and one file is needed; unpack it")
        return content(member, source)
    except UnpackError as error:
        raise InputError(f"{source} was not read: {error}.") from None


def is_chart(path: Path) -> bool:
    """Helm packs a chart as one folder. A .tgz with no whole file is left for Helm to explain."""
    is_empty = True
    with suppress(InputError, OSError), path.open("rb") as file:
        for member in members(file, Budget(str(path))):
            if member.name.partition("/")[2] == "Chart.yaml":
                return True
            is_empty = False
    return is_empty and path.suffix == ".tgz"


def _of_zip(file: IO[bytes], budget: Budget) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            budget.spend(info.file_size)
            if info.flag_bits & 1:
                raise UnpackError("it needs a password; unpack it")
            if not info.is_dir():
                with archive.open(info) as member:
                    is_link = stat.S_ISLNK(info.external_attr >> 16)
                    yield Member(_label(info.filename), _reader(member), info.file_size, is_link)


def _of_tar(stream: IO[bytes], budget: Budget) -> Iterator[Member]:
    with tarfile.open(fileobj=cast("IO[bytes]", _Bounded(stream, budget)), mode="r:") as tar:
        for info in tar:
            budget.spend(info.size)
            if info.isfile() and (member := tar.extractfile(info)):
                yield Member(_label(info.name), _reader(member), info.size)
            elif info.issym():
                yield Member(_label(info.name), lambda _: b"", is_link=True)
        # tarfile takes a damaged header for the end. Only a read to the end checks the checksum.
        stream.seek(tar.offset)
        rest = storage.read_stream(stream, budget.source)
        if not rest or rest.strip(b"\0"):
            raise EOFError


class _Bounded:
    """tarfile reads a long name whole, whatever length its header claims."""

    def __init__(self, stream: IO[bytes], budget: Budget) -> None:
        self._stream, self._source = stream, f"{budget.source}, unpacked,"
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable

    def read(self, size: int) -> bytes:
        limits.check_size(size, self._source)
        limits.check_size(self.tell(), self._source, limits.SAVED_BYTES)
        return self._stream.read(size)


def _reader(stream: IO[bytes]) -> Callable[[int], bytes]:
    def read(size: int) -> bytes:
        with _reporting_damage():
            return stream.read(size)

    return read


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE:
        raise UnpackError("it is damaged or cut short; get it again, or unpack it") from None


def _label(name: str) -> str:
    """So that the report never seems to speak of a file outside the archive."""
    return posixpath.normpath(f"/{name}").lstrip("/") or "_"


def _head(file: IO[bytes]) -> bytes:
    head = file.read(HEAD_BYTES)
    file.seek(0)
    return head


def _is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"
