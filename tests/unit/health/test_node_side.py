from types import SimpleNamespace

import pytest
from ansible_collections.kuberemedy.k8s.plugins.module_utils.host import lease, logs
from ansible_collections.kuberemedy.k8s.plugins.module_utils.kube import api_reading

LOG = """\
E1229 1 run.go:72] "command failed" err="open /etc/kubernetes/pki/ca.crt: no such file"
I1229 1 a.go:1] container &Container{Name:db,Env:[]EnvVar{EnvVar{Name:A,Value:PLANTED,},},}
I1229 1 b.go:1] "ExecSync cmd from runtime service" cmd=["mysqladmin","ping","-pPLANTED"]
I1229 1 c.go:1] "Probe did not pass" output="denied for PLANTED"
I1229 1 d.go:1] FLAG: --bootstrap-token="PLANTED"
"""


def test_a_logs_end_has_the_last_error_and_nothing_of_workloads():
    lines = logs.last_lines(LOG.splitlines())
    assert (lines[0], len(lines)) == (LOG.splitlines()[0], 5)
    assert "PLANTED" not in "".join(lines)


@pytest.mark.parametrize(
    ("status", "words"),
    [(200, None), (0, "did not answer"), (403, "may not read"), (404, "not exist"), (500, "500")],
)
def test_a_lease_that_cannot_be_read_says_why(monkeypatch, status, words):
    def send(*_):
        """It STANDS IN for the API server."""
        if not status:
            raise api_reading.UnreachableError("timed out")
        body = b'{"spec": {"renewTime": "2027-01-15T07:59:55.000000Z"}}' if status == 200 else b"{}"
        return api_reading.reply_of(status, body, {"Date": "Fri, 15 Jan 2027 08:00:00 GMT"})

    monkeypatch.setattr(lease, "_RENEWAL_SECONDS", 0)
    monkeypatch.setattr(logs, "of_unit", lambda *_: [])
    found = lease.state(SimpleNamespace(send=send), "a")
    assert words in found["lease_unread"] if words else found == {}
