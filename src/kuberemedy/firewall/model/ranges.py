"""Sets of integers, as sorted tuples of inclusive ranges that neither touch nor overlap."""

from bisect import bisect_right
from collections.abc import Iterable

Ranges = tuple[tuple[int, int], ...]


def merge(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if low > high:
            continue
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(merged)


def of(*values: int) -> Ranges:
    return merge((value, value) for value in values)


def union(sets: Iterable[Ranges]) -> Ranges:
    return merge(span for ranges in sets for span in ranges)


def subtract(ranges: Ranges, removed: Ranges) -> Ranges:
    kept = []
    for low, high in ranges:
        index = max(bisect_right(removed, (low, low)) - 1, 0)
        while index < len(removed) and removed[index][0] <= high:
            cut_low, cut_high = removed[index]
            if cut_low > low:
                kept.append((low, cut_low - 1))
            low = max(low, cut_high + 1)
            index += 1
        if low <= high:
            kept.append((low, high))
    return tuple(kept)


def intersect(first: Ranges, second: Ranges) -> Ranges:
    return subtract(first, subtract(first, second))


def contains(ranges: Ranges, value: int) -> bool:
    return not subtract(((value, value),), ranges)


def size(ranges: Ranges) -> int:
    return sum(high - low + 1 for low, high in ranges)
