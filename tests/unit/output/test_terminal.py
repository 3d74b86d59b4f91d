import io
import os
import shlex
import subprocess

import pytest

from kuberemedy.cli.progress import Progress
from kuberemedy.core.findings import Finding, Report
from kuberemedy.engine.journal import Event
from kuberemedy.output import render, terminal
from kuberemedy.planning import catalogue, ranking
from tests.support import BIN


class Screen(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


def finding(name, subject="x", severity="error", **more):
    return Finding(id=name, severity=severity, host="a", subject=subject, summary=name, **more)


def event(kind, host=None, **data):
    return Event(kind=kind, time="", message=kind, host=host, data=data)


def test_a_cause_comes_before_its_symptoms_and_both_before_other_errors():
    found = ranking.ranked(
        [
            finding("cluster.unreachable", severity="warning"),
            finding("hooks.unquoted"),
            finding("etcd.quorum-lost"),
            finding("firewall.flow-blocked", "tcp/10250"),
            finding("firewall.flow-blocked", "tcp/2380"),
        ]
    )
    peers = "firewall.flow-blocked:tcp/2380"
    assert [(each.key, each.may_follow) for each in found] == [
        (peers, []),
        ("etcd.quorum-lost:x", [peers]),
        ("hooks.unquoted:x", []),
        ("firewall.flow-blocked:tcp/10250", []),
        ("cluster.unreachable:x", ["etcd.quorum-lost:x"]),
    ]


def test_every_cause_in_the_catalogue_exists_and_none_is_its_own():
    entries = catalogue.entries()
    causes = [each.replace("*", "x") for entry in entries.values() for each in entry.causes()]
    assert {key.partition(":")[0] for key in causes} <= entries.keys()
    every = [*map(finding, entries), *(finding(*key.split(":", 1)) for key in causes)]
    kept = [each.id for each in every if not entries[each.id].is_last_resort]
    assert sorted(each.id for each in ranking.ranked(every)) == sorted(kept)


def test_a_long_report_ends_by_naming_the_most_urgent_finding():
    many = [finding("hooks.recreated", str(n), "warning", evidence=["e"] * 5) for n in range(40)]
    lines = render.result(Report(findings=ranking.ranked([*many, finding("etcd.alarm")])))
    assert lines[-2].endswith("the most urgent: etcd.alarm:x")
    assert lines[-1] == "1 error found, 40 warnings."
    assert "most urgent" not in "".join(render.result(Report(findings=many[:1])))


@pytest.mark.parametrize(
    ("stream", "environment", "is_coloured"),
    [
        (Screen, {}, True),
        (Screen, {"NO_COLOR": "1"}, False),
        (Screen, {"TERM": "dumb"}, False),
        (io.StringIO, {}, False),
    ],
)
def test_colour_is_for_terminals_that_want_it(monkeypatch, stream, environment, is_coloured):
    monkeypatch.setattr(os, "environ", environment)
    terminal.write(["✗ broken"], out := stream())
    assert ("\x1b" in out.getvalue()) == is_coloured


def test_a_terminal_shows_who_is_awaited_and_keeps_none_of_it(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    progress = Progress(screen := Screen())
    progress(event("begun", nodes=["a", "b", "c"]))
    progress(event("observed", "b"))
    assert screen.getvalue().endswith("\r  1 of 3 read; waiting for a, c")
    progress(event("unreadable", "a"))
    progress(event("observed", "c"))
    seen = [line.rpartition("\r")[2] for line in screen.getvalue().split("\n")]
    assert seen == ["  begun", "  a: unreadable", ""]


def test_a_log_gets_a_line_a_host_once_the_run_is_long():
    now = [0]
    progress = Progress(log := io.StringIO(), lambda: now[0])
    progress(event("begun", nodes=["a", "b"]))
    progress(event("observed", "a"))
    now[0] = 10
    progress(event("observed", "b"))
    assert log.getvalue() == "  begun\n  b: read (2 of 2)\n"


def test_explain_takes_an_id_or_what_a_finding_ends_with(cli):
    entry = catalogue.entries()["etcd.two-voters"]
    assert entry.advice in cli("explain", "etcd.two-voters").out
    (shown,) = cli("explain", "etcd.two-voters:oak", "--json").json["explanations"]
    assert (shown["severity"], shown["meaning"]) == ("warning", f"{entry.meaning}.")
    assert len(cli("explain").out.splitlines()) == len(catalogue.entries())
    for slip in ("etcd.two-voter", "two-voters"):
        answer = cli("explain", slip)
        assert (answer.code, "Did you mean etcd.two-voters" in answer.err) == (2, True)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("kuberemedy ro", ["rollback"]),
        ("kuberemedy fix --und", ["--undo-after"]),
        ("kuberemedy fix --only et", ["etcd"]),
        ("kuberemedy explain etcd.two", ["etcd.two-voters"]),
        ("kuberemedy diagnose -i hos", ["hosts.ini"]),
    ],
)
def test_bash_completes(tmp_path, typed, offered):
    (tmp_path / "hosts.ini").touch()
    script = f"""
        source <({shlex.quote(str(BIN / "kuberemedy"))} completion bash)
        COMP_WORDS=({typed}); COMP_CWORD={typed.count(" ")}
        $(complete -p kuberemedy | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        echo "${{COMPREPLY[@]}}"
    """
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == offered
