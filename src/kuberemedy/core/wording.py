"""Counts and lists, as they are written in a message."""

from collections.abc import Iterable


def plural(number: int, one: str, many: str = "") -> str:
    """The form that agrees with the number: plural(2, "rule"), plural(2, "is", "are")."""
    return one if number == 1 else many or f"{one}s"


def count(number: int, one: str, many: str = "") -> str:
    """For example "1 rule", "2 rules", or with `many` given, "2 policies"."""
    return f"{number} {plural(number, one, many)}"


def amount(size: float) -> str:
    """Bytes, for example "1.5 GiB"."""
    unit, factor = ("GiB", 2**30) if size >= 2**30 else ("MiB", 2**20)
    return f"{size / factor:.1f} {unit}"


def listed(items: Iterable[object], most: int | None = None, *, last: str = "and") -> str:
    """For example "a, b and c", or with `most=2`, "a, b and 3 more". Each item is named once."""
    words = list(dict.fromkeys(map(str, items)))
    if most is not None and len(words) > most:
        words[most:] = [f"{len(words) - most} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {last} {words[-1]}"


def sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:]}."


def first_lines(lines: Iterable[str], most: int) -> list[str]:
    """At most so many lines, and then one that says how many were left out."""
    every = list(lines)
    return every if len(every) <= most else [*every[:most], f"and {len(every) - most} more"]
