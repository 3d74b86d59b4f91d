"""A store that is full, or nearly so."""

from collections.abc import Iterator

from kuberemedy.areas.etcd.model import probes
from kuberemedy.areas.etcd.model.etcd import Etcd
from kuberemedy.areas.etcd.model.partitions import Partition
from kuberemedy.core.wording import amount, count
from kuberemedy.kube.staticpod.problems import Problem

_QUOTA = "--quota-backend-bytes"
# A store that takes no more of its quota has room to work in.
ROOMY = 0.55


def check(etcd: Etcd, partition: Partition) -> Iterator[Problem]:
    views = {m.host: m.view for m in partition.members if m.view and m.view.size and m.view.quota}
    evidence = [
        f"{host}: {amount(v.size)}, of which {amount(v.in_use)} in use; quota {amount(v.quota)}"
        for host, v in views.items()
    ]
    remedy = "`kuberemedy fix` with --allow removes the history, and defragments each member."
    if probes.is_filling(partition):
        largest = etcd.answer(probes.contents(partition), probes.Contents).prefixes[:3]
        evidence += (
            f"{p.prefix}: {count(p.keys, 'key')}, about {amount(p.size)}"
            for p in largest
            if p.size >> 16
        )
    if is_live_data(etcd, partition):
        remedy = (
            "Current data fills it, so a compaction will not help. `kuberemedy fix` with --allow"
            " raises the quota. Then delete the objects that you do not need."
        )
    elif views and not probes.is_filling(partition):
        remedy = "There is room again, so `kuberemedy fix` only disarms the alarm."
    if own := partition.members[0].distribution:
        remedy = own.quota
    if any("NOSPACE" in view.alarms for view in partition.views):
        summary = "etcd has filled its quota and raised the alarm NOSPACE, so it refuses writes."
        yield Problem("etcd.alarm", "NOSPACE", summary, evidence, remedy)
    elif probes.is_filling(partition):
        share = max(view.size / view.quota for view in views.values())
        effect = (
            "so it will refuse the next write" if share >= 1 else "and writes will stop at 100%"
        )
        summary = f"etcd's database takes {share:.0%} of {_QUOTA}, {effect}."
        yield Problem("etcd.store-filling", _QUOTA, summary, evidence, remedy, is_fatal=share >= 1)


def is_live_data(etcd: Etcd, partition: Partition) -> bool:
    """Whether the store would have too little room even after a compaction."""
    if not probes.is_filling(partition):
        return False
    contents = etcd.answer(probes.contents(partition), probes.Contents)
    live = contents.live if contents.has_history else max(contents.live, partition.view.in_use)
    # With hardly any history to remove, little room would be won.
    is_mostly_live = live >= probes.NEARLY_FULL * min(view.in_use for view in partition.views)
    share = ROOMY if is_mostly_live else probes.NEARLY_FULL
    return any(live >= share * view.quota > 0 for view in partition.views)
