"""The steps for one cluster's members, in the order in which they are safest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kuberemedy.areas.etcd.checks.diagnosis import Context
from kuberemedy.areas.etcd.model.member import Member
from kuberemedy.areas.etcd.repair import choices, manifest_edits, steps
from kuberemedy.core.errors import NoRepairError
from kuberemedy.core.plan import Step, Unfixed
from kuberemedy.core.snapshot import NodeChange
from kuberemedy.kube.staticpod import pod_files
from kuberemedy.kube.staticpod.problems import Problem


@dataclass(frozen=True)
class Planner:
    context: Context
    wait: int
    # The nodes that may hold a cluster and could not be read.
    unread: Sequence[str] = ()
    # By host, the changes that were interrupted.
    paused: Mapping[str, NodeChange] = field(default_factory=dict)

    def plan(self, problems: Mapping[Member, list[Problem]]) -> tuple[list[Step], list[Unfixed]]:
        found: list[Step] = []
        unfixed: list[Unfixed] = []
        real = self.context.topology.real
        voters = len(real.voters) if real else 0
        hosts = sorted({member.host for member in problems})
        # Those that are down go first, because each one that returns makes the others safer.
        for member in sorted(problems, key=lambda m: (m.view is not None, m.store is None)):
            errors = [each for each in problems[member] if each.is_error]
            keys = [each.key for each in errors if _has_repair(member, each)]
            if not keys:
                continue
            try:
                if not member.selected:
                    raise NoRepairError("It is outside the limit.")
                self._require_free(member, is_to_join=any(each.is_bootstrap for each in errors))
                if member.stated:
                    found.append(steps.by_hand(member, self._pasted(member, errors), keys))
                    continue
                repair = choices.choose(member, errors, self.context, self.unread)
                if repair.kind == "found" and any(s.change["founds_cluster"] for s in found):
                    raise NoRepairError("Another member starts the cluster. This one joins later.")
                if repair.kind == "join" and (not repair.entry or repair.entry.learner):
                    voters += 1
                found.append(steps.write(repair, keys, real, self.wait, hosts, voters))
            except NoRepairError as why:
                unfixed.append(Unfixed(host=member.host, finding=keys[0], reason=str(why)))
        return found, unfixed

    def _require_free(self, member: Member, *, is_to_join: bool) -> None:
        for host, change in self.paused.items():
            # A member that is down, and has its data, may be what that change waits for.
            if member.host == host or member.view or not member.store or is_to_join:
                raise NoRepairError(f"Run {change.run} must be finished on {host} first.")
        if member.is_beside_broken_file:
            raise NoRepairError(
                "Another manifest in its folder is invalid. Correct that one first."
            )

    def _pasted(self, member: Member, errors: Sequence[Problem]) -> Member:
        assert member.stated is not None
        if (
            member.container is None
            or member.settings.config_file
            or pod_files.is_excerpt(member.file)
        ):
            raise NoRepairError("Edit it by hand, as the finding says.")
        if not member.has_wal and member.stated.members != []:
            raise NoRepairError(
                "Without a WAL, an edit that lets it start can make a second, empty cluster. Use"
                " -i INVENTORY, follow the finding's steps, or give --node-facts."
            )
        after = manifest_edits.fixed(member, self.context, with_bootstrap=True)
        if member.as_it_runs.wal is None or member.as_it_runs.wal != after.wal:
            raise NoRepairError("An edit by hand would lose its data. With -i, the data is moved.")
        if after.text == member.text and any(e.fix is None for e in errors if e.is_bootstrap):
            raise NoRepairError("Follow the finding's steps.")
        return after


def _has_repair(member: Member, error: Problem) -> bool:
    moves = error.id in choices.MOVES and member.store and not member.distribution
    return error.fix is not None or error.is_bootstrap or bool(moves and not member.stated)
