"""etcd's list of members, read from its database file. etcd need not run, and no key is read."""

import json
import struct
from typing import Any, BinaryIO, Dict, Iterator, List, Tuple

from ..etcd import data

# The database is bbolt's: a tree of pages, whose leaves at the top name the buckets.
_META = struct.Struct("=32xQ24xQ")
_PAGE = struct.Struct("=8xHHI")
_BRANCH = struct.Struct("=8xQ")
_LEAF = struct.Struct("=4xIII")
_BUCKET = struct.Struct("=Q8x")
_IS_BRANCH, _IS_LEAF = 1, 2
# These trees are tiny. More means a damaged file, or one that etcd rewrote while we read.
_MOST_PAGES = 64


def in_database(path: str) -> List[Dict[str, Any]]:
    """Empty if it cannot be read. A search of the bytes would also find removed members."""
    size = data.database_extent(path)[0]
    try:
        with open(path, "rb") as file:
            tree = _Tree(file, size)
            bucket = dict(tree.items(tree.page(tree.root())))[b"members"]
            (root,) = _BUCKET.unpack_from(bucket)
            page = tree.page(root) if root else bucket[_BUCKET.size :]
            found = [json.loads(value.decode()) for _, value in tree.items(page)]
            return [{"name": each.get("name", ""), "urls": each["peerURLs"]} for each in found]
    except (OSError, KeyError, ValueError, OverflowError, struct.error):
        return []


class _Tree:
    def __init__(self, file: BinaryIO, page_size: int) -> None:
        self._file, self._size, self._pages_read = file, page_size, 0

    def root(self) -> int:
        """Of the two first pages, that of the later transaction counts."""
        metas = [_META.unpack_from(self.page(number)) for number in (0, 1)]
        return int(max(metas, key=lambda meta: meta[1])[0])

    def page(self, number: int) -> bytes:
        self._file.seek(number * self._size)
        first = self._file.read(self._size)
        more = _PAGE.unpack_from(first)[2]
        self._pages_read += 1 + more
        if self._pages_read > _MOST_PAGES:
            raise ValueError("too many pages")
        return first + self._file.read(more * self._size)

    def items(self, page: bytes) -> Iterator[Tuple[bytes, bytes]]:
        kind, count, _ = _PAGE.unpack_from(page)
        for at in range(_PAGE.size, _PAGE.size + count * _LEAF.size, _LEAF.size):
            if kind == _IS_BRANCH:
                yield from self.items(self.page(_BRANCH.unpack_from(page, at)[0]))
            elif kind == _IS_LEAF:
                offset, key_size, value_size = _LEAF.unpack_from(page, at)
                middle = at + offset + key_size
                yield page[at + offset : middle], page[middle : middle + value_size]
