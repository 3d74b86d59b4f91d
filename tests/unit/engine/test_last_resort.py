"""A destructive remedy is left out where another area knows the symptom's cause."""

from kuberemedy.core.findings import Finding
from kuberemedy.planning.ranking import ranked
from tests.support.etcd.made_up import down, planned, running


def test_a_blocked_peer_port_takes_the_new_cluster_out_of_the_advice():
    alone = running("a", "abc", {"leader": "", "healthy": False} | down("b", "c"))
    symptoms = planned({"a": alone}).findings
    assert "continues without them" in str(ranked(symptoms))
    cause = Finding(
        id="firewall.flow-blocked", severity="error", host="a", subject="tcp/2380", summary=""
    )
    assert "continues without them" not in str(ranked([cause, *symptoms]))
