"""A slice of each experiment in which the kernel is the judge."""

import random
import re

import pytest

from kuberemedy.areas.firewall.model.readers import read_ruleset
from lab.faults import EXAMPLE
from tests.support import DATA, planned
from tests.support.firewall import random_nft, repairs, verdicts

pytestmark = pytest.mark.kernel

ONE_OF_EACH = [("legacy", 6), ("nft", 4), ("native", 4), ("layered", 6)]
OTHERS = [
    pytest.param(*each, marks=pytest.mark.full)
    for each in verdicts.LAYOUTS
    if each not in ONE_OF_EACH
]


@pytest.mark.parametrize(("layout", "family"), [*ONE_OF_EACH, *OTHERS])
def test_every_form_gives_the_kernels_verdict_and_rule(layout, family):
    tally = verdicts.run(layout, family, range(4), other_forms=12)
    assert tally.wrong == []
    assert tally.counts["model", "right"] > 3 * verdicts.PACKETS
    assert tally.counts["kernel", "accept"]
    assert tally.counts["kernel", "drop"]


@pytest.mark.parametrize(("layout", "family"), ONE_OF_EACH)
def test_a_plan_does_what_it_says_once_and_is_undone_whole(layout, family):
    counts, wrong = repairs.run(layout, family, range(2))
    assert wrong == []
    assert counts["required packets fixed"]


@pytest.mark.parametrize("flags", ["-j", "-a"])
def test_a_native_rules_text_makes_the_same_rule(box, flags):
    box.run("ip link add eth0 type veth peer name cali7")
    scripts = [random_nft.Generator(random.Random(n), 4 + n % 2 * 2, 0).script() for n in range(8)]
    for script in [*scripts, (DATA / "nft/every-statement.nft").read_text()]:
        # After a test of ICMP, nft 1.0.6 lists `th dport` in a form that it cannot load again.
        box.run("nft -f -", stdin=re.sub(r"icmp.*th dport.*|flags dormant", "", script))
        before = box.run("nft -s list ruleset").splitlines()
        commands = []
        for table in read_ruleset([("listing", box.run(f"nft {flags} list ruleset"))]).tables:
            commands.append(f"flush table {table.label}")
            for chain in table.chains.values():
                assert all(rule.exact for rule in chain.rules)
                commands += [f"add rule {table.label} {chain.name} {r.text}" for r in chain.rules]
        box.run("nft -f -", stdin="\n".join([*commands, ""]))
        assert box.run("nft -s list ruleset").splitlines() == before


@pytest.mark.parametrize(
    "form", ["iptables-save", "iptables -S", "iptables -nvL", "iptables -vL -n --line-numbers"]
)
def test_the_commands_printed_for_a_paste_fix_it_and_undo_it(box, form):
    box.run("iptables-restore", stdin=EXAMPLE.read_text())
    before = box.rules()
    (step,) = planned(box.run(form), control_plane_cidrs="10.22.76.11").steps
    box.run("\n".join(step.commands))
    after = planned(box.run(form), control_plane_cidrs="10.22.76.11", node_roles="worker")
    assert after.findings == []
    box.run("\n".join(step.undo_commands))
    assert box.rules() == before
