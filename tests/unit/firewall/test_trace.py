import json
import shlex

import pytest

from tests.support import DATA, DROP_ALL, KUBELET_ACCEPT, table, traced

CASES = [json.loads(line) for line in (DATA / "cases/traces.jsonl").read_text().splitlines()]
KUBE_PROXY = (DATA / "samples/kube-proxy-1.34.save").read_text()


def decision(answer):
    return answer.verdict, answer.decided_by.chain, answer.decided_by.position


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["run"].split()[1])
def test_known_case(case, cli, monkeypatch):
    monkeypatch.chdir(DATA / "cases")
    answer = cli(*shlex.split(case["run"]), "--json")
    rule = answer.json["decided_by"]
    assert [answer.json["verdict"], rule["chain"], rule["position"]] == case["is"]
    assert answer.code == (0 if case["is"][0] == "accept" else 1)


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (["-m limit --limit 1/s -j LOG", "-j DROP"], ("drop", 2)),
        (["-m limit --limit 1/s -j DROP", "-j DROP"], ("drop", 2)),
        (["-p udp -m string --string x --algo bm -j DROP"], ("accept", None)),
        (["-m mac --mac-source 02:00:00:00:00:01 -j MARK --set-mark 1"], ("accept", None)),
        (["-m recent --set", "-m recent --set -j DROP"], ("drop", 2)),
        (
            [
                "-m set --match-set a src -j ACCEPT",
                "-m set ! --match-set a src -j ACCEPT",
                "-j DROP",
            ],
            ("accept", 2),
        ),
        (["-m limit --limit 1/s -j LOG", "-m time --weekdays Mon -j DROP"], ("unknown", 2)),
        (["-m limit --limit 1/s -j ACCEPT", "-j DROP"], ("unknown", 1)),
        (["-m set --match-set absent src -j DROP"], ("unknown", 1)),
        (
            ["-m owner --uid-owner 0 -j MARK --set-mark 1", "-m mark --mark 1 -j DROP"],
            ("unknown", 1),
        ),
        (["-j NFQUEUE --queue-num 1"], ("unknown", 1)),
        (["-j SOMEDAY --with options"], ("unknown", 1)),
        (["-s gateway.example -j DROP"], ("unknown", 1)),
        (["-p tcp --sport 40000:50000 -j DROP"], ("unknown", 1)),
        (
            [
                "-m statistic --mode random --probability 0.5 -j ACCEPT",
                "-m statistic --mode random ! --probability 0.5 -j ACCEPT",
                "-j DROP",
            ],
            ("unknown", 1),
        ),
    ],
)
def test_unknown_only_where_the_verdict_depends_on_it(rules, expected):
    answer = traced(table(*(f"-A INPUT {rule}" for rule in rules)))
    assert (answer.verdict, answer.decided_by.position) == expected


def test_the_rule_blamed_is_one_that_matters():
    rules = table(
        "-A INPUT -m mac --mac-source 02:00:00:00:00:01 -j MARK --set-mark 4",
        "-A INPUT -m hashlimit --hashlimit-above 1/s --hashlimit-name x -j DROP",
    )
    answer = traced(rules)
    assert [(part.decided_by.position, "hashlimit" in part.reason) for part in answer.parts] == [
        (2, True)
    ]
    assert answer.exit_code == 3


@pytest.mark.parametrize("size", [1100, pytest.param(3000, marks=pytest.mark.full)])
def test_more_undecidable_rules_than_python_has_stack_frames(size):
    rules = [
        f"-A INPUT -m mac --mac-source 02:00:00:00:{n >> 8:02x}:{n & 255:02x} -j DROP"
        for n in range(size)
    ]
    assert decision(traced(table(*rules, DROP_ALL))) == ("drop", "INPUT", size + 1)


def test_a_set_of_packets_is_split_by_fate():
    rules = table("-A INPUT -s 10.0.0.128/25 -p tcp --dport 2380 -j REJECT")
    answer = traced(rules, src="10.0.0.0/24", dport="2379-2380")
    assert decision(answer) == ("mixed", "INPUT", 1)
    assert {part.verdict: part.traffic for part in answer.parts} == {
        "accept": [
            "tcp/2379 from 10.0.0.0/24 to 10.0.0.1",
            "tcp/2380 from 10.0.0.0/25 to 10.0.0.1",
        ],
        "reject": ["tcp/2380 from 10.0.0.128/25 to 10.0.0.1"],
    }


def test_an_interface_that_is_not_given_matters_only_if_a_rule_asks():
    assert traced(table("-A INPUT -i lo -j ACCEPT", DROP_ALL), in_interface=None).verdict == "drop"
    answer = traced(table("-A INPUT -i eth1 -j ACCEPT", DROP_ALL), in_interface=None)
    assert decision(answer) == ("unknown", "INPUT", 1)


def test_a_packet_must_pass_both_backends():
    accepting, dropping = table(KUBELET_ACCEPT), table(":INPUT DROP [0:0]")
    assert decision(traced(accepting, dropping)) == ("drop", "INPUT", None)
    assert decision(traced(table(":INPUT ACCEPT [0:0]"), accepting)) == ("accept", "INPUT", 1)


def test_a_nodeport_is_forwarded_by_its_mark():
    packet = {"dport": "31725", "dst": "10.77.0.11", "local": ["10.77.0.11"]}
    answer = traced(KUBE_PROXY, chain="FORWARD", out_interface="cni0", **packet)
    assert decision(answer) == ("accept", "KUBE-FORWARD", 2)
    assert "through FORWARD, not INPUT" in traced(KUBE_PROXY, **packet).assumptions[-1]


def test_legacy_tables_that_were_not_given_make_an_accept_unknown():
    warning = "# Warning: iptables-legacy tables present, use iptables-legacy-save to see them\n"
    assert traced(warning + table(KUBELET_ACCEPT)).verdict == "unknown"
    assert traced(warning + table(DROP_ALL)).verdict == "drop"
    assert traced(warning + table(KUBELET_ACCEPT), table(KUBELET_ACCEPT)).verdict == "accept"


def test_absent_tables_are_named():
    assert "raw, mangle, nat" in traced(table(DROP_ALL)).assumptions[0]


@pytest.mark.parametrize(
    ("tables", "packet", "verdict"),
    [
        # For IPv6, the kernel wants every class in the list at once.
        (
            [table("-A INPUT -m addrtype --dst-type LOCAL,MULTICAST -j DROP")],
            {"src": "fd00::2", "dst": "fd00::1"},
            "accept",
        ),
        (
            [
                table("-A PREROUTING -p tcp -j DNAT --to-destination :10250", name="nat"),
                table("-A INPUT -m conntrack --ctstate DNAT -j DROP"),
            ],
            {},
            "accept",
        ),
        (
            [
                table("-A PREROUTING -j CONNMARK --set-mark 1", name="raw"),
                table("-A INPUT -m connmark --mark 1 -j DROP"),
            ],
            {},
            "accept",
        ),
        (
            [
                table("-A PREROUTING -j DNAT --to-destination 10.0.0.1", name="nat"),
                table("-A INPUT -m pkttype --pkt-type multicast -j DROP"),
            ],
            {"proto": "udp", "dst": "224.0.0.1"},
            "drop",
        ),
        (
            [
                table("-A INPUT -j SNAT --to-source 10.9.9.9", name="nat"),
                "table ip t { chain c { type filter hook input priority 200\n"
                "ip saddr 10.9.9.9 drop; }; }",
            ],
            {},
            "drop",
        ),
        (
            [table("-A INPUT -m conntrack --ctorigdstport :4 -j DROP")],
            {"proto": "esp", "dport": None},
            "unknown",
        ),
        ([table("-A INPUT -ptcp --dport=10250 --jump=DROP")], {}, "drop"),
    ],
)
def test_the_kernels_corner_cases(tables, packet, verdict):
    assert traced(*tables, **packet).verdict == verdict


def test_a_rule_that_may_decide_first_is_named():
    answer = traced(table("-A INPUT -m limit --limit 1/s -j DROP", "-A INPUT -j DROP"))
    assert (answer.verdict, answer.decided_by.position) == ("drop", 2)
    assert "The same verdict may come from filter INPUT 1 instead." in answer.assumptions
