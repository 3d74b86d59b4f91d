"""What a change does to all traffic, not only to the flow that it is for."""

from collections.abc import Iterable
from dataclasses import dataclass

from kuberemedy.firewall.model.packets import PacketSet, union
from kuberemedy.firewall.model.ruleset import Ruleset
from kuberemedy.firewall.model.state import Host, Mark, State
from kuberemedy.firewall.model.walk import Outcome, Walk


@dataclass(frozen=True)
class Effect:
    hook: str
    gained: PacketSet
    lost: PacketSet
    # How the gained packets were stopped before.
    overridden: list[Outcome]


def compare(
    before: Ruleset, after: Ruleset, host: Host, packets: PacketSet, hooks: Iterable[str]
) -> Effect:
    """`packets` need only hold what the edited rules match: no other packet can fare otherwise."""
    hooks = tuple(hooks)
    state = State(Mark.anything("mark"), Mark.anything("connmark")) if host.any_packet else State()
    old, new = (Walk(each, host).follow(packets, hooks, state).outcomes for each in (before, after))
    was, now = (union(o.packets for o in each if o.verdict == "accept") for each in (old, new))
    gained = now - was
    overridden = [outcome for outcome in old if outcome.packets & gained]
    return Effect(hooks[-1], gained, was - now, overridden)
