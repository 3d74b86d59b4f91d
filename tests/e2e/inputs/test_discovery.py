"""With no inventory. sshd, etcd, the API server and kubeadm's files are real. No kubelet runs."""

import json
import os
import subprocess
from base64 import b64decode
from pathlib import Path

import pytest

from kuberemedy import Cluster, Login
from lab import Lab, faults, programs
from lab.api_server import ApiServer, inside
from tests.support import BIN, all_rules, kubelet, playbook

pytestmark = pytest.mark.cluster

A, B, C, D = (f"10.22.76.{number}" for number in (11, 12, 13, 14))
FIREWALL = "--only=firewall"
STACKED = ["control-plane", "etcd"]


def connection(lab):
    """These variables keep ssh inside the lab."""
    return json.loads(lab.inventory.read_text())["all"]["vars"]


def login(lab):
    return "-e", json.dumps(connection(lab))


def logins(box):
    return int(box.run("cat /run/logins 2>&- | wc -l"))


def count_logins(lab):
    for box in lab.nodes.values():
        forced = r'command="echo >>/run/logins; eval \"$SSH_ORIGINAL_COMMAND\""'
        box.run("cat >/run/authorized_keys", f"{forced} {(lab.folder / 'key.pub').read_text()}")


def hosts_in(document):
    return {host["name"]: (host["roles"], host["state"]) for host in document["hosts"]}


def listed_by_ansible(source):
    command = [BIN / "ansible-inventory", "-i", source, "--list"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    found = json.loads(done.stdout, object_hook=lambda each: each.get("__ansible_unsafe", each))
    variables = found.pop("_meta")["hostvars"]
    groups = {name: group["hosts"] for name, group in found.items() if "hosts" in group}
    hosts = (host for members in groups.values() for host in members)
    return groups, {host: variables.get(host, {}).get("ansible_host", host) for host in hosts}


def node_object(name, address, *roles):
    labels = {f"node-role.kubernetes.io/{role}": "" for role in roles}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"addresses": [{"type": "InternalIP", "address": address}]},
    }


class TestWithAnApiServer:
    @pytest.fixture(scope="class")
    @classmethod
    def api(cls):
        groups = {"control-a": ("kube_control_plane",), "worker-b": (), "worker-c": (), "jump": ()}
        with Lab(groups) as lab:
            api = ApiServer(lab)
            api.apply(
                node_object("control-a", A, "control-plane"),
                node_object("worker-b", B),
                node_object("worker-c", C),
            )
            kubeconfig = f"{programs.path('kubeadm')} kubeconfig user --config /run/kubeadm.yaml"
            for name in ("worker-b", "worker-c"):
                text = api.node.run(f"{kubeconfig} --client-name system:node:{name}")
                lab[name].run("mkdir /etc/kubernetes; cat >/etc/kubernetes/kubelet.conf", text)
                lab[name].run("iptables-restore", faults.EXAMPLE.read_text())
                lab[name].listen(faults.KUBELET)
            count_logins(lab)
            yield api

    @pytest.mark.full
    def test_a_host_that_was_not_named_is_shown_and_gets_no_login(self, api, cli):
        before = logins(api.lab["worker-c"])
        answer = cli("diagnose", FIREWALL, "--json", "-i", f"{A},{B},{D}", *login(api.lab))
        found = {(f["id"], f["host"]): f for f in answer.json["findings"]}
        assert ("firewall.flow-blocked", B) in found
        assert found["input.hosts-not-read", None]["evidence"] == [
            f"worker-c ({C}, worker, from its Node object)"
        ]
        states = {o["name"]: o["state"] for o in answer.json["account"] if o["kind"] == "host"}
        assert states == {A: "checked", B: "checked", D: "not-checked"}
        assert logins(api.lab["worker-c"]) == before
        assert logins(api.lab["worker-b"]) > 0

    def test_the_command_asks_on_a_terminal(self, api):
        ours, theirs = os.openpty()
        os.write(ours, b"y\n")
        command = [BIN / "kuberemedy", "inventory", "-i", f"{A},", *login(api.lab)]
        done = subprocess.run(command, stdin=theirs, capture_output=True, text=True, check=False)
        os.close(ours), os.close(theirs)
        assert f"  worker-b ({B}, worker, from its Node object)\n" in done.stderr
        assert ("Log in to them? [y/N]" in done.stderr, done.returncode) == (True, 0), done.stderr
        Path("saved.ini").write_text(done.stdout)
        saved = listed_by_ansible("saved.ini")
        assert saved == (
            {"kube_control_plane": [A], "etcd": [A], "kube_node": ["worker-b", "worker-c"]},
            {A: A, "worker-b": B, "worker-c": C},
        )
        source = {"plugin": "kuberemedy.k8s.nodes", "hosts": [A], "accept_hosts": ["10.22.76.0/24"]}
        Path("lab.kuberemedy.yml").write_text(json.dumps({**source, "vars": connection(api.lab)}))
        assert listed_by_ansible("lab.kuberemedy.yml") == saved

    def test_the_api_fixes_and_undoes_from_a_kubeconfig_and_asks_once(self, api):
        lab, asked = api.lab, []
        before = all_rules(lab)
        cluster = Cluster(
            kubeconfig=api.kubeconfig,
            login=Login(user="root"),
            variables=connection(lab),
            only="firewall",
            approve_hosts=lambda hosts: not asked.append([host.name for host in hosts]),
        )
        with inside(lab.controller):
            run = cluster.fix()
            assert (run.exit_code, kubelet(lab), kubelet(lab, "worker-c")) == (0, "open", "open")
            assert cluster.rollback().exit_code == 0
        assert (all_rules(lab), asked) == (before, [["control-a", "worker-b", "worker-c"]])

    def test_a_playbook_fixes_the_hosts_that_it_may_log_in_to(self, api, cli):
        lab = api.lab
        before, logins_before = all_rules(lab), logins(lab["worker-c"])
        chosen = "-e", "kuberemedy_only=firewall kuberemedy_accept_hosts=*-b"
        code, output, result = playbook("kuberemedy.k8s.fix", f"{A},", *login(lab), *chosen)
        assert (code, kubelet(lab), kubelet(lab, "worker-c")) == (0, "open", "dropped"), output
        assert result["exit_code"] == 3
        refused = cli("rollback", "-y", "-i", f"{A},", *login(lab))
        assert (refused.code != 0, kubelet(lab)) == (True, "open")
        assert "--accept-hosts" in refused.out + refused.err, refused
        undone = cli("rollback", "-y", "-i", f"{A},", "--accept-hosts", B, *login(lab))
        assert (undone.code, all_rules(lab)) == (0, before), undone
        assert logins(lab["worker-c"]) == logins_before

    def test_what_the_real_kubectl_prints_is_read_or_explained(self, api, cli):
        """It is here to share the API server. With no kubelet, each log is kubectl's error."""
        failing = {"type": "Ready", "status": "False", "message": "the disk is full"}
        status = json.dumps({"status": {"conditions": [failing]}})
        api.kubectl("patch", "node", "worker-c", "--subresource=status", "-p", status)
        api.kubectl("run", "web", "--image=web")
        Path("nodes.yaml").write_text(api.kubectl("get", "nodes", "-oyaml"))
        for form in ("json", "yaml"):
            Path(f"dump-{form}").write_text(api.kubectl("cluster-info", "dump", f"-o{form}"))
        api.kubectl("cluster-info", "dump", "--output-directory=/run/dump")
        Path("dump.tgz").write_bytes(b64decode(api.node.run("tar czC /run dump | base64")))
        subprocess.run(["tar", "xf", "dump.tgz"], check=True)
        expected = cli("diagnose", "nodes.yaml", "--json").json["findings"]
        assert [each["host"] for each in expected] == ["worker-c"]
        for source in ("dump-json", "dump-yaml", "dump.tgz", "dump"):
            assert cli("diagnose", source, "--json").json["findings"] == expected, source
        for command, instead in {
            "describe pod web": "get pod web -n default -o yaml",
            "describe nodes": "get node -o yaml",
            "describe service kubernetes": "get service kubernetes -n default -o yaml",
            "describe namespace default": "get namespace default -o yaml",
            "get pods -A -owide": "get pods -A -o yaml",
            "get services": "get services,endpointslices -A -o yaml",
            "cluster-info": "cluster-info dump",
        }.items():
            Path("printed").write_text(api.kubectl(*command.split()))
            answer = cli("diagnose", "printed")
            assert (answer.code, f"`kubectl {instead}`" in answer.err) == (2, True), answer

    @pytest.mark.full
    def test_a_worker_leads_to_the_whole_cluster(self, api):
        more = *login(api.lab), "-e", "kuberemedy_accept_hosts=all"
        code, output, result = playbook("kuberemedy.k8s.inventory", f"{B},", *more)
        assert code == 0, output
        worker = ["worker"], "read"
        assert hosts_in(result) == {B: worker, A: (STACKED, "read"), "worker-c": worker}

    @pytest.mark.full
    def test_a_kubeconfig_whose_server_is_down_leads_to_that_host(self, api, cli):
        api.stop()
        try:
            with inside(api.lab.controller):
                given = "--kubeconfig", api.kubeconfig, "-u", "root", *login(api.lab)
                asked = cli("diagnose", *given)
                found = cli("inventory", "--json", *given, "--accept-hosts", "all")
        finally:
            api.start()
        assert (asked.code, f"{A} (from the kubeconfig's server)" in asked.out) == (1, True), asked
        assert hosts_in(found.json) == {A: (STACKED, "read")}

    @pytest.mark.full
    def test_hosts_that_are_no_nodes_or_cannot_be_read(self, api, cli):
        answer = cli("diagnose", "-i", f"{D},", *login(api.lab))
        assert (answer.code, "No host of the inventory is a node" in answer.err) == (2, True)
        for command in (["diagnose"], ["fix", "-y"]):
            answer = cli(*command, "-i", f"{A},", *login(api.lab), "-e", "ansible_user=ops")
            assert (answer.code, "root is needed" in answer.out) == (3, True), answer


@pytest.mark.parametrize("version", ["3.5", pytest.param("3.4", marks=pytest.mark.full)])
def test_the_first_control_plane_node_finds_its_peers_while_all_is_down(cli, version):
    """Its manifest names only itself. The peers are in etcd's data, beside a removed member."""
    with Lab(dict.fromkeys(["control-a", "control-b", "control-c"], ())) as lab:
        first, second, _ = lab.nodes.values()
        for box in (first, second):
            stamp = {"apiVersion": "kubeadm.k8s.io/v1beta4"}
            own = {
                "kind": "InitConfiguration",
                "localAPIEndpoint": {"advertiseAddress": box.address},
            }
            shared = {"kind": "ClusterConfiguration", "encryptionAlgorithm": "ECDSA-P256"}
            shared["kubernetesVersion"] = programs.version_of(programs.path("kube-apiserver"))
            box.run(
                f"""cat >/run/kubeadm.yaml
                for phase in 'certs ca' 'kubeconfig admin' 'etcd local' 'control-plane apiserver'
                do {programs.path("kubeadm")} init phase $phase --config /run/kubeadm.yaml; done""",
                "\n---\n".join(json.dumps({**stamp, **each}) for each in (own, shared)),
            )
            if box is first:
                ca = first.run("tar c /etc/kubernetes/pki | base64")
                second.run("base64 -d | tar x -C /", ca)
        etcd = f"setsid {programs.etcd(version)} --data-dir /var/lib/etcd --heartbeat-interval 20"
        etcdctl = f"{programs.path('etcdctl')} member"

        def start(box, *more):
            url, local = f"http://{box.address}:2380", "http://127.0.0.1:2379"
            box.run(
                f"""{etcd} --election-timeout 200 --name {box.name} --listen-peer-urls {url} \\
                  --initial-advertise-peer-urls {url} --strict-reconfig-check=false \\
                  --listen-client-urls {local} --advertise-client-urls {local} \\
                  {" ".join(more)} <&- >/var/log/etcd.log 2>&1 & echo $! >/run/etcd.pid
                until {etcdctl} list | grep -q {box.name}; do
                  kill -0 $! || {{ tail -3 /var/log/etcd.log >&2; exit 1; }}; sleep 0.1
                done"""
            )

        start(first, f"--initial-cluster=control-a=http://{A}:2380")
        added = first.run(f"{etcdctl} add gone --learner --peer-urls http://{D}:2380")
        first.run(f"{etcdctl} remove {added.split()[1]}")
        first.run(f"{etcdctl} add control-b --peer-urls http://{B}:2380")
        peers = f"control-a=http://{A}:2380,control-b=http://{B}:2380"
        start(second, "--initial-cluster-state=existing", f"--initial-cluster={peers}")
        first.run(f"{etcdctl} add control-c --peer-urls http://{C}:2380; sleep 0.5")
        for box in (first, second):
            box.run("kill -9 $(cat /run/etcd.pid)")

        answer = cli("inventory", "--json", "-i", f"{A},", "--accept-hosts", B, *login(lab))
        by_address = {h["address"]: (h["roles"], h["state"]) for h in answer.json["hosts"]}
        assert by_address == {
            A: (STACKED, "read"),
            B: (STACKED, "read"),
            C: (STACKED, "not-accepted"),
        }
        assert [f["id"] for f in answer.json["findings"]] == [
            "input.hosts-not-read",
            "input.nodes-not-listed",
        ]
        assert answer.code == 3
