"""Looks at whether the settings and files of a change are still as it left them."""

from typing import List, Tuple

from ..agent.change_facts import Look
from .steps import Edit, value_of


def parts(inverse: List[Edit]) -> List[Tuple[bool, List[Edit]]]:
    return [(inverse[0]["what"] == "file", inverse)]


def look_at(inverse: List[Edit], look: Look) -> None:
    for edit in (each for each in inverse if "made" in each):
        name, now = edit["name"], value_of(edit)
        # A later change may have added lines to a file.
        is_file = edit["what"] == "file"
        if (
            set(edit["made"].split("\n")) <= set(now.split("\n"))
            if is_file
            else now == edit["made"]
        ):
            look.kept.append(name)
        elif now is not None:
            look.is_edited |= now != edit["value"]
            look.missing[name] = "{} is no longer as the fix left it".format(name)
