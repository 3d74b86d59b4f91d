"""The logs are what real etcd 3.4.23 and 3.5.16 wrote. Each is named for its cause.

The lines in this file are made up, in the forms of etcd 3.3 to 3.6, k3s, RKE2 and systemd.
"""

import json
from pathlib import Path

import pytest

from kuberemedy.areas.etcd.model.logs.explanation import explain, looks_like_log, own_lines
from tests.support import DATA

LOGS = DATA / "etcd" / "logs"
RUNS_ON = ("no-quorum", "quota", "terminated", "slow-disk", "removed-peer")
STAMP = "2026-01-02T03:04:05.678901234Z"
WRAPPERS = {
    "bare": "{}\n".format,
    "windows": "{}\r\n".format,
    "cri": f"{STAMP} stderr F {{}}\n".format,
    "cri in parts": lambda line: f"{STAMP} stderr P {line[:11]}\n{STAMP} stderr F {line[11:]}\n",
    "docker": lambda line: json.dumps({"log": line + "\n", "stream": "stderr"}) + "\n",
    "journal": "Jan  2 03:04:05 oak etcd[812]: {}\n".format,
    "journal in French": "févr. 02 03:04:05 oak etcd[812]: {}\n".format,
    "syslog": "Jan  2 03:04:05 oak etcd: {}\n".format,
    "k3s": "Fri 2026-01-02 03:04:05 UTC oak k3s[812]: {}\n".format,
    "kubectl": f"[pod/etcd-oak/etcd] {STAMP} {{}}\n".format,
    "quotation": ">     {}\n\n".format,
}


def log(name):
    return (LOGS / f"{name}.log").read_text()


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", sorted(path.stem for path in LOGS.glob("*.log")))
def test_each_log_gives_its_cause(name, wrapper):
    text = "".join(map(WRAPPERS[wrapper], log(name).splitlines()))
    cause, found = name.partition(".")[0], explain(text)
    assert looks_like_log(text)
    if cause == "healthy":
        assert found is None
    else:
        assert (found.cause, found.is_fatal) == (cause, cause not in RUNS_ON)


@pytest.mark.parametrize("version", ["3.4.23", "3.5.16"])
def test_the_flag_the_line_and_the_version_are_given(version):
    found = explain(log(f"initial-cluster.{version[:3]}"))
    assert (found.subject, str(found.version)) == ("--initial-cluster", version)
    assert "oak=http://localhost:2380 but missing" in found.lines[0]
    assert explain(log(f"flags-conflict.{version[:3]}")).subject == "--name"
    assert explain(log(f"port-in-use.{version[:3]}")).subject == "--listen-peer-urls"


@pytest.mark.parametrize("series", ["3.4", "3.5"])
def test_the_last_start_is_checked(series):
    crash, healthy, flag = (log(f"{n}.{series}") for n in ("lost-data", "healthy", "unknown-flag"))
    assert explain(crash + healthy) is None
    assert explain(healthy + crash).cause == "lost-data"
    assert explain(crash + flag).cause == "unknown-flag"
    assert explain(flag + crash).cause == "lost-data"


@pytest.mark.parametrize("name", ["removed.3.5", "no-quorum.3.5", "healthy.after-a-removal.3.5"])
def test_a_log_with_its_newest_line_first(name):
    lines = sorted(log(name).splitlines(), key=lambda line: json.loads(line)["ts"])
    assert explain("\n".join(reversed(lines))) == explain("\n".join(lines))


def test_the_words_around_a_paste_are_not_evidence():
    asked = "I once saw: member 1 has already been bootstrapped. Now:\n```\n{}```\nDisk full?"
    assert explain(asked.format(log("healthy.3.5"))) is None
    assert explain(asked.format(log("removed.3.4"))).cause == "removed"


def test_a_member_that_etcd_asks_to_list_itself_is_warned_of_a_second_cluster():
    found = explain(
        "2017-01-02 03:04:05.000001 I | etcdmain: --initial-cluster must include "
        "elm=http://192.0.2.12:2380 given --initial-advertise-peer-urls=http://192.0.2.12:2380"
    )
    assert (found.cause, found.is_fatal) == ("initial-cluster", True)
    for words in ("added as a member", "whole list", "state=existing", "second, empty cluster"):
        assert words in found.remedy


def test_the_error_before_a_panic_outweighs_the_panic():
    text = log("corrupt.database.3.5").replace("invalid database", "permission denied")
    assert explain(text).cause == "permissions"


def test_a_line_that_is_cut_short_is_still_read():
    last = log("already-bootstrapped.3.5").splitlines()[-1]
    assert explain(last.partition('","stacktrace')[0]).cause == "already-bootstrapped"


def test_a_journal_without_levels():
    line = "Jan  2 03:04:05 oak etcd[812]: {}\n".format
    assert explain(line("open /a.crt: no such file or directory")).cause == "file-missing"
    assert explain(line("recovered store from snapshot at index 5")) is None


def test_an_unknown_fatal_line_is_quoted():
    found = explain(log("already-bootstrapped.3.5").replace("has already been", "is {oddly}"))
    assert (found.cause, found.is_fatal) == ("unknown", True)
    assert "is {oddly} bootstrapped" in found.summary


@pytest.mark.parametrize(
    "text",
    [
        "",
        "etcd is in CrashLoopBackOff",
        "kind: Pod\n# 2026-01-02 03:04:05.000001 C | etcdmain: an old note\n",
        "panic: runtime error: index out of range\n\ngoroutine 1 [running]:\n",
        '{"level":"warn","logger":"etcd-client","caller":"v3/retry.go:63","msg":"retrying"}',
        (DATA / "cases" / "accept-below-drop.rules").read_text(),
    ],
)
def test_other_text_is_no_log_of_etcds(text):
    assert not looks_like_log(text)


def zap(message, level="warn", minute=0, caller="etcdserver/server.go:1", **fields):
    time = f"2026-01-02T{3 + minute // 60:02}:{minute % 60:02}:00.000Z"
    head = {"level": level, "ts": time, "caller": caller, "msg": message}
    return json.dumps(head | fields, separators=(",", ":"))


def said(message, level="info"):
    return f'time="2026-01-02T03:00:00Z" level={level} msg={json.dumps(message)}'


def journal(program, *lines):
    """A line that begins with `systemd ` is systemd's."""
    writers = (("systemd" if line.startswith("systemd ") else program, line) for line in lines)
    return "".join(
        f"Jan 02 03:00:00 oak {name}[7]: {line.removeprefix('systemd ')}\n"
        for name, line in writers
    )


def lost(term, minute=0):
    return zap(f"raft.node: a1 changed leader from a1 to b2 at term {term}", "info", minute)


READY = zap("ready to serve client requests", "info")
RUNNING = zap("Running: ", "info", args=["etcd"])
SIGNAL = zap("received signal; shutting down", "info", caller="osutil/interrupt_unix.go:64")
SYNC = zap("slow fdatasync", caller="wal/wal.go:805", took="2.1s")
BEAT = zap("leader failed to send out heartbeat on time; took too long")
SLOW_READ = zap("apply request took too long", took="4.2s", request='key:"/registry/pods/"')
TIMED_OUT = zap("apply request took too long", error="etcdserver: request timed out")
LEADERLESS = zap("raft.node: a1 lost leader b2 at term 4", "info")
REFUSED = zap("prober detected unhealthy status", error="dial tcp: connect: connection refused")
ALARM = zap("alarm raised", alarm="NOSPACE")
REMOVED = zap("server error", error="the member has been permanently removed from the cluster")
WAITS = said("Failed to test data store connection: context deadline exceeded")
WORKS = said("etcd data store connection OK")
K3S_STARTS = said("Starting k3s v1.31.4+k3s1 (0a1b2c3d)")
LEASE = said("leaderelection lost for k3s", "fatal")
FULL = "etcdserver: mvcc: database space exceeded"
LEARNERS = "etcdserver: too many learner members in cluster"
EXITED = "systemd {}.service: Main process exited, code={}".format
NOISE = (
    'E0102 03:00:00.000001       7 controller.go:1] "Failed" err="open /a: permission denied"',
    said("Failed to load a chart: x509: certificate signed by unknown authority", "error"),
    zap("retrying of unary invoker failed", logger="etcd-client", error="etcdserver: no leader"),
    SLOW_READ,
)

# The log, the exit code, the cause, and words of its finding.
# fmt: off
JUDGED = {
    "an alarm that is replayed before the member is ready":
        (journal("etcd", RUNNING, ALARM, READY), 1, "quota", "defragment"),
    "a full store in the API server's log":
        (f"E0102 03:00:00.000001       1 status.go:71] {FULL}\n", 1, "quota", "defragment"),
    "a full store in kubectl's answer": (f"Error from server: {FULL}\n", 1, "quota", "is full"),
    "a full store in RKE2":
        (journal("rke2", said("Alarm on etcd member 1: NOSPACE", "warning"), WAITS), 1, "quota",
         "`etcd-arg`"),
    "k3s exits on a full store":
        (journal("k3s", WORKS, said(f"preparing server: {FULL}", "fatal"),
                 EXITED("k3s", "exited, status=1/FAILURE")), 1, "quota", "systemctl restart k3s"),
    "k3s has only begun to start again":
        (journal("k3s", K3S_STARTS, REMOVED, "systemd Starting Lightweight Kubernetes...",
                 K3S_STARTS, WAITS), 1, "removed", "mv -T /var/lib/rancher/k3s/server/db"),
    "RKE2's pod was removed":
        (zap("opened backend db", path="/var/lib/rancher/rke2/server/db/etcd/member/snap/db")
         + f"\n{REMOVED}\n", 1, "removed", "OTHER_SERVER:9345"),
    "a removed member returns to a peer":
        (journal("etcd", "rejected the stream from peer c3 since it was removed"), 3,
         "removed-peer", "Stop etcd on the removed node"),
    "k3s has no quorum":
        (journal("k3s", READY, WORKS, LEADERLESS, REFUSED, LEASE), 1, "no-quorum",
         "k3s server --cluster-reset`"),
    "k3s's copy of the data was ready, but not its member":
        (journal("k3s", K3S_STARTS, READY, zap("starting an etcd server", "info"), WAITS), 1,
         "no-answer", "journalctl -u k3s"),
    "RKE2's etcd does not answer": (journal("rke2", WAITS), 1, "no-answer", "/var/log/pods"),
    "a server in a terminal":
        ("INFO[0039] Failed to test etcd connection: EOF\n", 1, "no-answer", "On RKE2, write"),
    "k3s's address has changed":
        (journal("k3s", READY, said("Failed to test etcd connection: this server is not a member "
                 "of the etcd cluster. Found [oak-1=https://192.0.2.1:2380], expect: "
                 "oak-1=https://192.0.2.9:2380")), 1, "not-a-member", "192.0.2.9"),
    "a second learner is no failed upgrade":
        (journal("k3s", said(f"etcd cluster join failed: {LEARNERS}", "fatal")), 1, "join-refused",
         "one server at a time"),
    "k3s's certificates have expired":
        (journal("k3s", zap("rejected connection", error="tls: expired certificate"),
                 "E0102 03:00:00.000001       7 authentication.go:73] x509: certificate has "
                 "expired or is not yet valid"), 1, "certificate", "k3s certificate rotate"),
    "k3s's data is damaged":
        (journal("k3s", "panic: freepages: failed to get all reachable pages",
                 "go.etcd.io/bbolt.(*DB).freepages.func2()"), 1, "corrupt",
         "--cluster-reset-restore-path"),
    "k3s exits for a reason that is not etcd's":
        (journal("k3s", WORKS, said("open /etc/a.yaml: permission denied", "fatal")), 1, "unknown",
         "k3s exited with an error that kuberemedy does not know: open /etc/a.yaml"),
    "v2 entries in the WAL":
        (zap("execute job failed", "panic", caller="schedule/schedule.go:202",
             panic="detected disallowed v2 WAL for stage --v2-deprecation=write-only"), 1,
         "v2-store", "--snapshot-count=1"),
    "learners after an upgrade":
        (zap("bootstrap failed", "error", error="membership: too many learner member in cluster"),
         1, "learners", "3.5.26"),
    "a downgrade":
        (zap("invalid downgrade; server version is lower than determined cluster version", "fatal",
             **{"current-server-version": "3.5.16", "determined-cluster-version": "3.6"}), 1,
         "downgrade", "etcd 3.5.16 exits because its data is from version 3.6"),
    "an upgrade that skips a version":
        (zap("discovery failed", "fatal", error="cannot detect storage schema version: missing "
             "term information"), 1, "downgrade", "one minor version at a time"),
    "a pod is stopped": (f"{READY}\n{SIGNAL}\n", 3, "terminated", "SystemdCgroup"),
    "a pod is stopped again and again":
        (f"{RUNNING}\n{READY}\n{SIGNAL}\n" * 3, 1, "terminated", "last three starts"),
    "a pod is stopped after its probe fails":
        (f"{READY}\n{zap('serving /health false; Range fails')}\n{SIGNAL}\n", 3, "terminated",
         "failed its health check"),
    "a service is stopped":
        (journal("etcd", READY, "systemd Stopping etcd...", SIGNAL), 3, "terminated",
         "systemctl start etcd"),
    "a service is killed":
        (journal("etcd", READY, EXITED("etcd", "killed, status=9/KILL")), 1, "terminated", "KILL"),
    "a service runs out of memory":
        (journal("etcd", READY, EXITED("etcd", "killed, status=9/KILL"),
                 "systemd etcd.service: Failed with result 'oom-kill'."), 1, "out-of-memory",
         "memory"),
    "a service is restarted, and cannot run":
        (journal("etcd", READY, SIGNAL, "systemd Starting etcd...",
                 "systemd etcd.service: Failed to load environment files: No such file"), 1,
         "unknown", "environment files"),
    "an unknown last line in a journal without levels":
        (journal("etcd", "the moon is full", EXITED("etcd", "exited, status=1/FAILURE")), 1,
         "unknown", "the moon is full"),
    "an unknown panic of the backend":
        (zap("the moon is full", "panic", caller="backend/batch_tx.go:9"), 1, "unknown", "moon"),
    "a refusal that names no flag":
        ("2026-01-02 03:04:05.1 E | etcdmain: error verifying flags, odd. See 'etcd --help'.", 1,
         "flag-value", "refuses its flags: odd. Correct the flag"),
    "a crash of Go's runtime":
        (f"{READY}\nSIGILL: illegal instruction\n", 1, "unknown", "illegal instruction"),
    "one slow write": (journal("etcd", READY, SYNC), 3, "slow-disk", "If that gets worse"),
    "one slow write and one election":
        (journal("etcd", READY, SYNC, lost(3)), 3, "slow-disk", "If that gets worse"),
    "late heartbeats and elections":
        (journal("etcd", READY, BEAT, lost(3), BEAT, lost(4)), 1, "slow-disk", "keep a leader"),
    "a slow disk and no leader":
        (journal("etcd", READY, SYNC, LEADERLESS), 1, "no-quorum", "disk is too slow"),
    "a slow disk is not why the peers refuse":
        (journal("etcd", READY, SYNC, REFUSED, LEADERLESS), 1, "no-quorum", "Start the other"),
    "slow reads follow from a lost quorum":
        (journal("etcd", READY, LEADERLESS, SLOW_READ), 1, "no-quorum", "Start the other"),
    "heartbeats that are only a little late":
        (journal("etcd", READY, *[zap("failed to send out heartbeat on time (exceeded the 100ms "
                 "timeout for 25.8ms)")] * 2, lost(3), lost(4)), 3, "slow-disk", "gets worse"),
    "requests time out": (journal("etcd", READY, TIMED_OUT), 3, "unhealthy", "timed out"),
    "k3s exits on a slow disk":
        (journal("k3s", READY, WORKS, SYNC, LEASE), 1, "slow-disk", "renew a lease"),
}
QUIET = {
    "k3s starts": journal("k3s", K3S_STARTS, WAITS, READY, WAITS, WORKS, *NOISE),
    "k3s's kubelet waits for the network":
        journal("k3s", READY,
                "E0102 03:00:00.000001       7 kubelet.go:1] cni plugin not initialized",
                said("k3s is up and running")),
    "RKE2 starts": journal("rke2", WAITS, said("Connection to etcd is ready"), *NOISE[:3]),
    "k3s disarms the alarm": journal("k3s", K3S_STARTS, ALARM, READY, WORKS),
    "k3s waits for its turn, and joins":
        journal("k3s", said(f"Waiting to finish joining etcd cluster: {LEARNERS}"), READY, WORKS),
    "k3s has recovered":
        journal("k3s", LEASE, EXITED("k3s", "exited, status=1/FAILURE"), K3S_STARTS, READY, WORKS),
    "a service was restarted":
        journal("etcd", "systemd Stopping etcd...", SIGNAL, "systemd Starting etcd...", RUNNING,
                READY),
    "a second learner was refused": journal("etcd", READY, zap("failed to add", error=LEARNERS)),
    "slow reads and elections": journal("etcd", READY, SLOW_READ, lost(3), SLOW_READ, lost(4)),
    "requests timed out before an election": journal("etcd", READY, TIMED_OUT, lost(3)),
    "one late heartbeat": journal("etcd", READY, BEAT, BEAT),
    "the disk was slow long ago":
        journal("etcd", READY, SYNC, SYNC, lost(3), zap("compacted", "info", minute=90)),
    "crictl fails after the log": f"{READY}\nFATA[0000] rpc error: permission denied\n",
}
# fmt: on


@pytest.mark.parametrize("name", JUDGED)
def test_a_paste_gives_its_cause_and_advice(cli, name):
    text, code, cause, words = JUDGED[name]
    Path("paste.log").write_text(text)
    answer = cli("diagnose", "paste.log", "--json")
    (finding,) = (each for each in answer.json["findings"] if each["id"] == "etcd.log")
    assert (answer.code, explain(text).cause) == (code, cause)
    assert words in f"{finding['summary']} {finding['remedy']}"
    assert "kubeadm" not in answer.out
    # A saved snapshot keeps only these lines.
    assert explain(own_lines(text)) == explain(text)


@pytest.mark.parametrize("name", QUIET)
def test_noise_and_what_has_ended_are_no_fault(cli, name):
    Path("paste.log").write_text(QUIET[name])
    assert explain(QUIET[name]) is None
    assert cli("diagnose", "paste.log").code == 3


@pytest.mark.parametrize("program", ["k3s", "rke2"])
@pytest.mark.parametrize("name", sorted(path.stem for path in LOGS.glob("*.3.5.log")))
def test_k3s_and_rke2_never_get_kubeadms_advice(name, program):
    found = explain(journal(program, *log(name).splitlines()))
    assert (found is None) == name.startswith("healthy")
    for words in ("kubeadm", "etcdctl", "--initial-cluster", "manifest", "learner"):
        assert found is None or words not in found.remedy


@pytest.mark.parametrize("series", ["3.4", "3.5"])
def test_a_slow_disk_that_cost_the_leader_is_an_error(series):
    found = explain(log(f"slow-disk.{series}"))
    assert (found.is_outage, "changed leader" in found.lines[-1]) == (True, True)


@pytest.mark.parametrize(
    "text",
    [
        journal("containerd", said("StopContainer for etcd failed", "fatal")),
        journal("k3s", K3S_STARTS, said("no memory cgroup", "fatal"), EXITED("k3s", "exited")),
        f"We once had {FULL}.",
    ],
)
def test_another_programs_log_is_not_etcds(text):
    assert not looks_like_log(text)
