from pathlib import Path

import pytest

JOURNAL = "Dec 31 03:00:01 oak kubelet[812]: {}\nDec 31 03:00:01 oak systemd[1]: Failed.\n"
EXITS = JOURNAL.format('E1231 03:00:01.1 812 run.go:72] "command failed" err="{}"')
STARTED = JOURNAL.format(
    'I1231 03:00:01.1 812 server.go:529] "Kubelet version" kubeletVersion="v1.34.3"'
)
SWAP = EXITS.format("failed to run Kubelet: running with swap on is not supported, please disable")
EXPIRED = JOURNAL.format(
    'E1231 03:00:01.1 812 bootstrap.go:240] "Unhandled Error" err="part of the existing bootstrap'
    ' client certificate in /etc/kubernetes/kubelet.conf is expired: 2026-12-30"'
)


def diagnosed(cli, text):
    Path("pasted.txt").write_text(text)
    return cli("diagnose", "pasted.txt", "--json")


@pytest.mark.parametrize(
    ("text", "subject"),
    [
        (
            EXITS.format("failed to parse: unknown flag: --network-plugin"),
            "--network-plugin",
        ),
        (SWAP, "swap"),
        (EXITS.format("unknown flag: --old") + STARTED + SWAP, "swap"),
        (EXITS.format("unknown flag: --old") + SWAP, "swap"),
        ("".join(f"> {line}\r\n" for line in SWAP.splitlines()), "swap"),
        (EXITS.format("rpc error: desc = unknown service runtime.v1.RuntimeService"), "cri"),
        (
            EXITS.format("failed to load kubelet config file, path: /k/config.yaml, error: x"),
            "/k/config.yaml",
        ),
        (
            EXPIRED
            + EXITS.format(
                "stat /etc/kubernetes/bootstrap-kubelet.conf: no such file or directory"
            ),
            "kubelet.conf",
        ),
        (EXITS.format("something that nobody has seen"), "pasted.txt"),
        (
            "Dec 31 03:00:01 oak systemd[22]: kubelet.service: Failed at step EXEC spawning"
            " /opt/kubelet: No such file or directory\n",
            "/opt/kubelet",
        ),
        (EXITS.format("invalid kernel flag: kernel/panic, expected value: 10"), "kernel/panic"),
        ("kubelet.service - kubelet: The Node Agent\n  Active: inactive (dead)\n", "service"),
        ("Error: unknown flag: --insecure-port\n", "--insecure-port"),
        (
            "$ kubectl get po\nThe connection to the server 192.0.2.1:6443 was refused\n",
            "tcp/6443",
        ),
        ("The connection to the server localhost:8080 was refused - did you\n", "kubeconfig"),
        (
            "Unable to connect to the server: x509: certificate has expired or is not yet valid\n",
            "certificate",
        ),
        (
            "Unable to connect to the server: x509: certificate is valid for a, not 192.0.2.9\n",
            "192.0.2.9",
        ),
        ("Unable to connect to the server: net/http: TLS handshake timeout\n", "timeout"),
        ("error: You must be logged in to the server (Unauthorized)\n", "login"),
    ],
)
def test_the_cause_is_named(cli, text, subject):
    answer = diagnosed(cli, text)
    (finding,) = answer.json["findings"]
    assert (answer.code, finding["subject"]) == (1, subject)
    assert finding["evidence"][0]


def test_a_fault_before_the_last_start_is_over_and_the_rest_is_not_called_healthy(cli):
    assert diagnosed(cli, SWAP + STARTED).code == 3


def test_a_snapshot_explains_the_same_and_holds_no_workloads_command(cli):
    Path("k.log").write_text(
        JOURNAL.format('I1231 03:00:01.1 1 kubelet.go:1] "Exec" cmd=["PLANTED"]') + SWAP
    )
    cli("snapshot", "k.log", "-o", "s.json")
    assert "PLANTED" not in Path("s.json").read_text()
    assert cli("diagnose", "s.json", "--json").json["findings"][0]["subject"] == "swap"
