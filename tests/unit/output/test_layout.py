"""What the terminal shows at once, and what it leaves to -v."""

from dataclasses import replace

import pytest

from kuberemedy.core.findings import Finding, Outcome, Report
from kuberemedy.core.plan import Plan, Risk, Step, Verification
from kuberemedy.engine.history import Change, Run, Status
from kuberemedy.output import render, render_preflight

ERROR = Finding(
    id="a.broken",
    severity="error",
    host="one",
    subject="x",
    summary="The port is closed.",
    evidence=["the rule"],
    remedy="Open it.",
    details=["the timeline"],
)
WARNING = replace(ERROR, id="a.odd", severity="warning", summary="Odd.", evidence=["an oddity"])
NOTE = replace(ERROR, id="a.note", severity="info", summary="By the way.")
UNCHECKED = replace(WARNING, id="a.unread", unchecked=True, evidence=["no permission"])
ACCOUNT = [
    Outcome("area", "firewall", "checked"),
    Outcome("area", "etcd", "absent", "there is none"),
    Outcome("area", "hooks", "not-checked", "no access"),
    Outcome("host", "one", "checked"),
    Outcome("host", "bastion", "not-checked", "no node"),
]


def step(host, **more):
    fields = {
        "id": f"open:{host}",
        "area": "a",
        "kind": "a.open",
        "runs_on": "node",
        "host": host,
        "undo": "timed",
        "summary": "Open the port.",
        "mends": [ERROR.key],
        "precondition": {},
        "change": {},
        "proofs": [Verification(description=f"to {host}", source="one", probe={"port": 1})],
        "details": ["the snippet"],
    }
    return Step(**{**fields, **more})


def fixed(*steps):
    changes = [
        Change(
            id="c",
            host=each.host,
            state="confirmed",
            steps={each.id: each.summary},
            proofs={f"to {each.host}": "it connected"},
            in_place=True,
        )
        for each in steps
    ]
    return Run(id="r", command="fix", findings=[], steps=list(steps), changes=changes)


def text(result, **options):
    return "\n".join(render.result(result, **options))


def test_an_error_on_many_hosts_is_shown_and_counted_once():
    report = Report(findings=[replace(ERROR, host=f"n{number}") for number in range(50)])
    shown = text(report)
    assert [shown.count(part) for part in (ERROR.summary, "the rule", "Fix: Open it.")] == [1] * 3
    assert "n7 and 42 more" in shown
    assert shown.endswith("1 error found.")


@pytest.mark.parametrize("hidden", ["the timeline", "an oddity", "By the way.", "Assumed: IPv4."])
def test_verbose_shows_what_would_distract_from_an_error(hidden):
    report = Report(findings=[ERROR, WARNING, NOTE], assumptions=["IPv4."], account=ACCOUNT)
    assert (hidden in text(report), hidden in text(report, verbose=True)) == (False, True)
    assert "! one  Odd.  [a.odd:x]" in text(report)
    assert "-v shows each finding in full, 1 note and 1 assumption." in text(report)


def test_one_area_shows_its_notes_also_when_health_comes_with_it():
    account = [Outcome("area", "health", "checked"), ACCOUNT[0], ACCOUNT[3]]
    assert NOTE.summary in text(Report(findings=[NOTE], account=account))
    assert NOTE.summary not in text(Report(findings=[NOTE], account=ACCOUNT))


def test_without_an_error_a_warning_is_shown_with_its_evidence():
    assert "an oddity" in text(Report(findings=[WARNING], account=ACCOUNT))


def test_what_was_not_checked_is_never_hidden():
    shown = text(Report(findings=[ERROR, UNCHECKED], account=ACCOUNT))
    assert "no permission" in shown
    assert "Not checked: hooks (no access); bastion (no node)." in shown
    assert shown.endswith("1 error found, 1 thing that could not be checked.")


def test_a_healthy_cluster_takes_five_lines():
    report = Report(findings=[NOTE], assumptions=["IPv4."], account=ACCOUNT, checked=["All."])
    assert len(render.result(report)) == 5


def test_a_plan_shows_risks_and_what_cannot_be_probed():
    risky = step(
        "one", risks=[Risk("a.broken:x", "It is wide")], proofs=[Verification(description="IPIP")]
    )
    plan = Plan(findings=[ERROR], steps=[risky])
    assert "Risk: It is wide. It needs --allow a.broken:x" in text(plan)
    assert "Only the model can verify IPIP" in text(plan)
    assert ("snippet" in text(plan), "snippet" in text(plan, verbose=True)) == (False, True)


def test_a_plan_gives_the_remedy_of_an_error_that_it_has_no_step_for():
    other = replace(ERROR, subject="y", remedy="Do it by hand.")
    shown = text(Plan(findings=[ERROR, other], steps=[step("one")]))
    assert ("Fix: Open it." in shown, "Fix: Do it by hand." in shown) == (False, True)


def test_a_step_that_was_rolled_back_does_not_read_as_if_it_had_been_made():
    run = fixed(step("one"))
    undone = [replace(each, state="rolled-back", in_place=None) for each in run.changes]
    assert "Undid" not in text(run)
    assert "rolled back\n    Undid: Open the port." in text(
        replace(run, command="rollback", changes=undone)
    )


def test_api_objects_and_files_are_not_counted_as_hosts():
    on_object = step("cluster", runs_on="controller", precondition={"cluster": "uid"})
    on_file = step("values.yaml", runs_on="controller")
    assert text(Plan(findings=[], steps=[on_object])).endswith("1 step on API objects.")
    shown = text(Plan(findings=[], steps=[step("one"), on_object, on_file]))
    assert shown.endswith("on 1 host, API objects and files.")


def test_a_caution_of_one_host_is_not_lost_among_hosts_with_the_same_change():
    steps = [step("one"), step("two"), step("three", cautions=["It is not persistent."])]
    shown = text(Plan(findings=[ERROR], steps=steps))
    assert "2. three  Open the port.\n   It is not persistent." in shown
    assert shown.endswith("The plan has 2 steps on 3 hosts.")
    assert "On three: It is not persistent." in text(fixed(*steps))


def test_a_fix_says_once_that_it_is_not_persistent():
    run = fixed(step("one", cautions=["It is not persistent."], survives_reboot=False))
    own = replace(WARNING, subject=run.id, summary="This run's fix is not persistent.")
    shown = text(replace(run, findings=[own]))
    assert (shown.count("not persistent"), "warning" in shown) == (1, False)
    for other in (replace(own, subject="an earlier run"), replace(own, host="two")):
        assert text(replace(run, findings=[other])).count("not persistent") == 2


def test_hosts_with_the_same_fix_are_shown_together():
    run = fixed(step("one"), step("two"))
    assert render.result(run)[:3] == [
        "✓ one, two  fixed",
        "    Open the port.",
        "    Verified: to one, and 1 more: it connected.",
    ]
    assert "Verified: to two: it connected." in text(run, verbose=True)


def test_a_run_that_finished_an_earlier_change_does_not_say_that_nothing_changed():
    run = replace(fixed(step("one")), steps=[step("one", id="resume", resumes="c")])
    assert render.result(run)[-1].startswith("No error left. This run finished an earlier run's")


def test_status_still_has_the_details_of_a_fix():
    status = Status(findings=[], runs=[fixed(step("one"))])
    assert ("snippet" in text(status), "snippet" in text(status, verbose=True)) == (False, True)


def test_preflight_lists_its_own_checks_under_one_heading():
    report = Report(findings=[], checked=["The flags, for 1.34.", "With a table."], account=ACCOUNT)
    lines = render_preflight.lines(report)
    assert lines[-4:-1] == ["Checked for this change:", "  The flags, for 1.34.", "  With a table."]
    assert sum(line.startswith("Checked: ") for line in lines) == 1
