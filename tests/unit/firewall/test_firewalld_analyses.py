"""What needs no daemon: the filters, and editing a file's text."""

import re
from xml.etree import ElementTree

import pytest
from ansible_collections.kuberemedy.k8s.plugins.module_utils.firewall.firewalld import items, xml
from hypothesis import given
from hypothesis import strategies as st

from kuberemedy.areas.firewall import firewalld_filters
from kuberemedy.areas.firewall.model import fields, ranges
from kuberemedy.areas.firewall.model.firewalld import pod_access, stored_rules
from kuberemedy.areas.firewall.model.firewalld.config import Configuration, Policy, Zone
from kuberemedy.areas.firewall.model.packets import where
from kuberemedy.core.errors import InputError
from tests.support.firewall.firewalld import edit, rule

ZONES = {
    "work": {"sources": ["10.1.0.0/16", "fd00::/8"]},
    "home": {"sources": ["10.0.0.0/8", "02:00:00:00:00:01"], "interfaces": ["eth1"]},
    "dmz": {"sources": ["ipset:edge"], "interfaces": ["cali+"]},
    "block": {"interfaces": ["wan0"], "ingress_priority": -1},
}
EDGE = {"edge": {"entries": ["172.16.0.5-172.16.0.9", "192.0.2.0/24"]}}


def info(runtime, permanent=None):
    return {"state": "running", "runtime": runtime, "permanent": permanent or {}, "changed": False}


@pytest.mark.parametrize(
    ("source", "interface", "zone"),
    [
        ("10.1.2.3", "eth0", "home"),  # By name, and not by the longer prefix.
        ("fd00::1", "eth1", "work"),
        ("198.51.100.1", "eth1", "home"),
        ("198.51.100.1", "eth10", "public"),
        ("172.16.0.7", "eth1", "dmz"),
        ("192.0.2.1", "", "dmz"),
        (None, "cali12ab", "dmz"),
        ("10.1.2.3", "wan0", "block"),
    ],
)
def test_zone_of(source, interface, zone):
    facts = info({"zones": ZONES, "ipsets": EDGE, "default_zone": "public"}, {"default_zone": "x"})
    assert firewalld_filters.zone_of(facts, source=source, interface=interface) == zone
    assert (
        firewalld_filters.zone_of(facts, source=source, interface=interface, permanent=True) == "x"
    )


@pytest.mark.parametrize(
    ("facts", "options", "complaint"),
    [
        ("text", {"interface": "a"}, "must be the result"),
        ({"state": "absent", "permanent": {}}, {"interface": "a"}, "not installed"),
        (info(None), {"interface": "a"}, "no running configuration"),
        (info({}), {"source": "10.0.0.0/8"}, "one IP address"),
        (info({}), {}, "needs a source"),
    ],
)
def test_zone_of_refuses(facts, options, complaint):
    with pytest.raises(InputError, match=complaint):
        firewalld_filters.zone_of(facts, **options)


def test_drift_sees_through_spellings():
    running = {
        "ports": ["80-82/tcp"],
        "sources": ["10.0.0.1"],
        "protocols": ["4"],
        "interfaces": ["eth0"],
        "target": "DROP",
    }
    stored = {"ports": ["80/tcp", "81/tcp"], "sources": ["10.0.0.1/32"], "protocols": ["ipencap"]}
    facts = info(
        {"zones": {"a": running}, "direct": {"rules": [rule("--comment '\"a b\"'")]}},
        {
            "zones": {"a": stored, "b": {}},
            "direct": {"rules": [rule("--comment 'a b'"), rule("-j LOG", invalid="")]},
        },
    )
    assert [
        (d["only_in"], d["zone"], d["what"], d["value"]) for d in firewalld_filters.drift(facts)
    ] == [
        ("runtime", "a", "port", "82/tcp"),
        ("runtime", "a", "target", "DROP"),
        ("permanent", "a", "target", "default"),
        ("permanent", "b", "zone", "b"),
        ("permanent", None, "direct_rule", rule("-j LOG")),
    ]
    assert "eth0" in [each["value"] for each in firewalld_filters.drift(facts, interfaces=True)]


spans = st.tuples(st.integers(1, 30), st.integers(0, 8)).map(lambda r: f"{r[0]}-{sum(r)}/tcp")


def numbers(document):
    ports = xml.values(ElementTree.fromstring(document), "port")
    ends = ([int(number) for number in re.findall(r"\d+", port)] for port in ports)
    return {number for each in ends for number in range(each[0], each[-1] + 1)}


def zone_with(ports):
    document = b"<zone>\n</zone>"
    for port in ports:
        document = xml.edited(document, edit("port", port))
    return document


@given(st.lists(spans, max_size=4), spans, st.sampled_from(["add", "remove"]))
def test_port_edits_are_set_operations_with_exact_inverses(ports, port, op):
    document = zone_with(ports)
    before, asked = numbers(document), numbers(zone_with([port]))
    parts = items.narrowed(edit("port", port, op=op), ports)
    for part in parts:
        document = xml.edited(document, part)
    assert numbers(document) == (before | asked if op == "add" else before - asked)
    for part in parts:
        document = xml.edited(document, {**part, "op": "remove" if op == "add" else "add"})
    assert numbers(document) == before


@pytest.mark.parametrize(
    "document",
    [
        "<direct></direct>",
        "<direct>\r\n</direct>\r\n",
        "<direct>\n  <!-- é </direct> <rule> -->\n  </direct  >\n<!-- </x> -->",
        """<direct>\n<chain ipv="ipv4" table="nat" chain='a/>b'></chain></direct>""",
    ],
)
def test_adding_and_removing_restores_every_byte(document):
    value = rule("""-m comment --comment "it's <é> & more" """)
    added = xml.edited(document.encode(), edit("direct_rule", value))
    assert xml.values(ElementTree.fromstring(added), "direct_rule") == [value]
    removed = xml.edited(added, edit("direct_rule", value, op="remove"))
    assert removed.decode() == document


def test_an_empty_root_element_can_be_added_to():
    added = xml.edited(b"<zone target='DROP'/>\n", edit("source", "ipset:nodes"))
    assert added == b"""<zone target='DROP'><source ipset="nodes"/></zone>\n"""


@pytest.mark.parametrize(("kind", "verdict"), [(135, "accept"), (128, "drop")])
def test_a_stored_policy_lets_neighbour_discovery_into_a_zone_that_drops(kind, verdict):
    accept = 'rule family="ipv6" icmp-type name="neighbour-solicitation" accept'
    policy = Policy(ingress_zones=["ANY"], egress_zones=["HOST"], rich_rules=[accept])
    stored = Configuration("nftables", "drop", {"drop": Zone(target="DROP")}, {"ipv6": policy})
    sent = where(fields.PROTOCOL, ranges.of(fields.ICMPV6)) & pod_access.NEW
    sent &= where(fields.ICMP_TYPE, ranges.of(kind << 8))
    sent &= where(fields.IN, fields.interfaces("eth0"))
    table = stored_rules.filter_tables(stored, 6, "stored")[0]
    assert [each.verdict for each in pod_access.outcomes_in(table, sent, 6, "INPUT")] == [verdict]
