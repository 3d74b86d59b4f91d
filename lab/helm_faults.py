"""A Helm release that is stuck, for molecule."""

import json
import shlex

from lab import helm
from lab.api_server import ADMIN, ApiServer
from lab.cluster import Lab

_JOB = {
    "apiVersion": "batch/v1",
    "kind": "Job",
    "metadata": {
        "name": "migrate",
        "annotations": {
            "helm.sh/hook": "pre-install",
            "helm.sh/hook-delete-policy": "hook-succeeded",
        },
    },
    "spec": {
        "template": {
            "spec": {
                "restartPolicy": "Never",
                "serviceAccountName": "gone",
                "containers": [{"name": "main", "image": "images.test/tools:1"}],
            }
        }
    },
}


def install_timed_out(lab: Lab) -> ApiServer:
    """On control-a, /run/helm is Helm with the cluster's kubeconfig, and /run/shop the chart."""
    wrapper = f'#!/bin/sh\nHOME=/run exec {helm.program("3.19")} --kubeconfig {ADMIN} "$@"'
    api = ApiServer(lab)
    api.node.run(
        f"""mkdir -p /run/shop/templates; cat > /run/shop/templates/job.yaml
        echo '{{apiVersion: v2, name: shop, version: 0.1.0}}' > /run/shop/Chart.yaml
        echo {shlex.quote(wrapper)} > /run/helm
        ! sh /run/helm install shop /run/shop --timeout 2s""",
        json.dumps(_JOB),
    )
    return api
