"""A fix that no known file holds is reported, whatever other files the node has."""

from dataclasses import replace

from kuberemedy.areas.firewall.analysis import NodeAnalysis
from kuberemedy.core.snapshot import NodeChange
from tests.support import BASICS, DROP_ALL, fleet, native, planned, table
from tests.support.firewall import fleets

OURS = '-A INPUT -p tcp --dport 10250 -m comment --comment "kuberemedy: kubelet" -j ACCEPT'


def test_a_file_for_another_table_does_not_hide_it():
    other = native("tcp dport 23 drop")
    file = {"service": "nftables", "family": 0, "enabled": True, "path": "/etc/nftables.conf"}
    saved = [{**file, "texts": {file["path"]: other}}]
    nodes = fleet(worker=table(*BASICS, OURS, DROP_ALL), nftables=[other], saved=saved)
    change = NodeChange(change="r.0001", run="r", state="confirmed", ends_at_reboot=True)
    nodes["worker"] = replace(nodes["worker"], changes=[change])
    assert [(f.id, f.subject) for f in planned(nodes).findings] == [("firewall.not-lasting", "r")]


def test_nodes_with_the_same_fix_are_examined_once_and_each_shows_its_own(monkeypatch):
    examined = fleets.calls(monkeypatch, NodeAnalysis, "examine")
    nodes = fleets.fleet(table(*BASICS, OURS, DROP_ALL))
    made = {name: ("r", "Insert it.") for name in nodes if name != "control"}
    made |= {"w5": ("r", "Move it."), "w6": ("later", "Insert it.")}
    for name, (run, summary) in made.items():
        steps = {f"firewall:{name}:kubelet:tcp/10250": summary}
        change = NodeChange(change=run, run=run, state="confirmed", steps=steps)
        nodes[name] = replace(nodes[name], changes=[replace(change, ends_at_reboot=True)])
    assert {f.host: (f.subject, *f.evidence) for f in planned(nodes).findings} == made
    assert len(examined) == 4


def test_a_file_that_includes_by_a_variable_is_not_checked():
    text = 'define here = "/etc/nftables"\ninclude "$here/input.nft"\n'
    file = {"service": "nftables", "family": 0, "enabled": True, "path": "/etc/nftables.conf"}
    plan = planned(fleet(saved=[{**file, "texts": {file["path"]: text}}]))
    assert {each.id for each in plan.findings} == {"firewall.saved-rules-unreadable"}
    assert plan.exit_code == 3
