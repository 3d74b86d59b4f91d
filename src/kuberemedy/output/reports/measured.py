"""The figure of what the probes measured, beside what the rules predict for the same packets."""

from collections.abc import Iterator, Mapping, Sequence

from kuberemedy.core import grouping
from kuberemedy.core.figures import Grid, Passage
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.core.traffic import Connection
from kuberemedy.core.wording import count
from kuberemedy.planning import traffic

_MOST_NODES = 12

# By sender and receiver.
Cells = Mapping[tuple[str, str], Connection]


def comparisons(
    before: Snapshot, after: Snapshot | None, areas: Sequence[str]
) -> Iterator[dict[str, Grid]]:
    """For each kind of path, its grids by their labels."""
    later = _by_title(traffic.measured(after, areas)) if after else {}
    every = _by_title(traffic.measured(before, areas))
    shown = {title: _shown(cells) for title, cells in every.items()}
    predicted = traffic.predicted(before, [c for cells in shown.values() for c in cells.values()])
    for title, cells in shown.items():
        states: dict[str, dict[tuple[str, str], Passage]] = {
            "measured": {pair: _passage(each) for pair, each in cells.items()},
            "by the rules": {pair: predicted[each].passage for pair, each in cells.items()},
        }
        if title in later:
            states["measured after"] = {pair: _passage(c) for pair, c in later[title].items()}
        rows, columns = (sorted({pair[end] for pair in cells}) for end in (0, 1))
        left_out = len(every[title]) - len(cells)
        yield {
            label: Grid(
                title=title,
                caption=f"Not drawn: {count(left_out, 'more pair')}." if left_out else "",
                rows=rows,
                columns=columns,
                cells=[[own.get((row, column), "none") for column in columns] for row in rows],
            )
            for label, own in states.items()
        }


def _by_title(tried: Sequence[Connection]) -> dict[str, Cells]:
    """Two nodes' cell shows a failure if one of the addresses was never reached."""
    reached = {(each.title, each.sender, each.destination) for each in tried if each.has_passed}

    def weight(each: Connection) -> tuple[bool, bool]:
        return (each.title, each.sender, each.destination) not in reached, each.has_passed

    ordered = grouping.index((each.title, each) for each in tried)
    return {
        title: {
            (each.sender, each.receiver or each.destination): each
            for each in sorted(same, key=weight)
        }
        for title, same in ordered.items()
    }


def _shown(cells: Cells) -> Cells:
    """In a large cluster, the nodes with a failure and then some others."""
    pairs = sorted(cells, key=lambda pair: cells[pair].has_passed)
    names = list(dict.fromkeys(name for pair in pairs for name in pair))[:_MOST_NODES]
    return {pair: each for pair, each in cells.items() if set(pair) <= set(names)}


def _passage(tried: Connection) -> Passage:
    return "passes" if tried.has_passed else "blocked"
