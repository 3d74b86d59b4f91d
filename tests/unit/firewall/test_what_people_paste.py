"""Summaries, old listings, tickets, and a role that the rules do not show."""

import pytest

from kuberemedy.core.errors import InputError
from tests.support import BASICS, DROP_ALL, KUBELET_ACCEPT, added, errors, planned, table, traced

UFW = """Status: active
Logging: on (low)
Default: deny (incoming), allow (outgoing), deny (routed)
New profiles: skip

To                         Action      From
--                         ------      ----
22/tcp (OpenSSH)           ALLOW IN    Anywhere
10250/tcp                  ALLOW IN    10.0.0.0/24                # kubelet
22/tcp (OpenSSH (v6))      ALLOW IN    Anywhere (v6)
"""
ZONE = """public (default, active)
  target: default
  ingress-priority: 0
  egress-priority: 0
  icmp-block-inversion: no
  interfaces: eth0
  sources:
  services: dhcpv6-client ssh
  ports: 8472/udp
  protocols:
  forward: yes
  masquerade: no
  forward-ports:
  source-ports:
  icmp-blocks:
  rich rules:
\trule family="ipv4" source address="10.0.0.0/24" port port="10250" protocol="tcp" accept
"""
WORKER = {"node_cidrs": "10.0.0.0/24", "node_roles": "worker"}
OPEN, CLOSED = table(*BASICS, KUBELET_ACCEPT, DROP_ALL), table(*BASICS, DROP_ALL)


@pytest.mark.parametrize(("text", "program"), [(UFW, "ufw "), (ZONE, "firewall-cmd ")])
def test_a_summary_shows_a_fault_and_never_gives_the_all_clear(text, program):
    healthy = planned(text, **WORKER)
    assert (healthy.errors, healthy.exit_code) == ([], 3)
    broken = planned(text.replace("10250", "10255"), **WORKER)
    assert errors(broken) == [("n", "tcp/10250")]
    assert all(command.startswith(program) for command in broken.steps[0].commands)


@pytest.mark.parametrize("text", [UFW, ZONE])
@pytest.mark.parametrize(
    "pasted",
    [
        lambda text: f"Hi, this is it:\n\n```\n{text}```\n\nAny idea?\n",
        lambda text: "".join(f"> {line}\r\n" for line in text.splitlines()),
        lambda text: "\n".join(" ".join(line.split()) for line in text.splitlines()),
        lambda text: text.replace("\n", "\n\n"),
    ],
)
def test_a_summary_in_a_mail(cli, tmp_path, text, pasted):
    (tmp_path / "f").write_text(pasted(text))
    packet = ["--chain", "INPUT", "--proto", "tcp", "--dst", "10.0.0.1", "--dport", "10250"]
    codes = [cli("trace", "f", *packet, "--src", each).code for each in ("10.0.0.2", "10.9.0.2")]
    assert codes == [0, 1]
    assert cli("diagnose", "f", "--json").json["exit_code"] == 3


def test_pods_that_ufw_does_not_let_in():
    given = {"cni": "calico", "pod_cidr": "10.1.0.0/16", "api_port": 16443}
    plan = planned(UFW, node_cidrs="10.0.0.0/24", **given)
    (role,) = (each for each in plan.findings if each.id == "firewall.role-unknown")
    assert "pods-to-api-server (tcp/16443)" in role.summary
    # The plugin's own rules may forward what ufw would not.
    assert [each.unchecked for each in plan.findings if each.subject == "pod-to-pod"] == [True]


@pytest.mark.parametrize(
    "text",
    [
        "Status: active\n\nTo  Action  From\n--  ------  ----\nKube Node  ALLOW  Anywhere\n",
        ZONE.replace("10250", "10255").replace(" ssh", " our-own"),
        ZONE.replace('address="10.0.0.0/24"', 'ipset="nodes"'),
        "$ firewall-cmd --zone=trusted --list-all\ntrusted (active)\n  target: ACCEPT\n"
        "  interfaces:\n  sources: ipset:pods\n  services:\n  ports:\n  rich rules:\n",
    ],
)
def test_what_a_summary_only_names_is_undecided(text):
    assert traced(text).verdict == "unknown"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (UFW.replace("10250/tcp ", "...\n10250/tcp "), "line 9"),
        (UFW.replace("ALLOW IN    10", "ALLOW IN\n10"), "line 9"),
        (UFW[:-10], "line 10"),
        (UFW.partition("22/tcp")[0], "cut short"),
        (UFW.replace("\n22/tcp", "\n[ 2] 22/tcp"), "missing before"),
        (UFW * 2, "a second `ufw status`"),
        (ZONE.partition("  ports")[0], "no line `ports:`"),
        (ZONE.removesuffix(" accept\n"), "cut short"),
        (ZONE * 2, "listed again"),
    ],
)
def test_a_damaged_summary_names_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        planned(text)


def test_the_real_rules_replace_a_summary_of_them():
    real = table("-A INPUT -j ufw-user-input", "-A ufw-user-input -j ACCEPT")
    closed = UFW.replace("10250", "10255")
    ticket = f"root@a:~# ufw status verbose\n{closed}root@a:~# iptables-save\n{real}"
    assert planned(ticket, **WORKER).findings == []


@pytest.mark.parametrize(
    "details",
    ["tcp dpt:10250flags: 0x17/0x02", "tcp dpts:10248:10260flags:0x17/0x02", "tcpflags: 0x17/0x02"],
)
def test_iptables_1_4_leaves_out_a_space(details):
    header = " pkts bytes target prot opt in out source destination\n"
    row = f"0 0 ACCEPT tcp -- * * 0.0.0.0/0 0.0.0.0/0 {details}\n"
    chains = (f"Chain {name} (policy DROP)\n{header}" for name in ("INPUT", "FORWARD", "OUTPUT"))
    assert traced(next(chains) + row + "".join(chains)).verdict == "accept"


def test_a_ticket_gives_what_is_whole_and_names_the_rest():
    plan = planned(
        "Logs hang.\n[root@cp ~]# kubectl get nodes\nNAME STATUS\n"
        f"[root@cp ~]# iptables -S | grep 10250\n{KUBELET_ACCEPT}\n"
        f"me@w1:~$ sudo iptables-save\n{CLOSED}"
        f"me@w1:~$ ssh w2 sudo iptables-save\n{OPEN}"
        f"me@w3:~$ sudo iptables-save\n{OPEN.replace('COMMIT', '')}",
        **WORKER,
    )
    assert errors(plan) == [("w1", "tcp/10250")]
    unread = {each.host: each.summary for each in plan.findings if each.unchecked}
    assert set(unread) == {"cp", "w3"}
    assert "line 4: the output of `iptables -S | grep 10250`" in unread["cp"]
    assert "COMMIT" in unread["w3"]
    assert not any("cp" in line.split() for line in plan.checked)


def test_of_two_listings_on_one_host_the_later_is_read():
    plan = planned(f"root@a:~# iptables-save\n{CLOSED}root@a:~# iptables-save\n{OPEN}", **WORKER)
    assert (plan.errors, plan.exit_code) == ([], 3)
    assert "line 1" in plan.findings[0].summary


def test_both_backends_of_one_host_are_read():
    plan = planned(
        f"root@a:~# iptables-save\n{CLOSED}root@a:~# iptables-legacy-save\n{OPEN}", **WORKER
    )
    assert [each.subject for each in plan.errors] == ["tcp/10250"]


def test_firewallds_running_zone_counts_and_not_its_permanent_one():
    running, command = ZONE.partition("\trule")[0], "root@a:~# firewall-cmd"
    text = f"{command} --list-all\n{running}{command} --permanent --list-all\n{ZONE}"
    assert "tcp/10250" in [each.subject for each in planned(text, **WORKER).errors]


def test_ufw_that_was_turned_off_afterwards_is_not_blamed():
    with pytest.raises(InputError, match="turned off"):
        planned(f"root@a:~# ufw status\n{UFW}root@a:~# ufw status\nStatus: inactive\n")


def test_a_missing_accept_does_not_make_the_node_a_worker():
    (finding,) = planned(OPEN).findings
    assert finding.summary.startswith("If this node is a control plane, its firewall blocks api-se")
    assert "If it is a worker, no needed flow" in finding.summary
    assert planned(OPEN, node_roles="worker").findings == []
    assert planned(table("-A INPUT -j ACCEPT")).findings == []
    assert errors(planned(OPEN, node_roles="control-plane")) == [("n", "tcp/6443")]


def test_etcd_is_never_opened_to_workers():
    plan = planned(OPEN, node_roles="control-plane,etcd", node_cidrs="10.0.0.0/24")
    sources = {step.id.split(":")[2]: added(step)[0].split()[1] for step in plan.steps}
    assert sources == {
        "api-server": "10.0.0.0/24",
        "etcd-client": "<CONTROL_PLANE_IP/32>",
        "etcd-peer": "<CONTROL_PLANE_IP/32>",
    }


SNMP_DROP = "-A INPUT -p udp --dport 161 -j DROP"


@pytest.mark.parametrize(
    ("rules", "blamed"),
    [
        (
            ["-A INPUT -j G", SNMP_DROP, "-A G -m state --state NEW -j ACCEPT", "-A G -j DROP"],
            "G 1",
        ),
        (["-A INPUT -s 10.0.0.0/8 -j ACCEPT", DROP_ALL, SNMP_DROP], "INPUT 1"),
        ([*BASICS, DROP_ALL, SNMP_DROP], None),
        ([*BASICS, DROP_ALL, DROP_ALL], None),
        (
            [
                "-A INPUT -s 10.0.0.0/8 -j DROP",
                "-A INPUT -s 10.1.0.0/16 -j ACCEPT",
                DROP_ALL,
                SNMP_DROP,
            ],
            None,
        ),
    ],
)
def test_a_dead_drop_is_blamed_on_the_accept_that_defeats_it(rules, blamed):
    findings = planned(table(*rules)).findings
    (dead,) = (f for f in findings if f.id == "firewall.rule-dead" and "DROP) is" in f.summary)
    assert dead.severity == ("warning" if blamed else "info")
    assert not blamed or f"{blamed} accepts packets that it should block" in dead.summary


def test_a_denial_above_the_allow_for_the_port_is_blamed_and_the_rule_goes_above_it():
    denial = "Anywhere                   DENY IN     10.0.0.0/8\n10250/tcp "
    plan = planned(UFW.replace("10250/tcp ", denial), node_roles="worker", cni="none")
    assert "-s 10.0.0.0/8 -j DROP" in str(plan.errors[0].evidence)
    assert plan.steps[0].commands[0].startswith("ufw prepend allow from")


SHUT = ["-P INPUT DROP", "-P FORWARD ACCEPT", "-P OUTPUT ACCEPT", "-A INPUT -i lo -j ACCEPT"]
HOSTS = {"worker1": SHUT, "master1": ["-P INPUT ACCEPT", *SHUT[1:]]}


def under(heading):
    return "\n".join(x for host, rules in HOSTS.items() for x in (heading.format(host), *rules))


@pytest.mark.parametrize(
    "text",
    [
        "$ ansible all -b -a 'iptables -S'\n" + under("{} | CHANGED | rc=0 >>"),
        under("{} | SUCCESS | rc=0 >>"),
        "pssh -h hosts -i iptables -S\n" + under("[1] 03:12:44 [SUCCESS] {}"),
        "$ pdsh -a iptables -S\n"
        + "\n".join(f"{h}: {HOSTS[h][n]}" for n in range(4) for h in HOSTS),
        "\n".join(f"{host}: {rule}" for host, rules in HOSTS.items() for rule in rules),
        under("On the {}:\n\n$ sudo iptables -S"),
        under("==> {} <=="),
        under("## {}"),
        under("On {}:").replace("\n", " \n").replace(" ", "\xa0"),
        under("---------------\n{}\n---------------"),
    ],
    ids=lambda text: text[:12],
)
def test_the_output_of_several_hosts_is_told_apart(text, cli, tmp_path):
    (tmp_path / "paste.txt").write_text(text + "\n")
    found = cli("diagnose", tmp_path / "paste.txt", "--json").json["findings"]
    assert {(each["host"], each["id"]) for each in found} == {
        ("worker1", "firewall.flow-blocked"),
        ("worker1", "firewall.flow-undecided"),
        ("worker1", "firewall.role-unknown"),
    }


def test_a_host_that_ansible_could_not_reach_is_not_checked(cli, tmp_path):
    text = 'ansible all -a "iptables -S"\nw2 | UNREACHABLE! => {\n    "unreachable": true\n}\n'
    (tmp_path / "paste.txt").write_text(
        "\n".join([text, "m | CHANGED | rc=0 >>", *HOSTS["master1"]])
    )
    answer = cli("diagnose", tmp_path / "paste.txt", "--json")
    assert (answer.code, [each["host"] for each in answer.json["findings"]]) == (3, ["w2"])
