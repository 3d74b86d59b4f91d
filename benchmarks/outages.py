"""Makes outages on real kubeadm clusters, runs kuberemedy on each, and prints the score.

Results are kept in a folder, with kuberemedy's output. Started again, it goes on where it stopped.
"""

import argparse
import json
import sys
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from lab import programs, why_unavailable
from lab.boxes import LabError
from lab.outages import score, trial
from lab.outages.catalogue import OUTAGES, pairs
from lab.outages.site import Site, built


class Sites(ExitStack):
    """One cluster at a time. It is used again if it can be put back, and else built anew."""

    _site: Site | None = None

    def healthy(self, control_planes: int) -> Site:
        if self._site and len(self._site.cluster.members) == control_planes:
            try:
                trial.restore(self._site)
            except LabError as error:
                _say(f"Building a new cluster. {str(error)[:300]}")
            else:
                return self._site
        self._site = None
        self.close()
        site = self.enter_context(built(control_planes))
        trial.wait_until_healthy(site)
        site.save()
        self._site = site
        return site


def main() -> str | None:
    parser = argparse.ArgumentParser("python -m benchmarks.outages", description=__doc__)
    parser.add_argument("names", nargs="*", help="OUTAGE, or FIRST+SECOND; by default all")
    parser.add_argument("--seed", type=int, default=0, help="draws the pairs")
    parser.add_argument("--pairs", type=int, default=10, help="how many are drawn")
    parser.add_argument("--results", type=Path, default=Path(".cache/outages"), metavar="FOLDER")
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    given = parser.parse_args()
    names = given.names or [*OUTAGES, *pairs(given.seed, given.pairs)]
    if unknown := {part for name in names for part in name.split("+")} - set(OUTAGES):
        parser.error(f"there is no outage {unknown.pop()}; --list prints the names")
    if given.list:
        print(*names, sep="\n")
        return None

    files = {name: given.results.absolute() / f"{name}.json" for name in names}
    due = [name for name in names if not files[name].exists()]
    if due and (reason := why_unavailable() or programs.why_unavailable()):
        return reason
    given.results.mkdir(parents=True, exist_ok=True)
    with Sites() as sites:
        for name in sorted(due, key=_control_planes):
            try:
                _try(sites, name, files[name])
            except LabError as error:
                _say(f"{name}: could not be tried. {error}")
    done = {name: file for name, file in files.items() if file.exists()}
    results = {name: trial.Result(**json.loads(file.read_text())) for name, file in done.items()}
    print(*score.report(results), sep="\n")
    if missing := [name for name in names if name not in done]:
        return f"These could not be tried: {', '.join(missing)}"
    is_bad = any(map(score.is_unacceptable, results.values()))
    return "An outage was called healthy, or made worse." if is_bad else None


def _try(sites: Sites, name: str, file: Path) -> None:
    outages, size = [OUTAGES[part] for part in name.split("+")], _control_planes(name)
    result = trial.run(sites.healthy(size), outages, file.with_suffix(".log"))
    if set(result.worse) & set(result.left):
        anyway = trial.left_alone(sites.healthy(size), outages, result.seconds)
        result.worse = [check for check in result.worse if check not in anyway]
    file.write_text(json.dumps(asdict(result), indent=1))
    _say(score.line(name, result))


def _control_planes(name: str) -> int:
    return max(OUTAGES[part].control_planes for part in name.split("+"))


def _say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main())
