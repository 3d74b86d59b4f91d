"""A kubeadm cluster, whose pods really start."""

import json

import pytest

from lab import Lab, admission_faults, images
from lab.api_server import ADMIN, inside
from lab.kubeadm import Kubeadm
from tests.support import wait_for

pytestmark = pytest.mark.cluster


def test_a_dead_webhook_blocks_pods_until_the_fix_and_again_after_the_rollback(cli, tmp_path):
    with Lab({"a": ("kube_control_plane", "etcd"), "b": ("kube_node",)}) as lab:
        cluster = Kubeadm(lab)
        (tmp_path / "admin.conf").write_text(lab["a"].run(f"cat {ADMIN}"))
        access = "--kubeconfig", "admin.conf"

        def get(*words):
            return json.loads(cluster.kubectl("get", *words, "-ojson"))

        def makes(name, *more):
            words = "run", name, f"--image={images.pause().name}", *more
            return "created" in cluster.kubectl(*words, check=False)

        with inside(lab.controller):
            untouched = cli("diagnose", *access, "--only=admission", "--json")
            assert (untouched.code, untouched.json["findings"]) == (0, [])
            wait_for(lambda: makes("web", "--dry-run=server"))
            admission_faults.dead_webhook(cluster)
            wait_for(lambda: not makes("web", "--dry-run=server"))
            before = get("validatingwebhookconfiguration", "gate")

            allow = f"--allow={admission_faults.ALLOW}"
            fixed = cli("fix", *access, "--only=admission", "--yes", allow)
            assert (fixed.code, "gets through" in fixed.out) == (0, True), fixed
            assert makes("web")
            wait_for(lambda: get("pod", "web")["status"]["phase"] == "Running", 120)

            assert cli("rollback", *access, "--yes").code == 0
            after = get("validatingwebhookconfiguration", "gate")
            assert after["webhooks"] == before["webhooks"]
            assert after["metadata"]["annotations"] == before["metadata"]["annotations"]
            wait_for(lambda: not makes("other", "--dry-run=server"))
