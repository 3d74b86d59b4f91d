"""Kills a repair at each of its stages in turn, and judges the nodes each time."""

import json
import sys

from lab.boxes import PYTHON
from tests.support.etcd import real

# Kills the module when a stage is done for the first time, just before it would record that.
_HOOK = """
import json, os, sys
def watch(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("/progress.json"):
        change = os.path.splitext(os.path.dirname(arguments[1]))[0]
        action = json.load(open(change + ".json"))["steps"][0]["change"]["action"]
        stage = action + ": " + list(json.load(open(arguments[0])))[-1] + "\\n"
        if stage not in open("/run/stages").readlines():
            open("/run/stages", "a", buffering=1).write(stage)
            os.kill(os.getpid(), 9)
sys.addaudithook(watch)
"""
_WALS = "find /var/lib/etcd* -name '*.wal' -not -path '*/.kuberemedy-*' -printf '%i\\n'"


def interrupting(cli, cluster, stages):
    """A `repair` for tests.support.etcd.recoveries. It adds each stage that it hit to `stages`."""
    lab, run = cluster.lab, real.command(cli, cluster.lab)

    def repair(*arguments):
        python = f'#!/bin/sh\nPYTHONPATH=/run/hook exec {PYTHON} "$@"\n'
        for node in lab.nodes.values():
            node.run("install -D /dev/stdin /run/hook/sitecustomize.py", _HOOK)
            node.run("install /dev/stdin /var/lib/mortal", python)
        inventory = lab.write_inventory("mortal.json", ansible_python_interpreter="/var/lib/mortal")
        wals = {name: set(node.run(_WALS).split()) for name, node in lab.nodes.items()}
        while True:
            for node in lab.nodes.values():
                node.run("cat > /run/stages", "".join(f"{each}\n" for each in stages))
            answer = run(*arguments, inventory=inventory)
            hit = {
                x for node in lab.nodes.values() for x in node.run("cat /run/stages").split("\n")
            }
            if not (new := sorted(hit - {"", *stages})):
                return answer
            stages.extend(new)
            print("killed at", new, file=sys.__stderr__)
            assert answer.code == 5, new
            assert all(wals[name] <= set(lab[name].run(_WALS).split()) for name in wals), new
            assert len(_clusters_with_a_leader(cluster)) <= 1, new

    return repair


def _clusters_with_a_leader(cluster):
    found = set()
    for name, node in cluster.lab.nodes.items():
        if node.run("ss -Hltn 'sport = :2379'"):
            words = "--command-timeout=1s", "endpoint", "status", "-w", "json"
            for each in json.loads(cluster.etcdctl(name, *words, check=False) or "[]") or ():
                if each["Status"].get("leader"):
                    found.add(each["Status"]["header"]["cluster_id"])
    return found
