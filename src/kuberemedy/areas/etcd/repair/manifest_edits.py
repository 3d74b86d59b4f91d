"""Edits a member's settings until nothing that would stop etcd is left."""

import re
from collections.abc import Sequence
from dataclasses import replace

from kuberemedy.areas.etcd.checks.diagnosis import Context, in_manifest
from kuberemedy.areas.etcd.checks.startup.every import faults
from kuberemedy.areas.etcd.model.facts import Listed
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.model.startup.settings import DISCOVERY
from kuberemedy.areas.etcd.repair import by_hand
from kuberemedy.core.errors import InputError, NoRepairError
from kuberemedy.kube.staticpod.pod import Edit

LACKS_ADDRESS = "etcd.certificate-lacks-address"
_MOST_EDITS = 40
# kubeadm finds the members by it.
_ANNOTATION = re.compile(r"(?m)^(\s*kubeadm\.kubernetes\.io/etcd\.advertise-client-urls: +)\S+$")


def fixed(member: Member, context: Context, *, with_bootstrap: bool, but: str = "") -> Member:
    """Makes one edit at a time, because one fault can hide another."""
    member = _after(member, Edit())
    for _ in range(_MOST_EDITS):
        errors = [
            each
            for each in in_manifest(member, context)
            if each.is_error and each.id != but and (with_bootstrap or not each.is_bootstrap)
        ]
        if not errors:
            return member
        first = min(errors, key=lambda each: (not each.fix, each.is_bootstrap))
        after = _after(member, first.fix) if first.fix else member
        if after.texts == member.texts:
            raise NoRepairError(f"Fix this by hand first: {first.summary}")
        member = after
    raise NoRepairError("No single edit fixes all its faults.")


def moved(member: Member, context: Context) -> Member:
    """Its certificates are made anew, so their names are no obstacle."""
    after = fixed(member, context, with_bootstrap=False, but=LACKS_ADDRESS)
    urls = after.settings.value("advertise-client-urls")
    if urls == member.settings.value("advertise-client-urls") or member.settings.config_file:
        return after
    return replace(after, text=_ANNOTATION.sub(lambda found: found[1] + urls, after.text))


def joining(member: Member, others: Sequence[Listed]) -> Member:
    settings = member.settings
    wanted: dict[str, str | None] = {
        "initial-cluster": by_hand.whole_list(member, others),
        "initial-cluster-state": "existing",
        **dict.fromkeys(filter(settings.is_set, (*DISCOVERY, "force-new-cluster"))),
    }
    return with_flags(member, wanted)


def fallback(member: Member) -> Member | None:
    """For after a failed join, if the old settings could start a new cluster."""

    def could_start_a_cluster(each: Member) -> bool:
        found = faults(each.settings, replace(each.surroundings, has_wal=False))
        exits = any(fault.is_error for fault in found)
        return not exits and each.settings.value("initial-cluster-state") == "new"

    if could_start_a_cluster(member) or could_start_a_cluster(member.as_it_runs):
        return with_flags(member, {"initial-cluster-state": "existing"})
    return None


def with_flags(member: Member, flags: dict[str, str | None]) -> Member:
    edit = Edit()
    for flag, value in flags.items():
        edit |= member.settings.edit(flag, value) or Edit()
    return _after(member, edit)


def _after(member: Member, edit: Edit) -> Member:
    try:
        after = member.after(edit)
    except InputError as error:
        raise NoRepairError(str(error)) from None
    # What the process sees says nothing of another store.
    return replace(after, process=None) if after.store and after.wal != member.wal else after
