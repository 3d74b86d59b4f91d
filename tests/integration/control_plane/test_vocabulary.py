import subprocess
import tomllib

import pytest
from ansible_collections.kuberemedy.k8s.plugins.module_utils.host import refusals

from kuberemedy.kube.preflight import removals
from lab import programs
from lab.control_plane_faults import PROGRAMS
from tests.support import ROOT

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_names_for_pasted_manifests_are_the_real_programs(name):
    file = ROOT / "src/kuberemedy/areas/control_plane/model/vocabulary.toml"
    table = tomllib.loads(file.read_text())
    real = set()
    for program in programs.every(name):
        real.update(
            refusals.known(subprocess.check_output([program, "--help"], text=True))["flags"]
        )
    assert real == {*table["common"]["flags"].split(), *table[name]["flags"].split()}, (
        "run scripts/write-vocabulary"
    )
    assert real.isdisjoint(flag for flag, since in removals(name).items() if since <= 33)
