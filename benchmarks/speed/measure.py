"""Times whole processes, and holds a figure against its target."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

KUBEREMEDY = str(Path(sys.executable).with_name("kuberemedy"))
# A small process of its own: Linux counts a parent's memory into the peak of its child.
_STOPWATCH = """
import os, sys, time
start = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    cpu = used.ru_utime + used.ru_stime
    print(time.perf_counter() - start, cpu, used.ru_maxrss / 1024, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Row:
    work: str
    measured: str
    target: str = ""
    is_met: bool | None = None


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str

    def __str__(self) -> str:
        """The CPU time is the controller's. A lab's nodes run under their own sshd."""
        return f"{self.seconds:.2f} s (CPU {self.cpu_seconds:.2f} s)"


def timed(
    command: Sequence[object], *, codes: Container[int] = (0,), env: Mapping[str, str] | None = None
) -> Timing:
    """Raises on another exit code, since a command that fails is often a fast one."""
    words = [str(word) for word in command]
    with tempfile.NamedTemporaryFile("r") as figures:
        done = subprocess.run(
            [sys.executable, "-ISc", _STOPWATCH, figures.name, *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, **(env or {})},
            check=False,
        )
        output, errors = (each.decode(errors="replace") for each in (done.stdout, done.stderr))
        if done.returncode not in codes or not (measured := figures.read()):
            said = f"{output[-2000:]}\n{errors[-2000:]}"
            raise RuntimeError(f"{' '.join(words)} gave {done.returncode}:\n{said}")
    seconds, cpu_seconds, megabytes = map(float, measured.split())
    return Timing(seconds, cpu_seconds, megabytes, output)


def median(timings: Sequence[Timing]) -> Timing:
    """The median times, and the most memory."""
    return Timing(
        statistics.median(each.seconds for each in timings),
        statistics.median(each.cpu_seconds for each in timings),
        max(each.megabytes for each in timings),
        timings[-1].output,
    )


def in_turns(repeats: int, *works: Callable[[], Timing]) -> list[Timing]:
    """The median of each. They take turns, so that a change in the load falls on all alike."""
    turns = [[work() for work in works] for _ in range(repeats)]
    return [median(each) for each in zip(*turns, strict=True)]


def compared(work: str, ours: Timing, peer_name: str, peer: Timing, most: float) -> Row:
    ratio = ours.seconds / peer.seconds
    measured = f"{ours}; {peer_name} {peer}; {ratio:.2f} times that"
    return Row(work, measured, f"at most {most} times", ratio <= most)


def require(is_right: bool, complaint: str) -> None:
    if not is_right:
        raise RuntimeError(complaint)
