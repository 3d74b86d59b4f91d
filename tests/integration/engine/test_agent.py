"""The node's side on a real kernel, under the oldest Python that nodes may have and under ours."""

import json
import shlex
import sys

import pytest

from kuberemedy.core import storage
from kuberemedy.engine import node_code
from module_utils.agent import envelope
from tests.support import (
    BASICS,
    DATA,
    DROP_ALL,
    KUBELET_ACCEPT,
    ROOT,
    fleet,
    planned,
    python_3_6,
    table,
    wait_for,
)

pytestmark = pytest.mark.kernel

MODULE = (ROOT / "modules/node_agent.py").read_text()
SOURCES = {name: node_code.packed(name) for name in node_code.packages()}
LOG = '-A INPUT -m comment --comment "{{ 7*7 }} $(id) \\"quoted\\"" -j LOG'
FAULT = table(*BASICS, LOG, f"[771:61000] {DROP_ALL}", f"[5:300] {KUBELET_ACCEPT}")
RUN = "20260101-000000-0000"


class Agent:
    def __init__(self, box, python, backend):
        self.box, self.python, self.backend = box, python, backend
        self.program = f"iptables-{backend}"

    def ask(self, operation, **request):
        request = {"operation": operation, "change": f"{RUN}.1", "run": RUN, **request}
        arguments = json.dumps({"request": envelope.pack(request), "sources": SOURCES})
        module = MODULE.replace("<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>", arguments)
        output = self.box.run(f"cd /run; {shlex.quote(self.python)} -BS", stdin=module)
        return envelope.unpack(json.loads(output)["answer"])

    def load(self, rules=FAULT):
        self.box.run(f"{self.program}-restore --counters", stdin=rules)
        self.before = self.rules()
        steps = storage.plain(planned(fleet(worker=self.box.run(f"{self.program}-save"))).steps)
        text = json.dumps([{**step, "proofs": []} for step in steps])
        self.steps = json.loads(text.replace('"nft"', f'"{self.backend}"'))

    def iptables(self, arguments):
        return self.box.run(f"{self.program} {arguments}")

    def rules(self):
        return self.box.rules(self.program)

    def apply(self, undo_after=60, **request):
        return self.ask("apply", steps=self.steps, undo_after=undo_after, **request)

    def confirm(self):
        return self.ask("confirm", probes={}, over_ssh=False, areas=[])

    def roll_back(self):
        return self.ask("undo", rollback=True, reason="")


@pytest.fixture(params=["nft", "legacy", "nft on Python 3.6"])
def agent(request, box):
    python = python_3_6() if "3.6" in request.param else sys.executable
    made = Agent(box, python, request.param.split()[0])
    made.load()
    return made


def test_observing_changes_nothing(agent):
    facts = agent.ask("observe", areas=["firewall"])["facts"]["firewall"]
    assert [dump["backend"] for dump in facts["dumps"] if "10250" in dump["text"]] == [
        agent.backend
    ]
    assert facts["problems"] == []
    assert (agent.rules(), agent.box.run("ls /var/lib")) == (agent.before, "")


def test_a_file_in_the_logins_folder_is_not_imported(agent):
    agent.box.run("echo 'raise SystemExit(9)' | tee /run/json.py /run/subprocess.py")
    assert agent.ask("observe", areas=[])["changes"] == []


def test_counters_and_other_writers_rules_survive_change_and_rollback(agent):
    assert agent.apply()["state"] == "armed"
    assert agent.confirm()["state"] == "confirmed"
    assert planned(fleet(worker="\n".join(agent.rules()))).findings == []
    agent.iptables("-I INPUT 1 -s 192.0.2.1 -j DROP")
    agent.iptables("-A INPUT -s 192.0.2.2 -j DROP")
    assert agent.roll_back()["state"] == "rolled-back"
    assert [line for line in agent.rules() if "192.0.2" not in line] == agent.before
    saved = agent.box.run(f"{agent.program}-save -c")
    assert f"[771:61000] {DROP_ALL}\n[5:300] {KUBELET_ACCEPT}\n[0:0] -A INPUT -s 192.0.2.2" in saved
    assert "192.0.2.1" in saved
    assert agent.box.run("cd /var/lib/kuberemedy; stat -c %a . *.json").split() == ["700", "600"]


def test_the_timer_undoes_it_and_a_late_confirmation_says_so(agent):
    assert agent.apply(undo_after=1)["state"] == "armed"
    wait_for(lambda: agent.rules() == agent.before)
    assert agent.confirm()["state"] == "undone"


def test_a_twin_of_a_rule_in_the_tail_is_not_taken_for_it(agent):
    agent.load(table(*BASICS, DROP_ALL, BASICS[2], KUBELET_ACCEPT))
    agent.apply()
    rules = [line for line in agent.rules() if line.startswith("-A")]
    assert (rules[:3], rules[-2:]) == (BASICS, [DROP_ALL, BASICS[2]])
    agent.roll_back()
    assert agent.rules() == agent.before


def test_a_policy_is_never_touched(agent):
    agent.load(table(":INPUT DROP [0:0]", *BASICS))
    agent.apply()
    assert ":INPUT DROP" in agent.rules()
    assert len(agent.rules()) == len(agent.before) + 1


def test_a_changed_tail_is_refused(agent):
    agent.iptables("-A INPUT -p udp -j ACCEPT")
    changed = agent.rules()
    assert "has changed" in agent.apply()["error"]
    assert agent.rules() == changed


def test_one_change_at_a_time(agent):
    agent.apply()
    assert "neither confirmed nor undone" in agent.apply(change=f"{RUN}.2")["error"]


def test_rollback_does_not_revive_a_rule_whose_drop_is_gone(agent):
    agent.apply()
    agent.confirm()
    agent.iptables("-D INPUT -j DROP")
    changed = agent.rules()
    assert "someone has changed" in agent.roll_back()["error"]
    assert agent.rules() == changed


def test_rollback_after_a_reboot_has_nothing_to_do(agent):
    agent.apply()
    agent.confirm()
    agent.load()
    assert (agent.roll_back()["state"], agent.rules()) == ("rolled-back", agent.before)


def test_a_write_that_fails_halfway_is_undone(agent):
    raw = table("-A PREROUTING -p tcp --dport 10250 -j DROP", name="raw")
    agent.load(raw + FAULT)
    agent.steps[0]["change"]["edits"][-1]["rule"] = "-j NO-SUCH-CHAIN"
    assert (agent.apply()["state"], agent.rules()) == ("undone", agent.before)


def test_a_full_disk_changes_nothing(agent):
    agent.box.run("mount -t tmpfs -o size=4k none /var/lib; cat /dev/zero > /var/lib/full || :")
    assert "No space left" in agent.apply()["error"]
    assert agent.rules() == agent.before


@pytest.mark.parametrize("protocol", [6, 17, 4])
def test_a_probe_that_nothing_listens_for_is_seen_to_arrive(agent, protocol):
    probe = {"protocol": protocol, "port": 4789, "source": "127.0.0.1", "destination": "127.0.0.2"}
    probe.update(from_pod=False, to_pod=False, arrives_here=True)
    agent.steps[0]["proofs"] = [{"description": "it", "probe": probe}]

    def attempt(change):
        agent.apply(change=change)
        (result,) = agent.ask("probe", probes=[{"kind": "firewall", "probe": probe}])["results"]
        return agent.ask("confirm", change=change, probes={"it": result}, over_ssh=False, areas=[])

    # To the sender, this REJECT looks just like a closed port.
    agent.iptables("-I INPUT 1 -d 127.0.0.2 -j REJECT")
    assert "never arrived" in attempt("rejected")["detail"]
    agent.iptables("-D INPUT -d 127.0.0.2 -j REJECT")
    assert "seen to arrive" in attempt("accepted")["proofs"]["it"]


def test_a_busy_writer_at_the_top_loses_nothing(agent):
    agent.iptables("-N cali-busy")
    # The chain must stay short: iptables-nft-save starts again at every write that it overlaps.
    writer = f"""n=0; while [ ! -e /run/stop ]; do
        {agent.program} -w -I INPUT 1 -j cali-busy; sleep 0.01
        if [ $n -lt 40 ]; then n=$((n+1)); else {agent.program} -w -D INPUT -j cali-busy; fi
    done; echo $n > /run/written"""
    agent.box.run(f"setsid sh -c {shlex.quote(writer)} <&- >/dev/null 2>&1 &")
    for attempt in range(3):
        assert agent.apply(change=f"c{attempt}")["state"] == "armed"
        assert agent.rules()[-3:-1] == [LOG, DROP_ALL]
        assert (
            agent.ask("undo", change=f"c{attempt}", rollback=False, reason="")["state"] == "undone"
        )
    written = int(agent.box.run("touch /run/stop; until cat /run/written; do sleep 0.05; done"))
    assert [line for line in agent.rules() if "cali-busy" not in line] == agent.before
    assert sum("-j cali-busy" in line for line in agent.rules()) == written


def test_a_stored_node_journal_is_rolled_back(box):
    stored = {path.name: path.read_text() for path in (DATA / "formats").glob("node-journal-1.*")}
    change = json.loads(stored["node-journal-1.json"])["change"]
    box.make_files_private()
    box.run("ipset create cali40all-ipam-pools hash:net; mkdir /var/lib/kuberemedy")
    box.run("iptables-nft-restore", stdin=stored["node-journal-1.after.rules"])
    box.run(f"cat > /var/lib/kuberemedy/{change}.json", stdin=stored["node-journal-1.json"])
    box.run(
        "mkdir -p /etc/iptables; cat > /etc/iptables/rules.v4", stored["node-journal-1.saved.rules"]
    )
    agent = Agent(box, sys.executable, "nft")
    assert agent.ask("undo", change=change, rollback=True, reason="")["state"] == "rolled-back"
    assert sorted(agent.rules()) == sorted(stored["node-journal-1.before.rules"].splitlines())
    assert "10.22.76" not in box.run("cat /etc/iptables/rules.v4")
