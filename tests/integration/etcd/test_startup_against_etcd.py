"""The model against the real program. For the full run, set ETCD_FLAG_SETS=300."""

import os
from collections import Counter

import pytest

from lab import LabError, programs
from tests.support import cannot_run
from tests.support.etcd.random_flags import RealEtcd, random_case

pytestmark = pytest.mark.kernel

SETS = int(os.environ.get("ETCD_FLAG_SETS", "25"))
FIRST_SEED = {"3.4": 0, "3.5": 500}


def disagreement(etcd, case, counts, label):
    fatal = [fault for fault in case.faults(etcd.version) if fault.is_fatal]
    state, log = etcd.run(case)
    if fatal and all(fault.depends_on for fault in fatal):
        counts[f"{label} depends"] += 1
        return []
    counts[f"{label} {state}"] += 1
    agrees = state == "exited" if fatal else state in ("ready", "waiting")
    return [] if agrees else [(case, [fault.summary for fault in fatal], state, log[-1000:])]


@pytest.mark.parametrize("series", programs.ETCD_VERSIONS)
def test_etcd_starts_just_when_no_fault_is_found_and_each_fix_works(box, series):
    try:
        program = programs.etcd(series)
    except LabError as error:
        cannot_run(str(error))
    etcd, counts, wrong = RealEtcd(box, program), Counter(), []
    for seed in range(FIRST_SEED[series], FIRST_SEED[series] + SETS):
        case = random_case(seed)
        wrong += disagreement(etcd, case, counts, "set")
        found = case.faults(etcd.version)
        fatal = [fault for fault in found if fault.is_fatal]
        if fatal and all(fault.fix for fault in fatal):
            fixed = case.edited([fault.fix for fault in found if fault.fix], etcd.version)
            wrong += disagreement(etcd, fixed, counts, "fixed")
            # A value that could not be read may hide a fault, but none may outlast its fix.
            left = {fault.summary for fault in fixed.faults(etcd.version)}
            assert not left & {fault.summary for fault in fatal}, case
    print(f"etcd {etcd.version}: {dict(sorted(counts.items()))}")
    assert not wrong
    assert all(counts[key] for key in ("set ready", "set exited", "fixed ready"))
