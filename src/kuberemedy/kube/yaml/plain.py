"""Reads YAML straight into dictionaries. For a cluster's dump, Nodes take five times as long."""

import gc
import json
import re
from copy import deepcopy
from functools import lru_cache
from typing import Any

import yaml

from kuberemedy.core import limits
from kuberemedy.core.errors import InputError
from kuberemedy.kube.yaml import scalars
from kuberemedy.kube.yaml.tree import LOADER

_resolved = lru_cache(maxsize=1 << 16)(scalars.resolved)


class _UnusualError(Exception):
    pass


def documents(text: str) -> list[tuple[Any, int]] | None:
    """Each with its first line. None if it needs a remark or an error, as the Reader gives."""
    if text.lstrip("#\r\n \t").startswith(("{", "[", "\ufeff")):
        return _of_json(text)
    found, was_collecting = [], gc.isenabled()
    # Nothing here makes a cycle, and looking for one would take a third of the time.
    gc.disable()
    try:
        parser = LOADER(text)
        builder = _Builder(parser.get_event, text)
        while event := parser.get_event():
            if isinstance(event, yaml.DocumentStartEvent):
                builder.anchors.clear()
                first = parser.get_event()
                found.append((builder.value(first, 1), first.start_mark.line + 1))
    except (_UnusualError, yaml.YAMLError, UnicodeError, InputError):
        return None
    finally:
        if was_collecting:
            gc.enable()
    return found


def _of_json(text: str) -> list[tuple[Any, int]] | None:
    try:
        # The Reader replaces lone surrogates, whether they are escaped or not.
        if text[0] not in "{[" or re.search(r"\\u[dD]|[\ud800-\udfff]", text):
            return None
        found = json.loads(
            text,
            object_pairs_hook=_without_repeats,
            parse_int=_resolved,
            parse_float=_fraction,
            parse_constant=_resolved,
        )
    except (_UnusualError, ValueError, RecursionError):
        return None
    level = [found]
    for _ in range(limits.DEPTH):
        inner = (each.values() if type(each) is dict else each for each in level)
        if not (level := [x for items in inner for x in items if type(x) in (dict, list)]):
            return [(found, 1)]
    return None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(made := dict(pairs)) < len(pairs):
        raise _UnusualError
    return made


def _fraction(written: str) -> object:
    if type(made := _resolved(written)) is int:
        raise _UnusualError
    return made


class _Builder:
    def __init__(self, next_event: Any, text: str) -> None:
        self._next, self._unchecked = next_event, text
        self._keys: dict[str, str] = {}
        self.anchors: dict[str, Any] = {}

    def value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._aliased(event.anchor)
        if event.tag or depth > limits.DEPTH:
            raise _UnusualError
        made: Any
        if kind is yaml.ScalarEvent:
            made = event.value if event.style else _resolved(event.value)
            if type(made) is int and "." in event.value:
                raise _UnusualError
        elif kind is yaml.MappingStartEvent:
            made = self._mapping(depth + 1)
        else:
            made = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                made.append(self.value(item, depth + 1))
        if event.anchor:
            self.anchors[event.anchor] = made
        return made

    def _mapping(self, depth: int) -> dict[str, Any]:
        made: dict[str, Any] = {}
        following, value, keys = self._next, self.value, self._keys
        while type(event := following()) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent or event.tag or event.anchor:
                raise _UnusualError
            # Most keys come thousands of times, and are checked and stored once.
            if (key := keys.get(event.value)) is None:
                key = event.value
                if _resolved(key) == key != "<<":
                    keys[key] = key
                elif not event.style:
                    raise _UnusualError
            if key in made:
                raise _UnusualError
            made[key] = value(following(), depth)
        return made

    def _aliased(self, name: str) -> Any:
        if name not in self.anchors:
            raise _UnusualError
        if self._unchecked:
            limits.check_yaml(self._unchecked, "")
            self._unchecked = ""
        return deepcopy(self.anchors[name])
