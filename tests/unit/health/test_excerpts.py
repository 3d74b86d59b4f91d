"""A few lines out of a log or out of kubectl's output, which is all that many tickets hold."""

import json
from pathlib import Path

import pytest

CHECKPOINT = (
    "start {0} manager error: could not restore state from checkpoint: {1}, please drain this node"
    ' and delete the {0} manager checkpoint file "/k/state" before restarting Kubelet'
)
HANDSHAKE = (
    "W1231 03:00:01.1 1 logging.go:55] grpc: addrConn.createTransport failed to connect to {{Addr:"
    ' "127.0.0.1:2379"}}. Err: connection error: desc = "transport: authentication handshake'
    ' failed: {}"\n'
)
EXPIRED = HANDSHAKE.format("tls: failed to verify certificate: x509: certificate has expired")
NO_STORAGE = "F1231 03:00:21.1 1 instance.go:232] Error creating leases: deadline exceeded\n"
OUTSIDE = "failed to mark cidr: cidr 10.9.3.0/24 is out the range of cluster cidr 10.8.0.0/16"
SANDBOX = "  Warning  FailedCreatePodSandBox  3s  kubelet  Failed to create pod sandbox: {}\n"
PACKET = "Dec 31 03:00:01 oak kernel: {}IN={} OUT= SRC={} DST=10.0.0.2 PROTO=TCP DPT={} {} URGP=0\n"
CONVERSION = (
    "Error from server: conversion webhook for shop.test/v2, Kind=Cart failed: Post"
    ' "https://convert.shop.svc:443/?timeout=30s": {}\n'
)


def as_json(message, **fields):
    line = {"ts": 1798722460838.9, "caller": "kubelet/kubelet.go:1", "msg": message, **fields}
    return json.dumps(line, separators=(",", ":")) + "\n"


def as_klog(file, message, error):
    return f'E1231 03:00:01.1 812 {file}.go:1] "{message}" err={json.dumps(error)}\n'


def diagnosed(cli, text):
    Path("pasted.txt").write_text(text)
    return cli("diagnose", "pasted.txt", "--json")


def errors(answer):
    return [each for each in answer.json["findings"] if each["severity"] == "error"]


MANAGER, CADVISOR = "Failed to start ContainerManager", "Failed to start cAdvisor"
CAUSES = [
    (as_json(MANAGER, err=CHECKPOINT.format("CPU", "another policy")), "/k/state"),
    (as_klog("kubelet", MANAGER, CHECKPOINT.format("memory", "it is corrupted")), "/k/state"),
    (as_klog("kubelet", MANAGER, CHECKPOINT.format("CPU", "no space left on device")), "disk"),
    (as_json("command failed", err="running with swap on is not supported"), "swap"),
    (as_json("command failed", err="something that nobody has seen"), "pasted.txt"),
    (
        as_klog("kubelet", CADVISOR, "inotify_init: too many open files"),
        "fs.inotify.max_user_instances",
    ),
    (
        as_json(CADVISOR, err="inotify_add_watch /sys/fs/cgroup: no space left on device"),
        "fs.inotify.max_user_watches",
    ),
    (
        'level=fatal msg="Failed to run CRI service" error="failed to recover state: failed to'
        ' reserve sandbox name \\"web\\""\n',
        "/var/lib/containerd",
    ),
    (as_klog("controllermanager", "Error starting controllers", OUTSIDE), "--cluster-cidr"),
    (as_klog("controllermanager", "Error starting controllers", "unheard of"), "pasted.txt"),
    (EXPIRED, "etcd/server.crt"),
    (EXPIRED + NO_STORAGE, "etcd/server.crt"),
    (NO_STORAGE.replace("deadline", "error creating storage factory: deadline"), "etcd"),
    (HANDSHAKE.format("remote error: tls: bad certificate"), "apiserver-etcd-client.crt"),
    ('[FATAL] plugin/loop: Loop (127.0.0.1:42787 -> :53) detected for zone "."\n', "coredns"),
    ("/etc/coredns/Corefile:2 - Error during parsing: Unknown directive 'proxy'\n", "Corefile"),
    (
        SANDBOX.format('bridge addr: "br7" already has an IP address different from 10.8.1.1/24'),
        "br7",
    ),
    (
        SANDBOX.format("no IP addresses available in range set: 10.8.1.1-10.8.1.254"),
        "10.8.1.1-10.8.1.254",
    ),
    (
        "error: unable to retrieve the complete list of server APIs: shop.test/v1: stale"
        " GroupVersion discovery: shop.test/v1\n",
        "APIService/v1.shop.test",
    ),
    (
        'Error creating: pods "seed-" is forbidden: error looking up service account shop/seed:'
        ' serviceaccount "seed" not found\n',
        "ServiceAccount/shop/seed",
    ),
    (PACKET.format("filter_IN_public_REJECT: ", "cni0", "10.8.1.5", 80, "SYN"), "cni0"),
    (PACKET.format("[UFW BLOCK] ", "eth0", "10.0.0.1", 10250, "SYN"), "port 10250"),
    (CONVERSION.format('service "convert" not found'), "Cart.shop.test"),
    *(
        (
            f"{prefix}kubelet[812]: E1231 03:00:01.1 812 event.go:1] etcdserver: mvcc: database"
            " space exceeded\n",
            "--quota-backend-bytes",
        )
        for prefix in ("", "Dec 31 03:00:01 ")
    ),
]


@pytest.mark.parametrize(("text", "subject"), CAUSES, ids=[each[1] for each in CAUSES])
def test_the_cause_is_named_from_the_paste_and_from_its_snapshot(cli, text, subject):
    answer = diagnosed(cli, text)
    assert (answer.code, [each["subject"] for each in errors(answer)]) == (1, [subject])
    cli("snapshot", "pasted.txt", "-o", "s.json")
    assert [each["subject"] for each in errors(cli("diagnose", "s.json", "--json"))] == [subject]


@pytest.mark.parametrize(
    "text",
    [
        PACKET.format("[UFW BLOCK] ", "eth0", "203.0.113.9", 6443, "SYN"),
        PACKET.format("[UFW BLOCK] ", "eth0", "10.0.0.1", 445, "SYN"),
        PACKET.format("[UFW BLOCK] ", "eth0", "10.0.0.1", 6443, "ACK FIN"),
        PACKET.format("[UFW BLOCK] ", "cni0", "10.8.1.5", 80, "RST"),
        as_json("Retrying", err="x509: certificate has expired or is not yet valid", v=0),
        EXPIRED + "all is well\n" * 30,
    ],
)
def test_what_a_healthy_cluster_logs_too_is_neither_an_error_nor_called_healthy(cli, text):
    assert diagnosed(cli, text).code in (2, 3)


def test_a_logged_packet_beside_rules_leaves_the_rules_to_the_firewall(cli):
    rules = "*filter\n:INPUT DROP [0:0]\n:FORWARD ACCEPT [0:0]\n:OUTPUT ACCEPT [0:0]\nCOMMIT\n"
    packet = PACKET.format("[UFW BLOCK] ", "eth0", "10.0.0.1", 10250, "SYN")
    found = errors(diagnosed(cli, f"{rules}$ dmesg\n{packet}"))
    assert {each["id"].partition(".")[0] for each in found} == {"firewall"}


def test_a_wrapped_conversion_error_names_its_service_and_nothing_to_delete(cli):
    wrapped = CONVERSION.format('\n  service "convert" not found').replace(" for ", "\n  for ")
    (found,) = errors(diagnosed(cli, wrapped))
    assert "its Service shop/convert does not exist" in found["summary"]
    assert "delete" not in found["remedy"]
