"""More objects cost more pages, and no other request."""

import pytest

from kuberemedy.kube import kinds
from kuberemedy.planning import areas
from lab import Lab
from lab.api_server import ApiServer, inside
from lab.made_up.filled import Filled

pytestmark = pytest.mark.cluster


@pytest.mark.full
def test_requests_grow_only_by_pages(cli):
    with Lab({"control-a": ["kube_control_plane"]}) as lab:
        api = ApiServer(lab)
        cluster = Filled(api)

        def requests_of_a_diagnosis():
            before = cluster.requests()
            answer = cli("diagnose", "--kubeconfig", api.kubeconfig, "--json")
            assert (answer.code, cluster.wrong_in(answer.json)) == (1, [])
            return cluster.requests() - before

        with inside(lab.controller):
            cluster.grow_to(5)
            few = requests_of_a_diagnosis()
            assert few <= len(kinds.merged(k for area in areas.every() for k in area.kinds))
            cluster.grow_to(55)
            many = requests_of_a_diagnosis()
            assert many - few == cluster.further_pages() == 2
