"""Large rulesets: a trace through kube-proxy's, and the dead rules among hand-written ones."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.speed.measure import (
    KUBEREMEDY,
    Row,
    Timing,
    compared,
    in_turns,
    median,
    require,
    timed,
)
from lab import Box
from lab.made_up import rulesets

_PROXY_RULES, _MOST_SAVES, _MOST_MEGABYTES = 100_000, 0.8, 300
_RULES_BY_HAND, _MOST_SECONDS = 6_000, 5
_CLIENT = "10.22.76.5"


def rows(repeats: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _traces(Path(folder, "kube-proxy.save"), repeats)
        yield from _dead_rules(Path(folder, "by-hand.save"), repeats)


def _traces(dump: Path, repeats: int) -> Iterator[Row]:
    text, last = rulesets.kube_proxy(_PROXY_RULES, is_uniform=True)
    with closing(Box("peer")) as box:
        box.run("iptables-nft-restore", text)

        def save() -> Timing:
            timing = timed([*box.entry("net"), "iptables-nft-save"])
            require(timing.output.count("\n-A ") == text.count("\n-A "), "Rules were not printed.")
            return timing

        def trace(chain: str, protocol: str, address: str, port: int, pods: list[str]) -> Timing:
            packet = f"--chain {chain} --proto {protocol} --dst {address} --dport {port}"
            words = ["--json", "--src", _CLIENT, "--local", rulesets.NODE, *packet.split()]
            timing = timed([KUBEREMEDY, "trace", dump, *words])
            _check_trace(json.loads(timing.output), pods)
            return timing

        dump.write_text(save().output)
        peer, *traces = in_turns(
            repeats,
            save,
            partial(trace, "INPUT", "tcp", rulesets.NODE, 10250, []),
            partial(trace, "FORWARD", last.protocol, last.address, last.port, last.endpoints),
        )
    services = f"{_PROXY_RULES:,} rules of {text.count(':KUBE-SVC-'):,} Services"
    for goal, ours in zip(("the node's own port", "the last Service"), traces, strict=True):
        work = f"`trace` to {goal}, {services}"
        yield compared(work, ours, "`iptables-nft-save`", peer, _MOST_SAVES)
    most = max(each.megabytes for each in traces)
    yield Row("Its memory", f"{most:.0f} MB", f"under {_MOST_MEGABYTES} MB", most < _MOST_MEGABYTES)


def _check_trace(answer: dict[str, Any], endpoints: list[str]) -> None:
    decided = (answer["verdict"], answer["decided_by"]["chain"], answer["decided_by"]["position"])
    sent_to = [step["rule"].split()[-1] for step in answer["path"] if "-j DNAT" in step["rule"]]
    expected = ("accept", "KUBE-FORWARD", 2) if endpoints else ("accept", "INPUT", 7)
    if decided != expected or sent_to != endpoints:
        raise RuntimeError(f"The trace is wrong: {answer}")


def _dead_rules(dump: Path, repeats: int) -> Iterator[Row]:
    text, planted = rulesets.by_hand(_RULES_BY_HAND)
    dump.write_text(text)
    diagnose = [KUBEREMEDY, "diagnose", dump, "--json"]
    # The kubelet's flow is undecided: some sources may reach it, and the nodes' are not given.
    runs = [timed(diagnose, codes=(3,)) for _ in range(repeats)]
    for run in runs:
        findings = json.loads(run.output)["findings"]
        dead = {each["subject"] for each in findings if each["id"] == "firewall.rule-dead"}
        # Chance makes a few more. Calling most of them dead would find the planted ones too.
        if not planted <= dead or len(dead) > _RULES_BY_HAND // 10:
            raise RuntimeError(f"Of {len(dead)} dead rules, these are missing: {planted - dead}")
    seconds = median(runs).seconds
    yield Row(
        f"`diagnose` of {_RULES_BY_HAND:,} hand-written-style rules, {len(dead)} of them dead",
        f"{seconds:.2f} s",
        f"under {_MOST_SECONDS} s",
        seconds < _MOST_SECONDS,
    )
