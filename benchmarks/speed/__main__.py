"""Measures each piece of work beside its peer, and says whether its target is met."""

import argparse
import compileall
import importlib
import sys
from pathlib import Path

from ansible_collections.kuberemedy.k8s.plugins.module_utils.agent import system

import kuberemedy

# Each is a module here, with `rows(repeats)`.
_PARTS = ("start", "rules", "growth", "snapshots", "objects", "fleet", "cluster")


def main() -> str | None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(_PARTS)}; by default all")
    parser.add_argument("--repeats", type=int, default=3, help="a time is the median of so many")
    given = parser.parse_args()
    if given.repeats < 1:
        parser.error("--repeats takes 1 or more")
    if unknown := set(given.parts) - set(_PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    # As pip does. In a checkout, Python may be forbidden to keep what it compiles.
    for module in (kuberemedy, system):
        compileall.compile_dir(Path(module.__file__ or "").parent, quiet=2)
    missed = 0
    print("| Work | Measured | Target | Met |\n|---|---|---|---|")
    for part in given.parts or _PARTS:
        for row in importlib.import_module(f"{__package__}.{part}").rows(given.repeats):
            met = {True: "Yes", False: "No", None: ""}[row.is_met]
            print(f"| {row.work} | {row.measured} | {row.target} | {met} |", flush=True)
            missed += row.is_met is False
    return f"Targets missed: {missed}." if missed else None


if __name__ == "__main__":
    sys.exit(main())
