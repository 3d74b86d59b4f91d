"""The steps of kind `certificates`.

A node that has the CA's key renews by itself. Any other makes a request, a control-plane node
signs it, and the first installs the result. Only requests and certificates travel.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Dict, List

from ..agent import private
from ..agent.system import NodeError, read, write
from ..host import components, openssl, reloading
from ..host.file_work import BACKUPS
from ..host.kubelet_watch import Watch
from ..host.repair import Repair, Step, StepKind
from . import handshakes
from .leaves import Leaf
from .pairs import Kubeconfig, Pair

_KUBELETS = "/etc/kubernetes/kubelet.conf"


class _OnLeaves(Repair):
    @property
    def leaves(self) -> List[Leaf]:
        return [Leaf(each) for each in self.order["leaves"]]

    def check(self) -> None:
        for leaf in self.leaves:
            leaf.require_unchanged()


class Request(_OnLeaves):
    def perform(self) -> Dict[str, str]:
        for leaf in self.leaves:
            key = _key_for(leaf)
            _put_in_transit(leaf.order, "key", "" if key == leaf.pair.key else key)
            _put_in_transit(leaf.order, "csr", openssl.request(key))
        return {"the request is made": "the private key stays on the node"}

    def undo(self) -> None:
        _clear_transit(self.order["leaves"])


class Signing(Repair):
    def perform(self) -> Dict[str, str]:
        for each in self.order["leaves"]:
            certificate = openssl.sign(self.received[each["transit"] + ".csr"], each)
            openssl.require_trusted(certificate, each["ca"])
            _put_in_transit(each, "crt", certificate)
        return {"the request is signed": "openssl accepts the certificate"}

    def undo(self) -> None:
        _clear_transit(self.order["leaves"])


class Renewal(_OnLeaves):
    def perform(self) -> Dict[str, str]:
        order, work, watch = self.order, self.work, Watch()
        worked = work.once("worked", lambda: list(filter(components.is_healthy, order["restart"])))
        # All are made before any is installed, so that a failure changes nothing.
        due = [leaf for leaf in self.leaves if "installed " + leaf.path not in work.progress]
        made = {leaf.path: self._new_pair(leaf) for leaf in due if not leaf.order["copies"]}
        for leaf in due:
            pair = made.get(leaf.path) or Kubeconfig(leaf.order["copies"]).pair
            _require_valid(pair, leaf)
            leaf.install(pair, work)
            work.once("installed " + leaf.path)
        for path in order["remove"]:
            work.give_back(path)
        work.once("restarting")
        restarted = reloading.restart(order["restart"])
        verified = reloading.verify(worked, restarted)
        for path in order["remove"]:
            verified[path + " is set aside"] = "the kubelet makes a new one when it starts"
        if "kubelet" in restarted and order["expects_kubelet"]:
            verified.update(watch.verify(_KUBELETS, order["api_seconds"]))
        elif os.path.exists(handshakes.ADMINISTRATORS):
            watch.wait_for_api_server(handshakes.ADMINISTRATORS, order["api_seconds"])
        with ThreadPoolExecutor(len(self.leaves) + 1) as pool:
            results = pool.map(handshakes.verify, self.leaves)
        verified.update((leaf.path + " works", how) for leaf, how in zip(self.leaves, results))
        _clear_transit(order["leaves"])
        return verified

    def undo(self) -> None:
        self.work.restore()
        if "restarting" in self.work.progress:
            reloading.restart(self.order["restart"])

    def _new_pair(self, leaf: Leaf) -> Pair:
        certificate = self.received.get(leaf.order["transit"] + ".crt")
        if certificate:
            return Pair(certificate, read(_in_transit(leaf.order, "key")) or leaf.pair.key)
        key = _key_for(leaf)
        return Pair(openssl.sign(openssl.request(key), leaf.order), key)


def _key_for(leaf: Leaf) -> str:
    """With the old key, one file changes, so no program can read half of a new pair."""
    return leaf.pair.key if leaf.order["public_key"] else openssl.new_key(leaf.order["key_type"])


def _require_valid(pair: Pair, leaf: Leaf) -> None:
    openssl.require_trusted(pair.certificate, leaf.order["ca"])
    if pair.key_state() != "matches":
        raise NodeError("the new certificate for {} does not match its key".format(leaf.path))


def _in_transit(order: Dict[str, Any], ending: str) -> str:
    return os.path.join(BACKUPS, "{}.{}".format(order["transit"], ending))


def _put_in_transit(order: Dict[str, Any], ending: str, text: str) -> None:
    private.make_folder(BACKUPS)
    write(_in_transit(order, ending), text.encode(), new_mode=0o600)


def _clear_transit(orders: List[Dict[str, Any]]) -> None:
    for path in (_in_transit(each, ending) for each in orders for ending in ("key", "csr", "crt")):
        with suppress(FileNotFoundError):
            os.remove(path)


def _repair_of(step: Step) -> Repair:
    kinds = {"request": Request, "sign": Signing, "renew": Renewal}
    return kinds[step["change"]["action"]](step)


_KIND = StepKind(_repair_of)
prepare, perform, verify = _KIND.prepare, _KIND.perform, _KIND.verify
obstacles, undo, witnesses = _KIND.obstacles, _KIND.undo, _KIND.witnesses
