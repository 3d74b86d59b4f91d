"""A kubeadm cluster, real Helm, and Jobs whose pods really run kubectl."""

import json
import subprocess

import pytest

from lab import Lab, helm, images, programs
from lab.api_server import ADMIN, inside
from lab.kubeadm import Kubeadm
from tests.hooks.made_up import chart, labelling, thing, written
from tests.support import wait_for

pytestmark = pytest.mark.cluster
ALLOW = "--allow=hooks.leftover:Job/kube-system/mark"
# So that the test decides when the Job may end.
GATE = "until kubectl get ns gate; do sleep 1; done; "


def test_an_interrupted_install_is_freed_and_then_installs_and_uninstalls(cli, tmp_path):
    with Lab({"a": ("kube_control_plane", "etcd"), "b": ("kube_node",)}) as lab:
        cluster = Kubeadm(lab, kube_proxy=True)
        image = images.Image("tools:1", {"/usr/local/bin/kubectl": programs.path("kubectl")})
        cluster.load(image)
        (tmp_path / "admin.conf").write_text(lab["a"].run(f"cat {ADMIN}"))
        chart(tmp_path / "it", all=written([*labelling(before=GATE), thing("ConfigMap", "body")]))
        access = "--kubeconfig", "admin.conf"

        def start(*words):
            command = [helm.program("3.19"), *words, *access, "--timeout=120s"]
            output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            return subprocess.Popen(command, env={"HOME": str(tmp_path)}, **output)

        def run(*words):
            process = start(*words)
            return process.communicate()[0], process.returncode

        def get(*words):
            return json.loads(cluster.kubectl("get", *words, "-n", "kube-system", "-ojson"))

        def phases():
            return [pod["status"]["phase"] for pod in get("pods", "-ljob-name=mark")["items"]]

        def fix(*more):
            program = f"kuberemedy_helm={helm.program('3.19')}"
            return cli("fix", *more, *access, "--only=hooks", "--yes", ALLOW, "-e", program)

        with inside(lab.controller):
            first = start("install", "it", "it")
            wait_for(lambda: phases() == ["Running"], 120)
            first.kill()
            first.communicate()
            assert "is left alone" in fix().out
            assert phases() == ["Running"]

            cluster.kubectl("create", "namespace", "gate")
            wait_for(lambda: get("job", "mark")["status"].get("completionTime"))
            assert "cannot re-use a name" in run("install", "it", "it")[0]
            assert run("uninstall", "it", "--no-hooks")[1] == 0
            assert 'jobs.batch "mark" already exists' in run("install", "it", "it")[0]

            fixed = fix("it", "--release=it")
            assert fixed.code == 0, fixed
            assert "helm install it CHART -n default --replace" in fixed.out
            assert "policy: hook-succeeded" not in (tmp_path / "it/templates/all.yaml").read_text()
            cluster.kubectl("label", "namespace", "kube-system", "hooked-")
            said, code = run("install", "it", "it", "--replace")
            assert code == 0, said
            assert get("ns", "kube-system")["metadata"]["labels"]["hooked"] == "no"
            said, code = run("uninstall", "it")
            assert code == 0, said
            assert "hooked" not in get("ns", "kube-system")["metadata"]["labels"]
