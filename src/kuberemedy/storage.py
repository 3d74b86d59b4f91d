"""Typed data to and from JSON, and the versioned files that users keep."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kuberemedy.errors import InputError

T = TypeVar("T")

SCHEMA = 1
# The newest version of each stored format. A reader must go on opening every earlier one.
VERSIONS = {"kuberemedy.snapshot": 1, "kuberemedy.plan": 1, "kuberemedy.journal": 1}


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
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        noun = format_name.removeprefix("kuberemedy.")
        raise InputError(f"{source} is not a whole kuberemedy {noun}: {error}") from None
    check_stamp(data, format_name, source)
    return typed(data, kind, source)


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def write_json(path: str | os.PathLike[str], data: object, *, indent: int | None = None) -> None:
    write_text(path, json.dumps(data, indent=indent) + "\n")


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Whole or not at all, and readable by its owner alone."""
    target = Path(path)
    try:
        if target.exists() and not target.is_file():
            target.write_text(text, "utf-8")  # Such as /dev/stdout, which must not be replaced.
            return
        descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
        try:
            with open(descriptor, "w", encoding="utf-8") as file:
                file.write(text)
            os.replace(draft, target)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
