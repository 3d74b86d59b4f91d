"""Undoes what a terminal, a ticket or a mail has done to a text. Lines keep their numbers.

Each step acts only on a sign that the tool's own output never has. Valid YAML is never changed.
"""

import re
from collections.abc import Callable
from functools import lru_cache

_RETYPED = re.compile(r'(?:: |- |[\[,] ?|\w=)"?(?:[\u201c\u2018]|[\u2013\u2014]\w)')
_TABLE = re.compile(r"^\*(?:filter|nat|mangle|raw|security)$", re.MULTILINE)
_SAVED_LINE = r"(?:\[\d+:\d+\] )?-A |:\S+ \S+ \[|COMMIT\n|\*\w+\n|#|\n|\Z"
_FIRST_LINE = re.compile(_SAVED_LINE)
_OTHER_LINE = re.compile(rf"\n(?!{_SAVED_LINE})")


# Several readers ask in turn about one text, which may be very long.
@lru_cache(maxsize=1)
def is_plain_save(text: str) -> bool:
    """Whether every line is one that iptables-save prints, with nothing that a step looks for."""
    return bool(
        text.isascii()
        and _FIRST_LINE.match(text)
        and not _OTHER_LINE.search(text)
        and not any(sign in text for sign in ("\r", "\x1b", "&", "<", "apiVersion"))
        and _TABLE.search(text)
    )


def parts(text: str, name: str, is_log: Callable[[str], bool]) -> list[str]:
    """The text itself if it is clean. A paste may hold manifests and other things beside.

    `is_log` knows the logs whose own reader needs the journal's prefixes.
    """
    if is_plain_save(text):
        return [text]
    from kuberemedy.inputs.pastes import cleaning

    return cleaning.parts(text, name, is_log)


def first_retyped_line(text: str) -> int | None:
    """The line of a YAML value that begins with a curly quote or a long dash. It is not changed."""
    found = None if text.isascii() else _RETYPED.search(text)
    return text.count("\n", 0, found.start()) + 1 if found else None
