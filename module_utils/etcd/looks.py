"""Looks at whether a change to etcd's manifest is still in place."""

from typing import Any, Dict

from ..agent.change_facts import Look
from ..staticpod import looks
from .work import work_of


def look_at(inverse: Dict[str, Any], look: Look) -> None:
    looks.look_at(work_of(inverse), look)
