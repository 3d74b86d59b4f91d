"""A snapshot or a plan from someone else runs nothing, and writes nowhere of its own choosing."""

import json
import os
import shutil
from pathlib import Path

import pytest

from kuberemedy import Cluster, InputError, Plan
from kuberemedy.core.snapshot import Chart, Snapshot
from lab import LabError, helm
from tests.support import DATA, cannot_run
from tests.support.hooks.made_up import chart, labelling, written

BROKEN = DATA / "hooks/cases/leftover-job-already-exists.yaml"


@pytest.fixture
def helm_program(monkeypatch):
    try:
        program = helm.program("3.19")
    except LabError as error:
        cannot_run(str(error))
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    return program


@pytest.fixture
def theirs(tmp_path):
    """A program that came with the file. It leaves `ran`."""
    program = tmp_path / "theirs"
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o700)
    return str(program)


def edit(path, **fields):
    Path(path).write_text(json.dumps({**json.loads(Path(path).read_text()), **fields}))


def test_every_field_has_been_thought_of():
    """One that names a file or a program must be disarmed in foreign.py. Then list it here."""
    assert set(Snapshot.__annotations__) == {
        *("taken", "nodes", "documents", "variables", "node_facts", "cluster", "files", "charts"),
        *("access", "left_out", "skipped", "run"),
    }
    assert set(Plan.__annotations__) == {
        *("steps", "unmended", "areas", "variables", "hosts", "files", "server")
    }
    assert set(Chart.__annotations__) == {
        *("path", "values", "helm", "release", "namespace", "is_named", "install", "upgrade"),
        *("templates", "skipped", "error"),
    }


@pytest.mark.parametrize(
    ("case", "options"),
    [(BROKEN, []), (DATA / "ingress/flag-missing.yaml", ["--expose=tcp/22=lab/shell:2222"])],
)
def test_a_snapshot_cannot_have_a_file_edited(cli, case, options):
    mine = Path(shutil.copy(case, "mine.yaml")).absolute()
    assert cli("plan", mine, *options, "--json").json["steps"]
    cli("snapshot", mine, *options, "-o", "saved")
    edit("saved", files=[str(mine)])
    assert cli("fix", "saved", "--yes", "--json").json["changes"] == []
    cli("plan", "saved", "-o", "plan")
    assert Plan.load("plan").files == []
    assert mine.read_text() == case.read_text()


def test_a_snapshot_cannot_name_a_program(cli, theirs, helm_program, tmp_path):
    folder = chart(tmp_path / "shop", all=written(labelling()))
    cli("snapshot", folder, "-o", "saved")
    saved = json.loads(Path("saved").read_text())["charts"][0]
    templates = {"templates/all.yaml": written(labelling()), "../../ran": ""}
    variables = {"kuberemedy_helm": theirs, "kuberemedy_kubeconfig": theirs}
    charts = [{**saved, "helm": theirs, "templates": templates}]
    edit("saved", files=[str(folder)], charts=charts, variables=variables)
    assert cli("fix", "saved", "--yes", "--json").json["changes"] == []
    assert not Path("ran").exists()


def test_a_plan_cannot_name_a_program(cli, theirs, helm_program, tmp_path):
    chart(tmp_path / "shop", all=written(labelling()))
    own = "-e", f"kuberemedy_helm={helm_program}"
    cli("plan", "shop", *own, "-o", "plan")
    for name, value, cause in (
        ("helm", theirs, "does not choose what is run"),
        ("release", f"--post-renderer={theirs}", "not a release name"),
    ):
        edit(shutil.copy("plan", "edited"), variables={f"kuberemedy_{name}": value})
        answer = cli("apply", "edited", "--yes")
        assert (answer.code, cause in answer.err, Path("ran").exists()) == (2, True, False), answer
    assert cli("apply", "plan", "--yes", *own).code == 0


def test_a_plan_edits_outside_its_folder_only_what_the_user_names(cli):
    mine = Path(shutil.copy(BROKEN, "mine.yaml")).absolute()
    Path("mail/files").mkdir(parents=True)
    Path("mail/files/link.yaml").symlink_to(mine)
    for source in ("mail/files", "mail/files/link.yaml", mine):
        cli("plan", source, "-o", "mail/plan")
        answer = cli("apply", "mail/plan", "--yes")
        assert (answer.code, "outside its own folder" in answer.err) == (2, True), answer
    with pytest.raises(InputError, match="outside its own folder"):
        Cluster().apply(Plan.load("mail/plan"))
    assert mine.read_text() == BROKEN.read_text()
    assert cli("apply", "mail/plan", "--yes", "-e", "kuberemedy_files=mine.yaml").code == 0
    assert mine.read_text() != BROKEN.read_text()


def test_a_plans_own_steps_are_never_made(cli):
    shutil.copy(BROKEN, "mine.yaml")
    other = Path(shutil.copy(BROKEN, "other.yaml"))
    cli("plan", "mine.yaml", "-o", "plan")
    steps = json.dumps(json.loads(Path("plan").read_text())["steps"])
    edit("plan", steps=json.loads(steps.replace("mine.yaml", "other.yaml")))
    cli("apply", "plan", "--yes")
    assert other.read_text() == BROKEN.read_text()


def test_a_run_id_is_no_path(cli):
    answer = cli("rollback", "../../elsewhere", "--yes")
    assert (answer.code, "no run" in answer.err) == (2, True), answer


@pytest.mark.parametrize("name", ["runs", "saved"])
def test_a_state_folder_that_others_can_write_is_not_trusted(cli, home, name):
    (home / name).mkdir(parents=True)
    (home / name).chmod(0o777)
    answer = cli("status")
    assert (answer.code, "can be written by other users" in answer.err) == (2, True)
