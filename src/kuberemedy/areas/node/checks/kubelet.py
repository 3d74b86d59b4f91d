"""Settings with which the kubelet exits, or runs and cannot do its work."""

import ipaddress
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from kuberemedy.areas.node.checks import fields
from kuberemedy.areas.node.model.facts import Edit, Kubelet, Refusal
from kuberemedy.areas.node.model.machine import Fault, Machine, Repair, editing
from kuberemedy.core.wording import count, listed
from kuberemedy.kube import refusals, resolvers
from kuberemedy.kube.preflight import minor
from kuberemedy.kube.spelling import closest

USUAL_MANIFESTS = "/etc/kubernetes/manifests"
_USUAL_CA, _KUBECONFIG = "/etc/kubernetes/pki/ca.crt", "/etc/kubernetes/kubelet.conf"
_RESOLVERS = ("/run/systemd/resolve/resolv.conf", "/etc/resolv.conf")
_REFUSES_CGROUP_V1_SINCE = 35


def check(node: Machine) -> Iterator[Fault]:
    yield from (_refused(node, each) for each in node.kubelet.refusals)
    # What a file that does not load would say is not known.
    if not any(not each.kind for each in node.kubelet.refusals):
        for each in (_authorization, _files, _swap, _cgroup_v1, _static_pods, _resolver, _address):
            yield from each(node)
        yield from fields.ignored(node)


def _stopping(
    node: Machine,
    id: str,
    subject: str,
    cause: str,
    evidence: list[str],
    remedy: str,
    repair: Repair | None,
) -> Fault:
    summary = f"{cause}, so it {'exits' if node.is_down else 'will exit at its next start'}."
    return Fault(
        id, subject, summary, evidence, remedy, repair, is_error=node.is_down, stops_kubelet=True
    )


def _refused(node: Machine, refusal: Refusal) -> Fault:
    kubelet, name, places = node.kubelet, refusal.name, refusal.places
    evidence = [*map(str, places), f"It says: {refusal.message}"]
    if refusal.kind == "flag":
        fix = refusals.of_flag(name, kubelet.known, kubelet.flags)
        cause = f"The kubelet {kubelet.version} does not know the flag {refusals.shown(name)}"
    elif refusal.kind == "gate":
        places = [each for each in places if each.text == places[-1].text]
        fix = refusals.of_gate(places[0].text if places else name, refusal, kubelet.known)
        cause = f"The kubelet {kubelet.version} refuses the feature gate {name}"
    elif refusal.kind == "value":
        word, meant = refusal.mistyped_boolean
        fix = refusals.Correction(f"Set {name} to {meant or 'a value that it takes'}.", meant)
        cause = f"The kubelet refuses the value of {name}"
        places = [replace(each, text=word) for each in places[-1:]]
    else:
        return _unusable(node, refusal)
    repair = None
    if fix.replacement is not None and places:
        edits = [edit for place in places for edit in place.becomes(fix.replacement)]
        verb = f"write {places[0].text} as {fix.replacement}"
        repair = editing(verb if fix.replacement else f"remove {name}", edits, risk=fix.risk)
    return _stopping(node, "node.kubelet-flag", name, cause, evidence, fix.advice, repair)


def _unusable(node: Machine, refusal: Refusal) -> Fault:
    message, repair = refusal.message, None
    file = "".join(re.findall(r"path: (/[^\s,]+)", message)[:1]) or node.kubelet.config
    detail = re.split(r"error(?: failed to \w+)?: \[?", message)[-1]
    detail = re.sub(r"\]?, path: &.*", "", detail).removeprefix("invalid configuration: ")
    if "kubelet flags" in message or "not installed" in message:
        cause, subject = f"The kubelet cannot start ({detail})", "kubelet"
        remedy = "Correct that. `systemctl cat kubelet` shows how the kubelet is started."
    else:
        cause, subject = f"The kubelet refuses {file} ({detail})", file
        remedy = (
            "Correct the file, or copy it from a node like this one. The cluster's version of it is"
            " in the ConfigMap kube-system/kubelet-config."
        )
    if typos := fields.typos(refusal, node.facts):
        changes = listed(f"{place.text} as {meant}" for place, meant in typos.items())
        edits = [edit for place, meant in typos.items() for edit in place.becomes(meant)]
        remedy, repair = f"Write {changes}.", editing(f"write {changes}", edits)
    flags = [place for place in refusal.places if place.text.startswith("--")]
    evidence = [*map(str, typos or flags), message]
    return _stopping(node, "node.kubelet-config", subject, cause, evidence, remedy, repair)


def _authorization(node: Machine) -> Iterator[Fault]:
    kubelet = node.kubelet
    if (mode := kubelet.setting("mode", "Webhook")) not in ("Webhook", "AlwaysAllow"):
        edits = kubelet.set("mode", "Webhook") if closest(mode, ["Webhook"]) else []
        cause = f"The kubelet does not know the authorization mode {mode}"
        remedy, repair = "Write it as Webhook.", editing(f"write {mode} as Webhook", edits)
        yield _stopping(
            node, "node.kubelet-config", "mode", cause, kubelet.source("mode"), remedy, repair
        )


def _files(node: Machine) -> Iterator[Fault]:
    kubelet, exists = node.kubelet, node.facts.exists
    for name in ("clientCAFile", "tlsCertFile", "tlsPrivateKeyFile"):
        if not exists.get(path := kubelet.setting(name), True):
            remedy, repair = f"Put the file back, or correct {name}.", None
            if path == _USUAL_CA:
                remedy = f"Copy {path} from a control-plane node, and restart the kubelet."
            elif name == "clientCAFile" and exists.get(_USUAL_CA):
                risk = f"The kubelet will accept the clients that {_USUAL_CA} has signed"
                risk = "" if closest(path, [_USUAL_CA]) else risk
                remedy = f"Put the file back, or set {name} to {_USUAL_CA}."
                repair = editing(
                    f"set {name} to {_USUAL_CA}", kubelet.set(name, _USUAL_CA), risk=risk
                )
            cause = f"The kubelet cannot find {path} from {name}"
            yield _stopping(
                node, "node.file-missing", path, cause, kubelet.source(name), remedy, repair
            )
    has_login = any(is_there for path, is_there in exists.items() if path.endswith("kubelet.conf"))
    if (
        node.attempt.exit_reason
        and exists.get(_USUAL_CA)
        and _KUBECONFIG in exists
        and not has_login
    ):
        remedy = (
            "Restore it from a backup. Or, on a control-plane node, run `kubeadm kubeconfig user"
            f" --org system:nodes --client-name system:node:{kubelet.name}`, and save its output"
            " there."
        )
        cause = f"The kubelet cannot find {_KUBECONFIG}"
        yield _stopping(node, "node.file-missing", _KUBECONFIG, cause, [], remedy, None)


def _swap(node: Machine) -> Iterator[Fault]:
    facts = node.facts
    if facts.swap and node.kubelet.setting("failSwapOn", "true").lower() == "true":
        edits = [e for place in facts.swap_places for e in place.becomes(f"#{place.text}")]
        risk = "Swapped memory is read back, and a node that is short of memory may kill pods"
        yield _stopping(
            node,
            "node.swap-on",
            "swap",
            "The node has swap on, which the kubelet refuses",
            [f"in use: {listed(facts.swap)}", *map(str, facts.swap_places)],
            "Turn swap off, also in /etc/fstab. To keep it, set `failSwapOn: false` instead.",
            Repair("turn swap off", ["kubelet"], edits, swap=facts.swap, risk=risk),
        )


def refuses_cgroup_v1(kubelet: Kubelet, version: int) -> bool:
    by_default = version >= _REFUSES_CGROUP_V1_SINCE
    return kubelet.setting("failCgroupV1", str(by_default)).lower() == "true"


def _cgroup_v1(node: Machine) -> Iterator[Fault]:
    kubelet = node.kubelet
    if refuses_cgroup_v1(kubelet, minor(kubelet.version) or 0) and not node.facts.has_cgroup_v2:
        risk = "The node stays on cgroup v1, which Kubernetes is dropping"
        yield _stopping(
            node,
            "node.cgroup-version",
            "failCgroupV1",
            f"The node uses cgroup v1, which the kubelet {kubelet.version} refuses",
            kubelet.source("failCgroupV1"),
            "Boot the node with systemd.unified_cgroup_hierarchy=1. Until then, set"
            " `failCgroupV1: false`.",
            editing("set failCgroupV1 to false", kubelet.set("failCgroupV1", "false"), risk=risk),
        )


def _static_pods(node: Machine) -> Iterator[Fault]:
    kubelet, manifests = node.kubelet, node.facts.manifests
    folder, unread = kubelet.setting("staticPodPath"), manifests.get(USUAL_MANIFESTS)
    if not unread or manifests.get(folder):
        return
    edits = kubelet.set("staticPodPath", USUAL_MANIFESTS)
    for place in kubelet.ignored:
        if not folder and closest(place.text, ["staticPodPath"]):
            edits = place.becomes("staticPodPath")
    state = f"is {folder}, which holds no manifest" if folder else "is not set"
    yield Fault(
        "node.static-pod-path",
        "staticPodPath",
        f"The kubelet's staticPodPath {state}, so it does not run the"
        f" {count(len(unread), 'static pod')} in {USUAL_MANIFESTS}.",
        [*kubelet.source("staticPodPath"), f"not run: {listed(unread)}"],
        f"Set staticPodPath to {USUAL_MANIFESTS}, and restart the kubelet.",
        editing(f"set staticPodPath to {USUAL_MANIFESTS}", edits),
        is_error=node.has_read("staticPodPath"),
    )


def _resolver(node: Machine) -> Iterator[Fault]:
    kubelet, files = node.kubelet, node.facts.resolvers
    path = kubelet.setting("resolvConf", _RESOLVERS[-1])
    usable = [each for each in _RESOLVERS if each in files and not _are_loopback(files[each])]
    evidence = kubelet.source("resolvConf")
    if path and path not in files and path != "/dev/null":
        edits: list[Edit] = kubelet.set("resolvConf", usable[0]) if usable else []
        wanted = usable[0] if usable else "a file that lists real name servers"
        yield Fault(
            "node.resolv-conf",
            "resolvConf",
            f"The kubelet's resolvConf, {path}, does not exist, so no new pod can start.",
            evidence,
            f"Set resolvConf to {wanted}, and restart the kubelet.",
            editing(f"set resolvConf to {wanted}", edits),
            is_error=node.has_read("resolvConf"),
        )
    elif _are_loopback(files.get(path, [])) and _RESOLVERS[0] in usable:
        yield Fault(
            "node.resolv-conf",
            "resolvConf",
            f"The kubelet gives pods {path}, which lists only the node's loopback address, so"
            " CoreDNS on this node will ask itself.",
            evidence,
            f"Set resolvConf to {usable[0]}, and restart the kubelet and CoreDNS.",
            editing(f"set resolvConf to {usable[0]}", kubelet.set("resolvConf", usable[0])),
            is_error=False,
        )


def _are_loopback(servers: list[str]) -> bool:
    return bool(servers) and all(map(resolvers.is_loopback, servers))


def _address(node: Machine) -> Iterator[Fault]:
    own = set(map(ipaddress.ip_address, node.facts.addresses))
    kubelet = node.kubelet
    if kubelet.kubeconfig and resolvers.is_loopback(bound := kubelet.setting("address")):
        risk = "The kubelet will listen on every address, and someone may have closed it on purpose"
        yield Fault(
            "node.loopback-only",
            "address",
            f"The kubelet listens only on {bound}, so kubectl logs and exec fail for this node.",
            kubelet.source("address"),
            "Set address to 0.0.0.0, or to the node's own, and restart the kubelet.",
            editing("set address to 0.0.0.0", kubelet.set("address", "0.0.0.0"), risk=risk),
            is_error=node.has_read("address"),
        )
    for text in kubelet.setting("nodeIP").split(","):
        with suppress(ValueError):
            address = ipaddress.ip_address(text)
            if not (address in own or address.is_unspecified):
                yield Fault(
                    "node.address-lost",
                    text,
                    f"The kubelet's --node-ip is {text}, which the node does not have, so the API"
                    " server cannot reach this kubelet.",
                    [str(kubelet.settings["nodeIP"])],
                    "Give the node that address again, or correct --node-ip.",
                )
