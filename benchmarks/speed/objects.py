"""The cluster's areas: on large files, and against a real API server at two sizes."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.speed.measure import KUBEREMEDY, Row, Timing, median, timed
from kuberemedy.kube.shared import api_reading
from lab import Lab
from lab.api_server import ApiServer, inside
from lab.made_up import objects
from lab.made_up.filled import Filled
from lab.made_up.objects import SERVICES_A_RELEASE

_SMALL, _LARGE = 100, 1000
_MOST_GROWTH = 12
_DUMP, _MISROUTED = 52_000_000, "app-0-gone, which does not exist"


def rows(repeats: int) -> Iterator[Row]:
    yield from of_files()
    timings, beyond_pages = {}, {}
    with Lab({"control-a": ["kube_control_plane"]}) as lab:
        api = ApiServer(lab)
        with inside(lab.controller):
            cluster = Filled(api)
            for releases in (_SMALL, _LARGE):
                cluster.grow_to(releases)
                runs = [_diagnose(cluster, api) for _ in range(repeats)]
                timings[releases] = timing = median([timing for timing, _ in runs])
                requests = min(count for _, count in runs)
                beyond_pages[releases] = requests - cluster.further_pages()
                yield Row(
                    f"`diagnose` of ingress, hooks and admission, {releases * SERVICES_A_RELEASE:,}"
                    f" Services and {releases:,} releases",
                    f"{timing.seconds:.1f} s, {timing.megabytes:.0f} MB, {requests} requests",
                )
    growth = timings[_LARGE].seconds / timings[_SMALL].seconds
    yield Row(
        "Its time, against a tenth's",
        f"{growth:.1f} times",
        f"at most {_MOST_GROWTH}",
        growth <= _MOST_GROWTH,
    )
    yield Row(
        f"Its requests, beside further pages of {api_reading.PAGE_SIZE}",
        f"{beyond_pages[_LARGE]}",
        f"as for a tenth, {beyond_pages[_SMALL]}",
        beyond_pages[_LARGE] <= beyond_pages[_SMALL],
    )


def of_files() -> Iterator[Row]:
    """Each is run once."""
    few, many = (_of_text(_hooks(count), f"{count} warnings") for count in (40, 400))
    seconds, growth = few.cpu_seconds, many.cpu_seconds / few.cpu_seconds
    yield Row("`diagnose` of 40 hook Jobs", f"{seconds:.1f} s of CPU", "under 3 s", seconds < 3)
    yield Row("The same of 400", f"{growth:.1f} times", "at most 15", growth <= 15)
    dump = _of_text(_dump(_DUMP, with_records=False), _MISROUTED, "--as-cluster")
    yield Row(
        "`diagnose` of 52 MB from `kubectl get -A -o yaml`",
        f"{dump.cpu_seconds:.0f} s of CPU, {dump.megabytes:.0f} MB",
        "under 30 s and 1 GB",
        dump.cpu_seconds < 30 and dump.megabytes < 1000,
    )
    dump = _of_text(_dump(_DUMP, with_records=True), _MISROUTED, "--as-cluster")
    yield Row(
        "The same, with the records of 4,500 Helm releases that all have hooks",
        f"{dump.cpu_seconds:.0f} s of CPU, {dump.megabytes:.0f} MB",
    )


def _of_text(content: str, expected: str, *options: str) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "all.yaml")).write_text(content)
        command = [KUBEREMEDY, "diagnose", path, *options]
        timing = timed(command, codes=(0, 1), env={"KUBEREMEDY_HOME": folder})
    if expected not in timing.output:
        raise RuntimeError(f"it did not say {expected}: {timing.output[-300:]}")
    return timing


def _hooks(count: int) -> str:
    made = (objects.hooks("shop", f"app-{number}", "hook-succeeded") for number in range(count))
    return yaml.safe_dump_all(each for pair in made for each in pair)


def _dump(size: int, *, with_records: bool) -> str:
    """As many releases as fit."""

    def written(number: int) -> str:
        made = json.loads(json.dumps(list(objects.release(number))))
        made = [each for each in made if with_records or each["kind"] != "Secret"]
        for each in made:
            each["metadata"]["uid"] = f"{each['kind']}-{each['metadata']['name']}"
        return yaml.dump(made, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper))

    items = "".join(map(written, range(1, size // len(written(2222)))))
    items += yaml.safe_dump(json.loads(json.dumps(list(objects.on_top(1)))))
    return f"apiVersion: v1\nitems:\n{items}kind: List\n"


def _diagnose(cluster: Filled, api: ApiServer) -> tuple[Timing, int]:
    """Also how many requests the server answered meanwhile. Raises on a wrong answer."""
    command = [KUBEREMEDY, "diagnose", "--kubeconfig", api.kubeconfig, "--json"]
    before = cluster.requests()
    timing = timed(command, codes=(1,), env={"KUBEREMEDY_HOME": str(api.lab.folder)})
    made = cluster.requests() - before
    if wrong := cluster.wrong_in(json.loads(timing.output)):
        raise RuntimeError(f"{len(wrong)} faults were wrongly found, or missed: {wrong[:5]}")
    return timing, made
