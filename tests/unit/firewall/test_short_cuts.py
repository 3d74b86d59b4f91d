"""Each short cut gives what the general way gives, errors included."""

import ipaddress
import random
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import netaddr
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuberemedy.areas.firewall.model import fields, runs
from kuberemedy.areas.firewall.model.packets import PacketSet
from kuberemedy.areas.firewall.model.readers import nft, plain, read_dump, read_ruleset, rules
from kuberemedy.areas.firewall.model.readers.tables import DEEPEST_NESTING, Heading, check_nesting
from kuberemedy.areas.firewall.model.shadow import shadows
from kuberemedy.areas.firewall.model.syntax import iptables_syntax
from kuberemedy.areas.firewall.model.trace import Question, trace
from kuberemedy.core.errors import InputError
from kuberemedy.inputs import pastes
from kuberemedy.inputs.pastes import cleaning
from lab.made_up import rulesets

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)
PROXY, LAST = rulesets.kube_proxy(60)
MANY, LAST_OF_MANY = rulesets.kube_proxy(700, is_uniform=True)
WHOLE = [PROXY, rulesets.by_hand(30)[0]]
WHOLE.append("-P INPUT DROP\n-P FORWARD DROP\n-P OUTPUT DROP\n-N A\n" + "-A INPUT -i lo -j A\n" * 5)
DAMAGE = [
    '"', "\\", " ", "\t", "\n", "\r", "\xa0", "\x1b[1m", "> ", "é", "-", "!", "&quot;", "<br>", "9",
    "\n...\n", "\n```\n", "\nCOMMIT\n", "\n-A INPUT -j DROP\n", "\n[5:7] -A INPUT -j NOWHERE\n",
    " -j ", " -j DROP", " -g KUBE-SERVICES", " -jDROP", " --jump DROP", " --goto=X", " -c 1 2",
    " --comment", ' --comment "-j"', ' --comment "a\n-A INPUT -j DROP\nb"', " --name -j", " -f",
    "\n# apiVersion: v1\n", "\ntable inet t {\n}\n", "\nChain INPUT (policy DROP)\n", "\n#",
]  # fmt: skip


def damaged(seed):
    rng = random.Random(seed)
    text = rng.choice(WHOLE)
    for _ in range(rng.randrange(3)):
        gaps = [found.start() for found in re.finditer(r"\s", text)]
        at = rng.choice(gaps) if rng.random() < 0.7 else rng.randrange(len(text))
        text = text[:at] + rng.choice(DAMAGE) + text[at + rng.choice([0, 0, 0, 1, 9]) :]
    return text


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (InputError, ValueError) as error:
        return str(error)


def reading(text, is_from_a_node):
    def described(rule):
        meaning = outcome(lambda: repr(rule.meaning))
        return rule.text, rule.packets, rule.exact, meaning

    dump = read_dump(text, "rules", Heading() if is_from_a_node else None)
    return dump.gaps, [
        (table.name, table.family, chain.name, chain.policy, list(map(described, chain.rules)))
        for table in dump.tables
        for chain in table.chains.values()
    ]


@pytest.mark.parametrize("is_from_a_node", [False, True])
def test_damaged_dumps_are_read_and_refused_alike(monkeypatch, is_from_a_node):
    texts = list(map(damaged, range(250)))
    quick = [outcome(reading, text, is_from_a_node) for text in texts]
    monkeypatch.setattr(plain, "lines", plain._one_by_one)
    monkeypatch.setattr(rules, "_dispatch", lambda *_: None)
    assert quick == [outcome(reading, text, is_from_a_node) for text in texts]
    assert 40 < sum(isinstance(each, str) for each in quick) < 210


@pytest.mark.parametrize("text", WHOLE, ids=["kube-proxy", "by hand", "-S"])
def test_usual_rules_take_the_short_cut(text):
    lines = plain.lines(text, iptables_syntax.statements)
    assert [bool(rule) for _, _, rule in lines] == [line[:2] == "-A" for line in text.split("\n")]


@seeded
@given(st.lists(st.sampled_from([*DAMAGE, " -j A", " -g A", " --to 1", " -m x", ' "a b"'])))
def test_a_plain_rules_target_is_the_one_that_its_words_give(pieces):
    for start, end in pairwise(range(0, len(pieces) + 3, 3)):
        for tail in ("", " -j B", " -j B --to 2"):
            line = f"-A INPUT -p tcp{''.join(pieces[start:end])}{tail}"
            for _, _, rule in plain.lines(line, iptables_syntax.statements):
                if rule:
                    assert iptables_syntax.target(rule[2]) == (rule[3], bool(rule[4]))
                    assert iptables_syntax.without_counters(rule[2]) == (rule[2], None)


def test_a_plain_save_needs_no_cleaning_and_is_not_nft():
    texts = [text for text in map(damaged, range(600)) if pastes.is_plain_save(text)]
    assert 200 < len(texts) < 550
    for text in texts:
        assert cleaning.parts(text, "rules", lambda _: False) == [text]
        assert not nft.looks_like_nft(text)


@seeded
@given(
    st.lists(
        st.sampled_from(["0", "1", "01", "99", "255", "256", "", "٣"]), min_size=3, max_size=5
    ),
    st.sampled_from(["", "/0", "/8", "/08", "/31", "/32", "/33", "/", "\n"]),
)
def test_networks_are_read_as_python_reads_them(octets, prefix):
    text = ".".join(octets) + prefix
    try:
        network = ipaddress.ip_network(text, strict=False)
        expected = 4, ((int(network[0]), int(network[-1])),)
    except ValueError:
        expected = f"{text!r} is not an address or a network"
    assert outcome(fields.network, text) == expected


@seeded
@given(st.sampled_from([4, 6]), st.data())
def test_networks_are_written_as_netaddr_writes_them(family, data):
    low, high = sorted(data.draw(st.integers(0, fields.SRC[family].top)) for _ in range(2))
    blocks = netaddr.iprange_to_cidrs(*(netaddr.IPAddress(end, family) for end in (low, high)))
    assert fields.cidrs(((low, high),), family) == list(map(str, blocks))


def test_the_special_ipv6_addresses():
    assert fields.cidrs(fields.LOOPBACK[6] + fields.MULTICAST[6], 6) == ["::1/128", "ff00::/8"]
    assert fields.ORDINARY_ADDRESSES[6] == ((1 << 120, (0xFE << 120) - 1),)


def test_chains_may_nest_to_the_limit_and_no_deeper():
    check_nesting({str(n): [str(n + 1)] for n in range(1, DEEPEST_NESTING)}, "rules")
    with pytest.raises(InputError, match="nest more than"):
        check_nesting({str(n): [str(n + 1)] for n in range(DEEPEST_NESTING)}, "rules")


def test_skipping_rules_changes_no_trace(monkeypatch):
    ruleset = read_ruleset([("rules", PROXY)])
    questions = [
        Question(chain=chain, proto=LAST.protocol, src="10.0.0.0/8", dst=dst, dport=port)
        for chain in ("INPUT", "FORWARD", "OUTPUT")
        for dst in (LAST.address, "10.96.0.0/12", rulesets.NODE)
        for port in (str(LAST.port), "10250", None)
    ]
    quick = [trace(ruleset, question) for question in questions]
    monkeypatch.setattr(PacketSet, "has_any", lambda *_: True)
    assert quick == [trace(ruleset, question) for question in questions]


@pytest.mark.parametrize("first", ["", "-d 10.0.0.9/32 -j DNAT --to-destination {}"])
def test_the_services_that_are_left_unread_change_no_trace(monkeypatch, first):
    """The other rules lie before, between and after the Services', and one changes the address."""
    rules = [line for line in MANY.split("\n") if line.startswith("-A KUBE-SERVICES")]
    ranges = (f"-A KUBE-SERVICES -s 10.0.0.{n}/32 -j RETURN" for n in range(runs.LONG))
    text = MANY.replace(rules[70], "\n".join([*ranges, rules[70]]))
    text = text.replace("-A PREROUTING", f"-A PREROUTING {first}\n-A PREROUTING")
    text = text.format(LAST_OF_MANY.address)
    text = text.replace("-A FORWARD", "-A FORWARD -j KUBE-SERVICES\n-A FORWARD", 1)
    refusals = (re.sub("KUBE-SVC-.*", "KUBE-REFUSE", each) for each in rules[-70:-1])
    filtering = "\n".join([":KUBE-REFUSE - [0:0]", "-A KUBE-REFUSE -j DROP", *refusals, "COMMIT"])
    text = text.replace("COMMIT", filtering, 1)
    addresses = [rules[n].split()[3] for n in (0, 69, 70, -2)]
    questions = [
        Question(chain="FORWARD", proto=LAST_OF_MANY.protocol, src=src, dst=dst)
        for src in ("10.0.0.3", "10.0.1.0/24")
        for dst in (*addresses, addresses[0].replace("/32", "/15"), "10.0.0.9")
    ]

    def answers():
        ruleset = read_ruleset([("rules", text)])
        traces = [trace(ruleset, question) for question in questions]
        rules = ruleset.tables[1].chains["KUBE-SERVICES"].rules
        return traces, sum("meaning" not in vars(rule) for rule in rules)

    quick, unread = answers()
    monkeypatch.setattr(runs, "_TO_A_SERVICE", re.compile("no rule"))
    assert (quick, 0) == answers()
    assert unread > runs.LONG
    assert {each.verdict for each in quick} >= {"accept", "mixed"}


@pytest.mark.parametrize(
    ("proxy", "last", "damage", "said"),
    [
        (
            PROXY,
            LAST,
            ("-d {0.address}/32", "-d 10.96.0.999/32"),
            "'10.96.0.999/32' is not an address",
        ),
        (MANY, LAST_OF_MANY, ("-d {0.address}/32", "-d 10.96.0.256/32"), "'10.96.0.256/32' is not"),
        (MANY, LAST_OF_MANY, ("-d {0.address}/32", "-d 10.96.0.01/32"), "'10.96.0.01/32' is not"),
        (MANY, LAST_OF_MANY, ("--dport {0.port} -j", "--dport 65536 -j"), "65536 is too large"),
    ],
    ids=["few", "octet", "zero", "port"],
)
def test_a_damaged_rule_is_refused_though_the_packet_is_for_another_address(
    proxy, last, damage, said
):
    text = proxy.replace(damage[0].format(last), damage[1])
    question = Question(chain="INPUT", proto="tcp", src="10.0.0.1", dst=rulesets.NODE, dport="22")
    with pytest.raises(InputError, match=rf"rules, line \d+: {said}"):
        trace(read_ruleset([("rules", text)]), question)


def test_planted_dead_rules_are_found():
    text, planted = rulesets.by_hand(600)
    (table,) = read_ruleset([("rules", text)]).tables
    assert planted
    assert planted <= {str(each.place) for each in shadows(table) if each.is_dead}


_HEAVY = {"ansible", "ansible_runner", "cryptography", "jinja2", "kubernetes", "yaml"}
_SMALL = Path(__file__).parents[3] / "examples/accept-below-drop.rules"
_PACKET = ["--chain", "INPUT", "--proto", "tcp", "--src", "10.0.0.1", "--dst", "10.0.0.2"]


@pytest.mark.parametrize(
    ("arguments", "said", "unwanted"),
    [
        (["--help"], "usage:", {"msgspec", "netaddr", "kuberemedy.areas.firewall"}),
        (["trace", _SMALL, *_PACKET], "Path:", {"kuberemedy.areas.firewall.model.readers.nft"}),
    ],
    ids=["help", "trace"],
)
def test_starting_imports_no_heavy_library(arguments, said, unwanted):
    program = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from kuberemedy.cli import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )
    imported = set(done.stderr.split())
    assert said in done.stdout
    assert "kuberemedy.cli" in imported
    assert not imported & {*_HEAVY, *unwanted, "kuberemedy.planning.areas"}
