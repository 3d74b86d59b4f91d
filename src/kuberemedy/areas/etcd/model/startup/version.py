"""A version of etcd."""

import re
from dataclasses import dataclass

_VERSION = re.compile(r"v?([0-9]{1,3})\.([0-9]{1,3})(?:\.([0-9]{1,4}))?(?:[-+_].*)?")


@dataclass(frozen=True)
class Version:
    """A patch of None stands for any patch, and sorts as the first."""

    major: int
    minor: int
    patch: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Version | None":
        found = _VERSION.fullmatch(text.strip())
        if found is None:
            return None
        return cls(int(found[1]), int(found[2]), int(found[3]) if found[3] else None)

    @classmethod
    def of_image(cls, image: str) -> "Version | None":
        tag = image.partition("@")[0].rpartition("/")[2].partition(":")[2]
        version = cls.parse(tag)
        # A tag such as 1.29.3 or v4.14 counts the releases of a distribution, not etcd's.
        return version if version and version.major in (2, 3) else None

    @property
    def series(self) -> "Version":
        return Version(self.major, self.minor)

    @property
    def can_bump_revision(self) -> bool:
        """In a restore. Only a caution rests on this: the node asks the program itself."""
        return self >= Version(3, 5, 10) or Version(3, 4, 27) <= self < Version(3, 5)

    @property
    def _key(self) -> tuple[int, int, int]:
        return self.major, self.minor, self.patch or 0

    def __lt__(self, other: "Version") -> bool:
        return self._key < other._key

    def __le__(self, other: "Version") -> bool:
        return self._key <= other._key

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}" + ("" if self.patch is None else f".{self.patch}")
