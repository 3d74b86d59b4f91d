"""Keeps passwords in a file that is edited on the controller from leaving the node."""

import re
from typing import List

_SECRET = re.compile(
    r"""(password["']?(?:=|:[ \t]+|,?\s+(?:-[ \t]+|"?value"?:[ \t]+))["']?)"""
    r"""([^\s"'$][^\s"',}\]]*)""",
    re.I,
)
_MARK = re.compile(r"WITHHELD(\d+)")


def hide(text: str) -> str:
    numbers = iter(range(len(text)))
    return _SECRET.sub(lambda found: "{}WITHHELD{}".format(found.group(1), next(numbers)), text)


def hide_arguments(arguments: List[str]) -> List[str]:
    return [
        "WITHHELD" if before.endswith("password") else _MARK.sub("WITHHELD", hide(argument))
        for before, argument in zip(["", *arguments], arguments)
    ]


def restore(edited: str, original: str) -> str:
    secrets = [found.group(2) for found in _SECRET.finditer(original)]
    return _MARK.sub(lambda found: secrets[int(found.group(1))], edited) if secrets else edited
