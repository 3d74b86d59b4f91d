"""Faults on real etcd, run as a service, and the printed commands given to real etcdctl."""

import json
import re
import shlex
from pathlib import Path

import pytest

from kuberemedy.areas.etcd.model.facts import Listed
from kuberemedy.areas.etcd.model.logs.explanation import explain
from kuberemedy.areas.etcd.repair import by_hand
from lab import Lab, programs
from lab.boxes import PYTHON
from tests.support import ROOT, wait_for
from tests.support.etcd.made_up import manifest, planned

pytestmark = pytest.mark.cluster

DESTRUCTIVE = re.compile("force-new-cluster|member remove")
LIST_SNAPSHOTS = "from module_utils.etcd_recovery import probes; print(probes.snapshots())"
BLOCK = "INPUT ! -i lo -p tcp --dport 2380 -j REJECT --reject-with tcp-reset"


class Members:
    def __init__(self, lab, series):
        self.lab, self.program = lab, programs.etcd(series)
        self.whole = ",".join(f"{name}={self.url(name, 2380)}" for name in "abc")

    def url(self, name, port):
        return f"http://{self.lab[name].address}:{port}"

    def start(self, name, *more):
        peer, client = self.url(name, 2380), self.url(name, 2379)
        self.lab[name].run(
            f"""setsid {self.program} --name={name} --data-dir=/var/lib/etcd \\
            --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} \\
            --listen-client-urls={client} --advertise-client-urls={client} \\
            --heartbeat-interval=50 --election-timeout=500 --quota-backend-bytes=1000000 \\
            --initial-cluster={self.whole} {" ".join(more)} <&- >>/var/log/etcd.log 2>&1 &
            echo $! > /run/etcd.pid"""
        )

    def stop(self, name):
        gone = "while ss -Hltn | grep -q :2379; do sleep 0.05; done"
        self.lab[name].run(f"kill -9 $(cat /run/etcd.pid); {gone}")

    def run(self, name, command, check=True):
        folder, endpoint = programs.path("etcdctl").parent, self.url(name, 2379)
        export = f"export PATH={folder}:$PATH ETCDCTL_ENDPOINTS={endpoint}"
        return self.lab[name].run(f"{export}; {command}", check=check)

    def until(self, name, command):
        wait_for(lambda: "done" in self.run(name, f"{command} && echo done", check=False))

    def wait_until_healthy(self, *names):
        for name in names:
            self.until(name, "etcdctl --command-timeout=1s endpoint health")

    def listed(self, name):
        answer = json.loads(self.run(name, "etcdctl member list -w json"))
        return {each.get("name", ""): f"{each['ID']:x}" for each in answer["members"]}

    def log(self, name):
        return self.lab[name].run("cat /var/log/etcd.log")

    def cause(self, name):
        found = explain(self.log(name))
        # On a busy machine, any member may warn of a late heartbeat.
        return found.cause if found and not found.is_warning else None


@pytest.fixture
def members(request):
    with Lab(dict.fromkeys("abc", ("etcd",))) as lab:
        made = Members(lab, getattr(request, "param", "3.5"))
        for name in "abc":
            made.start(name)
        made.wait_until_healthy(*"abc")
        yield made


def remedy(cli, lab, id):
    findings = cli("diagnose", "-i", lab.inventory, "--only", "etcd", "--json").json["findings"]
    return next(each["remedy"] for each in findings if each["id"] == id)


def commands(text):
    return re.findall(r"(?:etcdctl|cp -a|mv) [^`\n]*", text)


def test_a_blocked_peer_port_is_an_outage_with_no_destructive_advice(members, cli):
    lab = members.lab
    for node in lab.nodes.values():
        node.run(f"iptables -I {BLOCK}")
    wait_for(lambda: "unhealthy" in members.run("a", "etcdctl endpoint health 2>&1", check=False))
    inventory = json.loads(lab.inventory.read_text())
    del inventory["all"]["hosts"]["b"], inventory["all"]["hosts"]["c"]
    inventory["all"]["children"] = {"etcd": {"hosts": {"a": None}}}
    Path("one.json").write_text(json.dumps(inventory))
    for more in (["-i", lab.inventory, "-l", "a"], ["-i", "one.json", "--only", "etcd"]):
        answer = cli("plan", *more, "--json")
        assert "etcd.quorum-lost" in {each["id"] for each in answer.json["findings"]}
        assert (answer.code, DESTRUCTIVE.findall(answer.out)) == (1, [])
    cli("report", "-i", lab.inventory, "--only", "etcd", "-o", "report.html")
    page = Path("report.html").read_text()
    assert ("open tcp/2380" in page, DESTRUCTIVE.findall(page)) == (True, [])


@pytest.mark.parametrize(
    "members", [pytest.param("3.4", marks=pytest.mark.full), "3.5"], indirect=True
)
def test_a_log_shows_an_outage_until_it_shows_the_recovery(members, cli):
    def code():
        Path("etcd.log").write_text(members.log("a"))
        return cli("diagnose", "etcd.log").code

    members.stop("b")
    members.stop("c")
    wait_for(lambda: "lost leader" in members.log("a"))
    assert (code(), members.cause("a")) == (1, "no-quorum")
    members.start("b")
    members.start("c")
    members.wait_until_healthy(*"abc")
    assert (code(), members.cause("a")) == (3, None)

    members.run("a", "while head -c 300000 /dev/zero | etcdctl put big; do :; done")
    wait_for(lambda: members.cause("a") == "quota")
    assert code() == 1
    (disarm,) = commands(explain(members.log("a")).remedy)
    members.run("a", "etcdctl del big")
    header = json.loads(members.run("a", "etcdctl get big -w json"))["header"]
    members.run("a", f"etcdctl compact --physical {header['revision']}; etcdctl defrag --cluster")
    members.run("a", f"{disarm}; etcdctl put small x; etcdctl endpoint hashkv --cluster")
    wait_for(lambda: members.cause("a") is None)


def test_the_last_resorts_and_a_join_by_hand_work_as_printed(members, cli):
    lab = members.lab
    members.run("a", "etcdctl put kept yes")
    members.stop("c")
    lab["c"].run("mv /var/lib/etcd /var/lib/gone")
    (removal,) = commands(remedy(cli, lab, "etcd.member-unreachable"))
    members.until("a", removal)
    assert set(members.listed("a")) == {"a", "b"}

    members.stop("b")
    lab["b"].run("rm -r /var/lib/etcd")
    wait_for(lambda: members.cause("a") == "no-quorum")
    advice = remedy(cli, lab, "etcd.quorum-lost")
    copy, listing = commands(advice)
    members.stop("a")
    members.run("a", copy)
    members.start("a", re.search(r"add (--[\w-]+)", advice)[1])
    members.wait_until_healthy("a")
    assert len(members.run("a", listing).splitlines()) == 1

    lab["c"].run("mv /var/lib/gone /var/lib/etcd")
    own = Listed(name="c", peer_urls=[members.url("c", 2380)])
    whole = f"a={members.url('a', 2380)},c={members.url('c', 2380)}"
    steps = by_hand._joining(own, None, data="/var/lib/etcd", replaces="", whole=whole)
    save, aside, add, promote = commands(steps)
    members.run("a", save.replace("/root/", "/run/"))
    members.run("c", aside)
    members.until("a", add)
    members.start("c", *re.search(r"with (\S+) and (\S+)\.", steps).groups())
    wait_for(lambda: "c" in members.listed("a"))
    members.until("a", promote.replace("NEW_ID", shlex.quote(members.listed("a")["c"])))
    members.wait_until_healthy("c")
    assert members.run("c", "etcdctl get kept --print-value-only").strip() == "yes"

    moved = members.url("c", 2390)
    text = manifest("c", listen_peer_urls=moved, initial_advertise_peer_urls=moved)
    entry = {"id": members.listed("a")["c"], "name": "c", "peer_urls": own.peer_urls}
    plan = planned(texts={"etcd.yaml": text}, facts={"etcd": {"has_wal": True, "members": [entry]}})
    (update,) = commands(next(f.remedy for f in plan.errors if f.id == "etcd.peer-url-stale"))
    members.until("a", update)
    assert moved in members.run("a", "etcdctl member list")


def test_backups_are_verified_and_only_this_members_oldest_are_removed(members, cli):
    node, folder = members.lab["b"], "/var/lib/backups"
    backup = "backup", "-i", members.lab.inventory, "--folder", folder, "--json"
    members.run("a", "etcdctl put kept yes")
    (row,) = cli(*backup, "--limit", "b").json["tables"][0]["rows"]
    stem = row["path"].rpartition("-")[0]
    node.run(f"touch {folder}/mine.db {stem}-20200101T000000Z.db {stem}-20210101T000000Z.db")

    answer = cli(*backup, "--keep", "3")
    assert (answer.code, [each["host"] for each in answer.json["tables"][0]["rows"]]) == (
        0,
        [*"abc"],
    )
    left = node.run(f"ls {folder}").split()
    assert (len(left), "mine.db" in left, "2020010" in str(left)) == (4, True, False)
    assert members.run("b", f"etcdutl snapshot status {row['path']}")
    listed = node.run(f"PYTHONPATH={ROOT} {PYTHON} -Bc '{LIST_SNAPSHOTS}'")
    assert listed.count(row["path"]) == 1
    # The folders stay: etcd lists them every 30 s, and exits if it cannot.
    members.lab["c"].run("find /var/lib/etcd/member -type f -delete")
    assert "kuberemedy backup" in remedy(cli, members.lab, "etcd.data-deleted")
    assert cli(*backup, "--limit", "c").code == 0
    node.run(f"chmod 777 {folder}")
    assert "written by other users" in cli(*backup, "--limit", "b").json["findings"][0]["summary"]


def test_the_etcd_inside_k3s_is_read_through_the_file_that_k3s_writes(cli):
    """etcd under the name k3s-server STANDS IN for k3s."""
    with Lab({"a": ("server",)}) as lab:
        server = "/var/lib/rancher/k3s/server"
        lab["a"].run(
            f"""mkdir -p {server}/db/etcd; cd {server}; cat > db/etcd/config
            ln -s {programs.etcd("3.5")} /run/k3s-server; echo 127.0.0.1 localhost >> /etc/hosts
            ETCD_CONFIG_FILE=db/etcd/config setsid /run/k3s-server </dev/null >/run/log 2>&1 &
            {programs.path("etcdctl")} --command-timeout=30s --dial-timeout=30s put a b
            while head -c 300000 /dev/zero | {programs.path("etcdctl")} put big; do :; done""",
            f"data-dir: {server}/db/etcd\nquota-backend-bytes: 1000000\n",
        )
        plan = cli("plan", "-i", lab.inventory, "--only", "etcd", "--json").json
    ((alarm, remedy),) = ((each["subject"], each["remedy"]) for each in plan["findings"])
    assert (alarm, "etcd-arg" in remedy, plan["steps"]) == ("NOSPACE", True, [])


def test_members_that_were_restored_from_different_snapshots_are_an_error(members, cli):
    for name in "abc":
        members.run(name, "etcdctl put a b; etcdctl snapshot save /run/own.db")
    assert cli("diagnose", "-i", members.lab.inventory, "--only", "etcd").code == 0
    for name in "abc":
        members.stop(name)
        own = f"--name={name} --initial-advertise-peer-urls={members.url(name, 2380)}"
        restore = f"snapshot restore /run/own.db {own} --initial-cluster={members.whole}"
        members.run(name, f"rm -r /var/lib/etcd; etcdutl {restore} --data-dir=/var/lib/etcd")
    for name in "abc":
        members.start(name)
    members.wait_until_healthy(*"abc")
    assert "kuberemedy restore" in remedy(cli, members.lab, "etcd.data-differs")
