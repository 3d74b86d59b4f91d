import pytest

from kuberemedy.engine.history import Change, Remaining, Run
from kuberemedy.output import render_history


@pytest.mark.parametrize(("state", "is_advised"), [("confirmed", True), ("rolled-back", False)])
def test_a_stuck_rollback_gives_advice_however_its_cause_is_worded(state, is_advised):
    change = Change(id="2.1", host="a", state=state, detail="the file differs")
    left = [Remaining(id="1", changes=[Change(id="1.1", host="a", state="confirmed")])]
    run = Run(id="2", command="rollback", findings=[], changes=[change], remaining=left)
    assert ("run the rollback again" in "\n".join(render_history.rollback(run, []))) is is_advised
