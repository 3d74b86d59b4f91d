"""Files that a release wrote open in every later one. Never change them: add the next version's."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from kuberemedy import Cluster, InputError, Plan
from kuberemedy.core import storage
from kuberemedy.core.errors import StalePlanError
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.engine import handover, leftovers
from kuberemedy.engine.folder import RunFolder
from kuberemedy.kube import changes, saved
from kuberemedy.planning.staleness import steps_still_due
from module_utils.agent import guard, node_journal
from module_utils.agent.system import NodeError
from module_utils.etcd import steps
from tests.support import DATA

FORMATS = DATA / "formats"


def test_every_version_has_a_file():
    for name, newest in storage.VERSIONS.items():
        for version in range(1, newest + 1):
            assert list(FORMATS.glob(f"{name.removeprefix('kuberemedy.')}-{version}.*"))


def test_a_snapshot_is_diagnosed():
    errors = Cluster(files=FORMATS / "snapshot-1.json").diagnose().errors
    assert {("worker-b", "tcp/10250"), ("worker-b", "tcp/179")} <= {
        (error.host, error.subject) for error in errors
    }


def test_the_dry_runs_of_a_version_1_snapshot_are_read_as_probes():
    newer = Snapshot.load(FORMATS / "snapshot-2.json")
    assert list(newer.nodes["worker-b"].probes.values()) == [{"state": "open"}]
    stored = json.loads((FORMATS / "snapshot-2.json").read_text())
    (answer,) = stored["cluster"].pop("dry_runs").values()
    stored["cluster"]["dry_deletes"] = {"/api/v1/namespaces/shop": answer}
    Path("older.json").write_text(json.dumps({**stored, "version": 1}))
    assert Snapshot.load("older.json").cluster == newer.cluster


def test_a_plan_opens_whole_and_still_fits_its_snapshot():
    plan = Plan.load(FORMATS / "plan-1.json")
    stored = json.loads((FORMATS / "plan-1.json").read_text())
    for step, kept in zip(storage.plain(plan.steps), stored["steps"], strict=True):
        assert {key: json.loads(json.dumps(step[key])) for key in kept} == kept
    fresh = Cluster(files=FORMATS / "snapshot-1.json").plan()
    # Its steps for the kubelet open the port to every node and pod, so they are planned no more.
    with pytest.raises(StalePlanError, match="tcp/10250"):
        steps_still_due(plan, fresh)
    others = replace(plan, steps=[step for step in plan.steps if "10250" not in step.id])
    assert len(steps_still_due(others, fresh)) == len(others.steps) > 0


def test_a_journal_gives_its_status(home):
    folder = home / "runs" / json.loads((FORMATS / "node-journal-1.json").read_text())["run"]
    folder.mkdir(parents=True)
    shutil.copy(FORMATS / "journal-1.jsonl", folder / "journal.jsonl")
    (run,) = Cluster().status().runs
    assert [(change.host, change.state) for change in run.changes] == [("worker-b", "confirmed")]


def test_a_newer_version_is_refused():
    stored = json.loads((FORMATS / "plan-1.json").read_text())
    Path("newer.json").write_text(json.dumps({**stored, "version": 99}))
    with pytest.raises(InputError, match="Upgrade kuberemedy"):
        Plan.load("newer.json")


def test_a_snapshot_of_etcd_is_planned_from():
    (step,) = Cluster(files=FORMATS / "snapshot-1-etcd.json", only="etcd").plan().steps
    assert (step.host, step.change["action"]) == ("b", "join")


def test_a_nodes_record_of_a_join_keeps_its_proofs_and_is_not_rolled_back(tmp_path, monkeypatch):
    monkeypatch.setattr(node_journal, "FOLDER", str(tmp_path))
    change = json.loads((FORMATS / "node-journal-1-etcd.json").read_text())["change"]
    shutil.copy(FORMATS / "node-journal-1-etcd.json", tmp_path / f"{change}.json")
    (tmp_path / f"{change}.etcd").mkdir()
    progress = tmp_path / f"{change}.etcd" / "progress.json"
    shutil.copy(FORMATS / "node-journal-1-etcd-progress.json", progress)
    (record,) = node_journal.records()
    assert steps.verify(record["steps"], {}, None) == guard.summary(record)["proofs"] != {}
    with pytest.raises(NodeError, match="it is a voter now"):
        guard.undo({"change": change, "rollback": True})


def test_a_packed_undo_gives_back_its_run_and_the_object_that_it_deleted(home):
    run_id = handover.restore((FORMATS / "undo-1.txt").read_text(), [])
    (run,) = Cluster().status().runs
    assert (run.id, [change.state for change in run.changes]) == (run_id, ["confirmed"])
    left = leftovers.find(RunFolder(run_id), run.changes[0].id)
    (change,) = changes.changes_of(saved.whole(left.undo["inverse"]))
    assert change.create["webhooks"][0]["name"] == "check.gone.example.test"


@pytest.mark.parametrize("text", ["é\n", "not UTF-8: \udc80"])
def test_json_is_indented_and_read_as_python_does_it(text):
    data = {"text": text, "empty": [[], {}], "numbers": [{"a": [1, 2.5e30, None]}, 10**30]}
    assert storage.json_text(data, indent=1) == json.dumps(data, indent=1)
    assert storage.from_json(json.dumps(data).encode()) == data
