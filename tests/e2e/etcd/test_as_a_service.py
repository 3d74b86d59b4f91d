"""etcd under the real systemd, with an environment file, TLS and a user of its own."""

import pytest

from lab import Lab, kubelets
from lab.etcd_faults import plug_in
from lab.etcd_service import ENVIRONMENT, UNIT, EtcdService
from tests.support import wait_for
from tests.support.etcd import real, recoveries
from tests.support.etcd.real import finding, ids, members, reads_the_key, states
from tests.support.etcd.recoveries import VOTERS, allowing, allows

pytestmark = pytest.mark.systemd


@pytest.fixture(scope="module")
def shared():
    with Lab(dict.fromkeys("abc", ("etcd",)), systemd="abc") as lab:
        yield EtcdService(lab)


@pytest.fixture
def cluster(shared):
    yield shared
    for name in "abc":
        plug_in(shared.lab, name)


@pytest.fixture
def run(cli, cluster):
    return real.command(cli, cluster.lab)


def restart(node):
    node.run("systemctl daemon-reload; systemctl restart --no-block etcd")


def crashes(node):
    restart(node)
    wait_for(lambda: node.run("systemctl show -P SubState etcd") == "auto-restart\n")


def test_faults_in_variables_flags_and_a_config_file_are_fixed_and_rolled_back(cluster, run):
    recoveries.formed(cluster)
    a, b, c = cluster.lab.nodes.values()
    answer = run("diagnose")
    assert (answer.code, ids(answer)) == (0, set())

    b.run(f"echo ETCD_QUOTA_BACKEND_BYTES=8GB >> {ENVIRONMENT}")
    c.run(f"sed -i 's|^ExecStart=.*|& \\\\\\n  --snapshot-cuont=5000|' {UNIT}")
    before = b.run(f"cat {ENVIRONMENT}"), c.run(f"cat {UNIT}")
    crashes(b)
    crashes(c)
    answer = run("fix")
    assert (answer.code, states(answer)) == (0, [("b", "confirmed"), ("c", "confirmed")])
    assert b.run(f"cat {ENVIRONMENT}") == before[0].replace("8GB", "8589934592")
    assert "ExecStart=/usr/local/bin/etcd --snapshot-count=5000\n" in c.run(f"cat {UNIT}")
    assert all(reads_the_key(cluster, name) for name in "abc")
    # The second undo would cost the quorum.
    assert states(run("rollback")) == [("c", "rolled-back"), ("b", "confirmed")]
    assert c.run(f"cat {UNIT}") == before[1]
    assert run("fix").code == 0

    settings = dict(line.split("=", 1) for line in a.run(f"grep = {ENVIRONMENT}").splitlines())
    keys = {name[5:].lower().replace("_", "-"): value for name, value in settings.items()}
    tls = "".join(f"  {k}: {keys[k]}\n" for k in ("cert-file", "key-file", "trusted-ca-file"))
    text = "".join(f"{k}: {v}\n" for k, v in keys.items() if "file" not in k and "auth" not in k)
    text += f"client-transport-security:\n{tls}peer-transport-security:\n{tls}"
    kubelets.write(a, "/etc/etcd.yml", f"{text}quota-backend-bytes: 4GB  # enough\n")
    a.run(f"echo ETCD_CONFIG_FILE=/etc/etcd.yml > {ENVIRONMENT}")
    crashes(a)
    answer = run("fix")
    assert (answer.code, states(answer), ids(answer)) == (0, [("a", "confirmed")], set())
    assert a.run("cat /etc/etcd.yml") == f"{text}quota-backend-bytes: 4294967296  # enough\n"

    a.run("systemctl stop etcd")
    assert "is stopped" in finding(run("diagnose"), "etcd.not-working")["summary"]
    assert (run("fix").code, reads_the_key(cluster, "a")) == (0, True)


def test_a_wiped_member_joins_again(cluster, run):
    recoveries.formed(cluster)
    before, node = members(cluster, "a")[0], cluster.lab["c"]
    node.run("systemctl stop etcd; rm -r /var/lib/etcd/member")
    crashes(node)
    with recoveries.no_write_is_lost(cluster):
        assert allows(run("fix")) == ["etcd.data-lost:c"]
        answer = run("fix", *allowing("etcd.data-lost:c"))
        assert (answer.code, ids(answer)) == (0, set())
    node.reboot()
    cluster.wait_for_etcd("c")
    assert (members(cluster, "c"), reads_the_key(cluster, "c")) == ((before, VOTERS), True)


@pytest.mark.parametrize(
    "scenario",
    [
        recoveries.full_of_history,
        recoveries.full_of_live_data,
        recoveries.member_gone,
        recoveries.address_changed,
        recoveries.quorum_lost,
        recoveries.restored,
    ],
)
def test_a_recovery(cluster, run, scenario):
    scenario(cluster, run)


def test_the_only_copy_is_not_started_beside_members_that_were_wiped(cluster, run):
    recoveries.formed(cluster)
    a, b, c = cluster.lab.nodes.values()
    for node in (a, b, c):
        node.run("systemctl stop etcd")
    for node in (b, c):
        node.run("rm -r /var/lib/etcd/member; systemctl start --no-block etcd")
    cluster.wait_for_etcd("b")
    for number in range(20):
        cluster.etcdctl("b", "put", f"new/{number}", "x")
    answer = run("fix")
    assert (states(answer), ids(answer)) == ([], {"etcd.split-brain"})

    # As the finding says.
    for node in (b, c):
        node.run("systemctl stop etcd; mv /var/lib/etcd/member /root/wiped")
    a.run("systemctl start --no-block etcd")
    wait_for(lambda: a.run("ss -Hltn 'sport = :2380'"))
    assert run("fix", *allowing(*allows(run("fix")))).code == 0
    assert all(reads_the_key(cluster, name) for name in "abc")
