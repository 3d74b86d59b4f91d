"""The renewals: control-plane nodes one at a time, and then the workers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from hashlib import sha256
from typing import Any

from kuberemedy.areas.certificates.checks.validity import NOT_EXPIRED
from kuberemedy.areas.certificates.model import uses
from kuberemedy.areas.certificates.model.holder import Fault, Holder, Leaf
from kuberemedy.areas.certificates.repair import by_hand, orders
from kuberemedy.core.errors import NoRepairError
from kuberemedy.core.plan import Risk, Step, Unfixed, Verification
from kuberemedy.core.snapshot import CLOCK_TOLERANCE
from kuberemedy.core.wording import count, listed, sentence
from kuberemedy.kube import x509

SECONDS = 900
_API_SECONDS = 75
_IN_TRANSIT = "/etc/kubernetes/kuberemedy"
_VERIFIED = Verification(description="each new certificate works in a handshake or a request")
_step = partial(
    Step,
    area="certificates",
    kind="certificates",
    runs_on="node",
    undo="compensated",
    precondition={"files": {}},
    most_seconds=SECONDS,
)


@dataclass(frozen=True)
class Planner:
    nodes: Sequence[Holder]
    now: datetime
    # The names of the cluster's Nodes. None if the API server could not be read.
    registered: Collection[str] | None
    renews_expiring: bool
    # By host, why a kubelet that is down there must stay down.
    objections: Mapping[str, str]
    # The hosts whose kubelet is down. The node area starts it, and verifies it.
    stopped: Collection[str]

    def plan(self, faults: Mapping[Holder, list[Fault]]) -> tuple[list[Step], list[Unfixed]]:
        steps: list[Step] = []
        unfixed: list[Unfixed] = []
        due = {node: chosen for node in self.nodes if (chosen := self._due(faults[node]))}
        # Until the last member has its certificates, etcd may have no quorum.
        members = [n for n, some in due.items() if any(_is_etcds(f) for f in some if f.is_error)]
        for node in sorted(due, key=lambda each: not (each.is_server or each in members)):
            try:
                steps += self._steps(node, due[node], awaits_api=node not in members[:-1])
            except NoRepairError as why:
                unfixed += (
                    Unfixed(host=node.host, finding=f.key, reason=str(why)) for f in due[node]
                )
        return steps, unfixed

    def _due(self, faults: Sequence[Fault]) -> list[Fault]:
        """What needs --allow waits for the rest, so that it never holds the rest back."""
        able = [each for each in faults if each.has_repair]
        if self.renews_expiring:
            able = [replace(f, risk="") if f.risk == NOT_EXPIRED else f for f in able]
        # A foreign certificate is not signed without --allow, even if it has expired too.
        risky = {leaf for f in able if f.risk and f.is_error and not f.names for leaf in f.renew}
        free = [f for f in able if not f.risk and (f.restart or set(f.renew) - risky)]
        free = [replace(f, renew=[leaf for leaf in f.renew if leaf not in risky]) for f in free]
        if not free:
            return [each for each in able if each.is_error] or able
        # The kubelet restarts anyway.
        has_kubelet = any(leaf.path == uses.KUBELET for each in free for leaf in each.renew)
        return free + [replace(each, risk="") for each in able if each.remove and has_kubelet]

    def _steps(self, node: Holder, faults: list[Fault], *, awaits_api: bool) -> list[Step]:
        for ca in (uses.CA, uses.ETCD_CA, *(leaf.use.ca for f in faults for leaf in f.renew)):
            if node.bundle(ca) and x509.why_invalid(
                x509.best_of(node.bundle(ca), self.now), self.now
            ):
                raise NoRepairError(
                    f"The CA {ca} is not valid, so nothing was renewed. Fix it first."
                )
        leaves = [leaf for leaf in node.leaves if any(leaf in each.renew for each in faults)]
        restart = [*(leaf.use.restarts for leaf in leaves), *(p for f in faults for p in f.restart)]
        restart = sorted(set(filter(None, restart)))
        if "kubelet" in restart and (objection := self.objections.get(node.host)):
            raise NoRepairError(objection)
        signer = self._signer(node, leaves) if leaves else node
        names = {leaf: [n for f in faults if leaf in f.renew for n in f.names] for leaf in leaves}
        wanted = [orders.of(node, leaf, names[leaf], self.now) for leaf in leaves]
        risks = [Risk(each.key, each.risk) for each in faults if each.risk]
        risks += self._identity_risks(node, faults, wanted, is_remote=signer is not node)
        servers = sorted({node.host, *(each.host for each in self.nodes if each.is_server)})
        name = f"certificates:{node.host}:{'+'.join(each.key for each in faults)}"
        renewal = _step(
            id=name,
            host=node.host,
            summary=_summary(leaves, faults, restart, is_remote=signer is not node),
            mends=[each.key for each in faults],
            change={
                "action": "renew",
                "leaves": wanted,
                "restart": restart,
                "remove": [path for each in faults for path in each.remove],
                "expects_kubelet": node.host not in self.stopped,
                "api_seconds": _API_SECONDS if awaits_api else 0,
            },
            proofs=[_VERIFIED],
            risks=risks,
            effect=[f"The old files are kept in {_IN_TRANSIT}."] if leaves else [],
            cautions=_cautions(leaves),
            shows_on=servers,
            locks=servers if node.is_server else [],
        )
        return [renewal] if signer is node else _in_phases(renewal, signer, leaves)

    def _signer(self, node: Holder, leaves: Sequence[Leaf]) -> Holder:
        """The node itself, if it has the keys."""
        cas = {leaf.use.ca for leaf in leaves}
        for ca in sorted(cas):
            if not node.bundle(ca):
                raise NoRepairError(f"The node has no {ca}. Copy it from a control-plane node.")
        able = [
            each
            for each in sorted(self.nodes, key=lambda each: (each is not node, not each.selected))
            if each is node or each.is_server
            if all(_signs_for(each, node, ca) for ca in cas)
        ]
        if not able:
            ca = next(
                (ca for ca in sorted(cas) if not any(_signs_for(n, node, ca) for n in self.nodes)),
                uses.CA,
            )
            raise NoRepairError(by_hand.with_an_external_ca(leaves, ca))
        signer = next((each for each in able if not _objection(each)), able[0])
        for each in (signer, node):
            if objection := _objection(each):
                raise NoRepairError(objection)
        if not (signer is node or signer.selected or not node.selected):
            raise NoRepairError(f"It is signed on {signer.host}, so add that node to the limit.")
        return signer

    def _identity_risks(
        self,
        node: Holder,
        faults: Sequence[Fault],
        wanted: list[dict[str, Any]],
        *,
        is_remote: bool,
    ) -> list[Risk]:
        """A node says for itself who it is, so the cluster must agree before anyone signs."""
        found = []
        for order in wanted:
            key = next(f.key for f in faults if any(leaf.path == order["path"] for leaf in f.renew))
            if order["path"] == uses.KUBELET:
                reason = self._doubt_about(node, is_remote=is_remote)
            else:
                is_unproven = is_remote and not (order["public_key"] or node.is_server)
                reason = (
                    f"{node.host} cannot show that it held {order['subject']} before"
                    if is_unproven
                    else ""
                )
            found += [Risk(key, reason)] if reason else []
        return found

    def _doubt_about(self, node: Holder, *, is_remote: bool) -> str:
        name = orders.node_name(node)
        if twins := [n.host for n in self.nodes if n is not node and orders.node_name(n) == name]:
            return f"{listed(twins)} has the node name {name} too"
        if self.registered is None and is_remote:
            return (
                f"While the API server is down, it is not known whether Node {name} was deleted."
                " `fix` looks again when the API server is back"
            )
        is_deleted = self.registered is not None and name not in self.registered
        return f"Node {name} was deleted, and this lets it join again" if is_deleted else ""


def _is_etcds(fault: Fault) -> bool:
    return any(leaf.path.endswith("/peer.crt") for leaf in fault.renew)


def _signs_for(signer: Holder, node: Holder, ca: str) -> bool:
    stored = signer.facts.files.get(ca)
    is_same = x509.share_a_key(signer.bundle(ca)[:1], node.bundle(ca))
    return bool(stored and stored.key == "matches" and is_same)


def _objection(node: Holder) -> str:
    if abs(node.clock_offset or 0) > CLOCK_TOLERANCE:
        return (
            f"The clock of {node.host} differs from this machine's by"
            f" {abs(node.clock_offset or 0):.0f} s, so nothing is renewed. Set the clocks first."
        )
    return "" if node.facts.has_openssl else f"Install openssl on {node.host}."


def _in_phases(renewal: Step, signer: Holder, leaves: Sequence[Leaf]) -> list[Step]:
    wanted = [each for each in renewal.change["leaves"] if not each["copies"]]
    requests, signed = (
        {f"{each['transit']}.{end}": f"{_IN_TRANSIT}/{each['transit']}.{end}" for each in wanted}
        for end in ("csr", "crt")
    )
    names, group = (
        listed(leaf.name for leaf in leaves),
        f"certificates-{sha256(renewal.id.encode()).hexdigest()[:12]}",
    )
    request = _step(
        id=f"{renewal.id}:request",
        host=renewal.host,
        summary=f"Make a certificate request for {names}.",
        mends=renewal.mends,
        change={"action": "request", "leaves": wanted},
        proofs=[Verification(description="the request is made")],
        risks=renewal.risks,
        group=group,
        phase=1,
        sends=requests,
    )
    signing = _step(
        id=f"{renewal.id}:sign",
        host=signer.host,
        summary=f"Sign the request of {renewal.host}. No private key leaves its node.",
        mends=[],
        change={"action": "sign", "leaves": wanted},
        proofs=[Verification(description="the certificate is valid under the CA")],
        needs=[request.id],
        group=group,
        phase=2,
        sends=signed,
        receives=list(requests),
    )
    installing = replace(
        renewal, id=f"{renewal.id}:install", risks=[], group=group, phase=3, receives=list(signed)
    )
    return [request, signing, installing]


def _summary(
    leaves: Sequence[Leaf], faults: Sequence[Fault], restart: Sequence[str], *, is_remote: bool
) -> str:
    names = [leaf.name for leaf in leaves]
    what = listed(names) if len(names) < 4 else count(len(names), "certificate")
    parts = [f"{'install the new' if is_remote else 'renew'} {what}"] if names else []
    parts += [f"set {each.remove[0]} aside" for each in faults if each.remove]
    return sentence(", and ".join([*parts, f"restart {listed(restart)}"] if restart else parts))


def _cautions(leaves: Sequence[Leaf]) -> list[str]:
    if not any(leaf.path == uses.ADMIN for leaf in leaves):
        return []
    return ["Copies of admin.conf on other machines are not renewed. Copy it to them again."]
