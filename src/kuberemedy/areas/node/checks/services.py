"""Services that are stopped, or that will not start at the next boot."""

from collections.abc import Iterator, Sequence

from kuberemedy.areas.node.model.facts import Unit
from kuberemedy.areas.node.model.machine import Fault, Machine, Repair


def check(node: Machine, others: Sequence[Fault]) -> Iterator[Fault]:
    """A service is only called stopped if none of the other faults has stopped it."""
    causes = [each for each in others if each.is_error and each.stops_kubelet]
    runtime = node.runtime
    is_runtime_down = bool(runtime and node.facts.sockets[node.socket].problem)
    if is_runtime_down and not (node.containerd and node.containerd.problem):
        yield _down(node, runtime, "node.runtime-stopped", node.facts.sockets[node.socket].problem)
    elif node.is_down and not causes and not node.attempt.exit_reason:
        yield _down(node, "kubelet", "node.kubelet-stopped", node.attempt.problem)
    for name in filter(None, ["kubelet", runtime]):
        unit = node.facts.units.get(name, Unit())
        is_down = node.is_down if name == "kubelet" else is_runtime_down
        if (unit.is_disabled or unit.is_masked) and not is_down:
            state = "masked" if unit.is_masked else "disabled"
            yield Fault(
                "node.service-disabled",
                name,
                f"The service {name} is {state}, so it will not start after a reboot.",
                [],
                f"Run `systemctl {'unmask' if unit.is_masked else 'enable'} {name}`.",
                Repair("", enable=[name]),
                is_error=False,
            )


def _down(node: Machine, name: str, id: str, problem: str) -> Fault:
    unit = node.facts.units.get(name, Unit())
    state = "does not answer" if "answer" in problem or "signal" in problem else "is stopped"
    if unit.is_retrying or "start" in problem:
        state = "does not finish starting"
    elif unit.is_masked or unit.is_disabled:
        state += f" and {'masked' if unit.is_masked else 'disabled'}"
    return Fault(
        id,
        name,
        f"The service {name} {state}, so no pod can start on this node.",
        [],
        f"Run `systemctl restart {name}`.",
        None if unit.is_missing else Repair("", [name]),
        stops_kubelet=True,
    )
