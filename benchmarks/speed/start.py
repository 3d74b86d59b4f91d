"""How long the command takes to start."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.measure import KUBEREMEDY, Row, median, timed

_MOST_SECONDS = 0.3
_SMALL = Path(__file__).parents[2] / "examples/accept-below-drop.rules"
_PACKET = "--chain INPUT --proto tcp --src 10.22.76.5 --dst 10.22.76.6 --dport 10250"


def rows(repeats: int) -> Iterator[Row]:
    trace = ["trace", _SMALL, *_PACKET.split()]
    answer = json.loads(timed([KUBEREMEDY, *trace, "--json"], codes=(1,)).output)
    if (answer["verdict"], answer["decided_by"]["position"]) != ("drop", 6):
        raise RuntimeError(f"The trace is wrong: {answer}")
    for work, words, code, expected in (
        ("`--help`", ["--help"], 0, "usage: kuberemedy"),
        ("`trace` on a small file", trace, 1, "drop  filter INPUT 6"),
    ):
        runs = [timed([KUBEREMEDY, *words], codes=(code,)) for _ in range(repeats)]
        if not all(expected in run.output for run in runs):
            raise RuntimeError(f"{work} did not print {expected!r}")
        seconds = median(runs).seconds
        yield Row(work, f"{seconds:.2f} s", f"under {_MOST_SECONDS} s", seconds < _MOST_SECONDS)
