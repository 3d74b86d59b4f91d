"""Typed data to and from JSON, and the versioned files that users keep."""

import json
import os
import select
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from kuberemedy.core import limits
from kuberemedy.core.errors import InputError

T = TypeVar("T")

SCHEMA = 1
# The newest version of each stored format. A reader must still open every earlier one.
VERSIONS = {
    "kuberemedy.snapshot": 2,
    "kuberemedy.plan": 1,
    "kuberemedy.journal": 1,
    "kuberemedy.undo": 1,
}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def plain(value: object) -> Any:
    return msgspec.to_builtins(value)


def typed(data: object, kind: type[T], what: str) -> T:
    try:
        return msgspec.convert(data, kind)
    except (msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{what} is not valid: {error}") from None


def document(result: Any) -> dict[str, Any]:
    """A result as `--json` prints it, and as playbooks give it to set_stats."""
    return {"schema": SCHEMA, **plain(result), "exit_code": int(result.exit_code)}


def stamped(format_name: str, value: object) -> dict[str, Any]:
    return {"format": format_name, "version": VERSIONS[format_name], **plain(value)}


def check_stamp(data: object, format_name: str, source: str) -> None:
    noun = format_name.removeprefix("kuberemedy.")
    if not isinstance(data, dict) or data.get("format") != format_name:
        raise InputError(f"{source} is not a kuberemedy {noun}.")
    if data.get("version") not in range(1, VERSIONS[format_name] + 1):
        raise InputError(
            f"{source} is a {noun} of version {data.get('version')}, and this kuberemedy reads"
            f" up to version {VERSIONS[format_name]}. Upgrade kuberemedy."
        )


def parse(text: str | bytes, format_name: str, kind: type[T], source: str) -> T:
    return typed(loaded(text, format_name, source), kind, source)


def loaded(text: str | bytes, format_name: str, source: str) -> dict[str, Any]:
    try:
        data: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError) as error:
        noun = format_name.removeprefix("kuberemedy.")
        raise InputError(f"{source} is not a whole kuberemedy {noun}: {error}") from None
    check_stamp(data, format_name, source)
    return data


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        # Opening a named pipe would otherwise wait for ever for a writer.
        with open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            if stat.S_ISFIFO(status.st_mode):
                _await_writer(file, path)
            os.set_blocking(file.fileno(), True)
            is_saved = status.st_size > limits.TEXT_BYTES and b'"kuberemedy.' in file.peek(200)
            most = limits.SAVED_BYTES if is_saved else limits.TEXT_BYTES
            limits.check_size(status.st_size, path, most)
            return read_stream(file, path, most)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_stream(file: IO[bytes], source: object, most: int = limits.TEXT_BYTES) -> bytes:
    chunks, size = [], 0
    while chunk := file.read(limits.MIB):
        chunks.append(chunk)
        limits.check_size(size := size + len(chunk), source, most)
        if len(chunk) < limits.MIB:
            break  # A terminal would wait for a second Ctrl-D.
    return b"".join(chunks)


def _await_writer(file: IO[bytes], path: object) -> None:
    poll = select.poll()
    poll.register(file, select.POLLIN)
    if not poll.poll(limits.PIPE_SILENCE_SECONDS * 1000):
        raise InputError(f"Nothing came from the pipe {path} in {limits.PIPE_SILENCE_SECONDS} s.")


def files_in(folder: Path, *, follow_links: bool = False) -> Iterator[Path]:
    """Its regular files, except those in hidden folders."""
    entries = 0
    for parent, folders, names in os.walk(folder, followlinks=follow_links):
        # A link to a folder above holds nothing new.
        above = {os.path.realpath(each) for each in (Path(parent), *Path(parent).parents)}
        folders[:] = [
            name
            for name in folders
            if name[0] != "." and os.path.realpath(os.path.join(parent, name)) not in above
        ]
        entries += len(folders) + len(names)
        if entries > limits.FOLDER_ENTRIES:
            raise limits.LimitError(folder, f"holds over {limits.FOLDER_ENTRIES:,} files")
        if len(Path(parent).relative_to(folder).parts) > limits.DEPTH:
            raise limits.LimitError(folder, f"nests over {limits.DEPTH} levels deep")
        yield from (Path(parent, n) for n in names if os.path.isfile(os.path.join(parent, n)))


def write_json(path: str | os.PathLike[str], data: object, *, indent: int | None = None) -> None:
    write_text(path, json_text(data, indent) + "\n")


def from_json(data: bytes) -> Any:
    """msgspec is twice as fast, but refuses a byte that was not UTF-8."""
    with suppress(msgspec.DecodeError, UnicodeError):
        return msgspec.json.decode(data)
    return json.loads(data)


def json_text(data: object, indent: int | None = None) -> str:
    """Python indents ten times as slowly, but msgspec refuses a byte that was not UTF-8."""
    if indent:
        with suppress(msgspec.DecodeError):
            return msgspec.json.format(json.dumps(data), indent=indent)
    return json.dumps(data, indent=indent)


def write_text(path: str | os.PathLike[str], text: str, *, mode: int = 0o600) -> None:
    """Writes all of it or nothing. By default, only its owner can read the file."""
    target = Path(path)
    try:
        if target.exists() and not target.is_file():
            target.write_text(text, "utf-8")  # Such as /dev/stdout, which must not be replaced.
            return
        descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
        try:
            with open(descriptor, "w", encoding="utf-8") as file:
                file.write(text)
                if mode != 0o600:
                    os.fchmod(descriptor, mode)
            os.replace(draft, target)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
