"""An operator at a real cluster: runs kuberemedy, and judges the result with kubectl."""

import re
import time
import uuid

from lab import images
from tests.support import wait_for


class Operator:
    def __init__(self, cli, cluster):
        self.cli, self.cluster, self.lab = cli, cluster, cluster.lab

    def run(self, verb, *more):
        return self.cli(verb, "-i", self.lab.inventory, *more)

    def findings(self, *more):
        return self.run("diagnose", "--json", *more).json["findings"]

    def first_error(self):
        found = [each for each in self.findings() if each["severity"] == "error"]
        assert found
        return found[0]

    def sees(self, key, host):
        """The first error is that one."""
        first = self.first_error()
        assert (f"{first['id']}:{first['subject']}", first["host"]) == (key, host), first
        return first

    def fix(self, *allowed):
        answer = self.run("fix", "--yes", *(f"--allow={each}" for each in allowed))
        assert answer.code == 0, answer.out + answer.err
        return answer

    def is_refused(self, why):
        answer = self.run("fix", "--yes")
        assert (answer.code, why in answer.out) == (1, True), answer.out
        assert "Nothing was changed" in answer.out
        return re.findall(r"--allow (\S+)", answer.out)

    def roll_back(self):
        answer = self.run("rollback", "--yes")
        assert answer.code == 0, answer.out + answer.err

    def runs_a_pod_on(self, node):
        """That takes the API server, the controller manager, the scheduler and that kubelet."""
        name = f"try-{uuid.uuid4().hex[:6]}"
        spec = {
            "containers": [{"name": "a", "image": images.pause().name}],
            "nodeSelector": {"kubernetes.io/hostname": node},
            "tolerations": [{"operator": "Exists"}],
            "terminationGracePeriodSeconds": 0,
        }
        labels = {"app": name}
        template = {"metadata": {"labels": labels}, "spec": spec}
        replicas = {"selector": {"matchLabels": labels}, "template": template}
        self.cluster.apply(
            {
                "apiVersion": "apps/v1",
                "kind": "ReplicaSet",
                "metadata": {"name": name},
                "spec": replicas,
            }
        )
        phases = ("get", "pods", f"-lapp={name}", "-ojsonpath={.items[*].status.phase}")
        wait_for(lambda: self.cluster.kubectl(*phases) == "Running", 90)
        self.cluster.kubectl("delete", "replicaset", name, "--wait=false")
        return True

    def waits_until_healthy(self, seconds=150):
        give_up = time.monotonic() + seconds
        while (answer := self.run("diagnose")).code:
            assert time.monotonic() < give_up, answer.out
            time.sleep(2)
