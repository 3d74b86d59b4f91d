"""A node's change that has no timer stays as it is when its run dies. The next run finishes it."""

from collections.abc import Mapping, Sequence

from kuberemedy.core.plan import Step, Verification
from kuberemedy.core.snapshot import Node, NodeChange


def resumption(
    host: str, change: NodeChange, kind: str, seconds: int, hosts: list[str], checked: str
) -> Step:
    """`hosts` are locked and read again. `checked` says what the node will verify."""
    return Step(
        id=f"{change.area}:{host}:resume:{change.change}",
        area=change.area,
        kind=kind,
        runs_on="node",
        host=host,
        undo="resumable",
        summary=f"Finish what run {change.run} began: {' '.join(change.steps.values())}",
        mends=[f"node.change-unsettled:{change.run}"],
        precondition={},
        change={},
        proofs=[Verification(description=checked)],
        effect=["The node continues from its own journal. If it cannot, it undoes what it can."],
        most_seconds=seconds,
        resumes=change.change,
        shows_on=hosts,
        locks=hosts,
    )


def paused(nodes: Mapping[str, Node]) -> dict[str, NodeChange]:
    """By host. Such a node refuses every other change."""
    return {host: c for host, node in nodes.items() for c in node.changes if c.is_paused}


def first(
    steps: Sequence[Step], nodes: Mapping[str, Node], area: str, kind: str, seconds: int
) -> list[Step]:
    """The area's own interrupted changes, and then its steps that need no node that has one."""
    waiting = paused(nodes)
    groups = {step.group for step in steps if step.host in waiting} - {""}
    checked = "what the interrupted change was to verify"
    return [
        *(
            resumption(h, c, kind, seconds, [h], checked)
            for h, c in waiting.items()
            if c.area == area
        ),
        *(step for step in steps if step.host not in waiting and step.group not in groups),
    ]
