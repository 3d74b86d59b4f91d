"""The figures, from the trials' results."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from lab.outages.catalogue import AREA_OF, AREAS
from lab.outages.trial import Result

_COLUMNS = (
    "Outages", "Detected", "Named in the first error", "Fixed", "Of those, with `--allow`",
    "Made worse", "Time to recovery: median, longest",
)  # fmt: skip


def is_called_healthy(result: Result) -> bool:
    return result.diagnosis_code == 0 or (result.fix_code == 0 and bool(result.left))


def is_fixed(result: Result) -> bool:
    """An outage that ends by itself is not counted."""
    return result.has_changed and not result.left


def is_unacceptable(result: Result) -> bool:
    return is_called_healthy(result) or bool(result.worse)


def line(name: str, result: Result) -> str:
    notes = {
        "CALLED HEALTHY": is_called_healthy(result),
        f"MADE WORSE ({', '.join(result.worse)})": result.worse,
        f"FALSE ALARM before it ({' '.join(result.false_alarms)})": result.false_alarms,
        "named": result.is_named,
        f"not named ({result.first_error})": not result.is_named,
        f"fixed in {result.seconds:.0f} s": is_fixed(result),
        f"not fixed (failing checks: {len(result.left)})": not is_fixed(result),
        f"`fix` exits with {result.fix_code}": result.fix_code,
    }
    return f"{name}: {'; '.join(note for note, holds in notes.items() if holds)}"


def report(results: Mapping[str, Result]) -> Iterator[str]:
    yield f"| | {' | '.join(_COLUMNS)} |"
    yield "|---" * (len(_COLUMNS) + 1) + "|"
    for area in [*reversed(AREAS), "pairs"]:
        if own := [each for name, each in results.items() if AREA_OF.get(name, "pairs") == area]:
            yield _row(area.capitalize().replace("Etcd", "etcd"), own)
    yield _row("All", list(results.values()))
    alarms = sum(bool(each.false_alarms) for each in results.values())
    yield f"\nCalled healthy: {sum(map(is_called_healthy, results.values()))}."
    yield f"False alarms: {alarms} of {len(results)} diagnoses of the healthy cluster.\n"
    for name, each in results.items():
        if is_unacceptable(each) or each.false_alarms or each.fix_code or not each.is_named:
            yield line(name, each)


def _row(title: str, results: Sequence[Result]) -> str:
    fixed = list(filter(is_fixed, results))
    times = [each.seconds for each in fixed]
    cells = (
        title,
        len(results),
        sum(each.diagnosis_code == 1 for each in results),
        sum(each.is_named for each in results),
        len(fixed),
        sum(bool(each.allowed) for each in fixed),
        sum(bool(each.worse) for each in results),
        f"{median(times):.0f} s, {max(times):.0f} s" if times else "",
    )
    return f"| {' | '.join(map(str, cells))} |"
