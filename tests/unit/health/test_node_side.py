from ansible_collections.kuberemedy.k8s.plugins.module_utils.host import logs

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
