"""Real packets through real rules. The model must give the kernel's verdict, from every form."""

import os
import random
import subprocess
from collections import Counter

import pytest

from kuberemedy.firewall.readers import read_ruleset
from lab import Box
from tests.model import random_nft, random_rules
from tests.model.random_rules import DEVICES, address
from tests.model.wire import Wire
from tests.support import DATA

pytestmark = pytest.mark.kernel

RULESETS = int(os.environ.get("KERNEL_RULESETS", "8"))
TABLES = ("raw", "mangle", "nat", "filter")


@pytest.fixture
def peer(box):
    made = Box("peer")
    for net, device in enumerate(DEVICES, 1):
        link = f"ip link add name {device} up type veth peer name {device} netns {made.pid}"
        subprocess.run([*box.entry("net"), *link.split()], check=True)
        made.run(f"ip link set {device} up")
        for family, suffix in ((4, "/24"), (6, "/64 nodad")):
            box.run(f"ip address add {address(family, net, 1)}{suffix} dev {device}")
            for source in random_rules.sources(family)[device]:
                made.run(f"ip address add {source}{suffix} dev {device}")
    box.run("cd /proc/sys/net; echo 0 > ipv4/icmp_ratemask; echo > ipv6/icmp/ratemask")
    yield made
    made.close()


@pytest.mark.parametrize("family", [4, 6])
@pytest.mark.parametrize("backend", ["nft", "legacy"])
def test_the_model_agrees_with_the_kernel(box, peer, backend, family):
    program = f"{'iptables' if family == 4 else 'ip6tables'}-{backend}"
    box.run("ipset restore", stdin=random_rules.ipsets(family))
    sets = ("sets", box.run("ipset save"))
    wire = Wire(peer, family)
    seen = Counter()
    for seed in range(RULESETS):
        text = random_rules.ruleset(random.Random(f"{backend}{family}{seed}"), family)
        box.run(f"{program}-restore", stdin=text)
        real = wire.verdicts(seed)
        seen.update(real)
        forms = [f"{program}-save"] + [
            "; ".join(f"{program} -t {name} {flags}" for name in TABLES) for flags in ("-S", "-nvL")
        ]
        for form in forms:
            ruleset = read_ruleset([(form, box.run(form)), sets])
            assert not wire.disagreements(ruleset, real), f"seed {seed}, {form}\n{text}"
    assert {"accept", "drop"} <= set(seen)


@pytest.mark.parametrize("family", [4, 6])
@pytest.mark.parametrize("layers", [(), ("legacy", "nft")], ids=["alone", "layered"])
def test_native_tables_agree_with_the_kernel(box, peer, layers, family):
    programs = [f"{'iptables' if family == 4 else 'ip6tables'}-{layer}" for layer in layers]
    wire = Wire(peer, family)
    seen = Counter()
    for seed in range(RULESETS):
        dice = random.Random(f"{layers}{family}{seed}")
        script = random_nft.ruleset(dice, family)
        box.run("nft -f -", stdin=script)
        for program in programs:
            box.run(f"{program}-restore", stdin=random_nft.iptables_layer(dice, family, program))
        real = wire.verdicts(seed)
        seen.update(real)
        saved = [(program, box.run(f"{program}-save")) for program in programs]
        forms = {flags: box.run(f"nft {flags} list ruleset") for flags in ("-j", "-a", "-nn")}
        for form, text in {**forms, "as written": script}.items():
            ruleset = read_ruleset([*saved, (form, text)])
            assert not wire.disagreements(ruleset, real), f"seed {seed}, {form}\n{script}"
            assert not ruleset.misprinted()
    assert {"accept", "drop"} <= set(seen)


@pytest.mark.parametrize("flags", ["-j", "-a"])
def test_a_native_rules_text_makes_the_same_rule(box, flags):
    box.run("ip link add eth0 type veth peer name cali7")
    scripts = [
        random_nft.ruleset(random.Random(seed), 4 + seed % 2 * 2) for seed in range(RULESETS)
    ]
    for script in [*scripts, (DATA / "nft/every-statement.nft").read_text()]:
        box.run("nft -f -", stdin=script)
        before = box.run("nft -s list ruleset").splitlines()
        commands = []
        for table in read_ruleset([("listing", box.run(f"nft {flags} list ruleset"))]).tables:
            commands.append(f"flush table {table.label}")
            for chain in table.chains.values():
                assert all(rule.exact for rule in chain.rules)
                commands += [f"add rule {table.label} {chain.name} {r.text}" for r in chain.rules]
        box.run("nft -f -", stdin="\n".join([*commands, ""]))
        assert box.run("nft -s list ruleset").splitlines() == before
