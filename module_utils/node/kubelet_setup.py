"""How the kubelet would start now, and what it would refuse. The installed kubelet is asked."""

import os
import re
from typing import Any, Callable, Dict, List

from ..agent.system import NodeError, output_of, which
from ..host import refusals, services
from ..kube import redaction
from ..staticpod import kubelet
from . import places

Facts = Dict[str, Any]

_KUBEADM_FLAGS = "/var/lib/kubelet/kubeadm-flags.env"
# For a node whose systemd does not say how the kubelet starts.
_KUBEADM_UNIT = """
EnvironmentFile={}
ExecStart=kubelet --kubeconfig=/etc/kubernetes/kubelet.conf \\
  --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
""".format(_KUBEADM_FLAGS)
# The settings that are read, each with the flag that overrides it.
_SETTINGS = {
    "address": "address",
    "cgroupDriver": "cgroup-driver",
    "clientCAFile": "client-ca-file",
    "containerRuntimeEndpoint": "container-runtime-endpoint",
    "failCgroupV1": "fail-cgroupv1",
    "failSwapOn": "fail-swap-on",
    "mode": "authorization-mode",
    "resolvConf": "resolv-conf",
    "rotateCertificates": "rotate-certificates",
    "staticPodPath": "pod-manifest-path",
    "tlsCertFile": "tls-cert-file",
    "tlsPrivateKeyFile": "tls-private-key-file",
}
_FLAGS = {"nodeIP": "node-ip", "hostnameOverride": "hostname-override"}
_KEY = r"""(?:^|[{{,])\s*["']?{}["']?\s*:\s*["']?([^\s"',}}]*)"""
# A section's name, or a value in it. Under some sections, that value is no threshold.
_EVICTION = r"""(?:\b(?=eviction[A-Z])|nodefs\.available["']?\s*:\s*["']?)([^\s"',:}]*)"""
# The kubelet checks this port after all other settings, and exits. No kubeconfig can be there.
_NEVER_START = ["--healthz-port=-1", "--kubeconfig=/dev/null/none", "--bootstrap-kubeconfig="]
_OUR_PORT = re.compile(r"invalid configuration: [hH]ealthzPort .*?inclusive(, )?")
_NAMED = re.compile(r'(?<=")[\w./-]+(?=")|(?<= )--\w[\w-]+')
_SECONDS = 10


class Setup:
    def __init__(self) -> None:
        text, unit_files = services.definition("kubelet")
        if "ExecStart" not in text and os.path.exists(_KUBEADM_FLAGS):
            text = _KUBEADM_UNIT
        words, variable_files = services.command(text)
        is_kubelet = words and (os.path.basename(words[0]) == "kubelet" or not which(words[0]))
        # Empty if the unit starts something else, such as a script.
        self.program = words[0] if is_kubelet else ""
        self.arguments = words[1:]
        self.flag_files = [*unit_files, *variable_files]
        self.config_files = kubelet.config_files(self.arguments)

    def flag(self, name: str) -> str:
        return kubelet.flag_in(self.arguments, name)

    def settings(self) -> Dict[str, Facts]:
        """Where each setting that is in effect stands. Its `text` is the value."""
        found = {}
        for key, flag in dict(_SETTINGS, **_FLAGS).items():
            stated = places.find(_KEY.format(re.escape(key)), self.config_files)
            if "--" + flag in self.arguments and flag.startswith(("fail", "rotate")):
                stated.append({"text": "true"})
            elif any(each.partition("=")[0] == "--" + flag for each in self.arguments):
                value = self.flag(flag)
                written = r"--{}[= ]({})".format(flag, re.escape(value))
                stated += places.find(written, self.flag_files) or [{"text": value}]
            if stated:
                found[key] = stated[-1]
        section = ""
        for place in places.find(_EVICTION, self.config_files):
            if place["text"].startswith("eviction"):
                section = place["text"]
            elif section in ("evictionHard", "evictionSoft"):
                found["nodefs.available"] = place
        return found

    def dry_run(self) -> Facts:
        """What the kubelet refuses, and the fields of its configuration that it would ignore."""
        if not which(self.program):
            written = places.of_word(self.program, self.flag_files)
            return {
                "refusals": [{"message": self.program + " is not installed", "places": written}]
            }
        answers: List[str] = []

        def ask(arguments: List[str]) -> str:
            answers.append(output_of([self.program, *arguments, *_NEVER_START], _SECONDS))
            return _without_our_port(answers[-1])

        found = refusals.every(ask, self.arguments)
        of_the_files = answers[-1]
        if any(each.get("name") in ("--healthz-port", "--bootstrap-kubeconfig") for each in found):
            raise NodeError("this kubelet cannot be asked without starting it")
        if any(each.get("kind") == "gate" for each in found):
            found += self._other_gates(ask, [each.get("name") for each in found])
        ignored = re.findall(r'unknown field \\?"(?:\w+\.)*(\w+)\\?"', of_the_files)
        known = refusals.known(output_of([self.program, "--help"], _SECONDS)) if found else {}
        return {
            "refusals": [dict(each, places=self._places_of(each)) for each in found],
            "ignored": list(map(self._field, ignored)),
            "known": known,
            "gates": self._gates(),
            "flags_of_kubeadm": [p["text"] for p in places.find(r"(--[\w-]+)=", [_KUBEADM_FLAGS])],
            "flags": [
                redaction.of_text(a.partition("=")[0]) for a in self.arguments if a[:1] == "-"
            ],
        }

    def _gates(self) -> List[Facts]:
        """In its configuration, only the name of a gate begins with a capital."""
        written = places.find(
            r"""(?<![\w.-])([A-Z]\w+["']? *: *(?:true|false))\b""", self.config_files
        )
        found = [dict(each, text=re.sub(r"""["' ]*: *""", "=", each["text"])) for each in written]
        for index, argument in enumerate(self.arguments):
            if argument.replace("_", "-").startswith("--feature-gates"):
                value = argument.partition("=")[2] or "".join(self.arguments[index + 1 :][:1])
                found += ({"text": each} for each in value.split(",") if each)
        return found

    def _other_gates(self, ask: Callable[[List[str]], str], named: List[Any]) -> List[Facts]:
        """The kubelet names one gate of a file. Given as a flag, they can be left out in turn."""
        written = places.find(r"^\s+([A-Z]\w+: *(?:true|false))\s*$", self.config_files)
        pairs = (re.split(": *", each["text"]) for each in written)
        gates = ",".join(name + "=" + value for name, value in pairs if name not in named)
        found = refusals.every(ask, ["--feature-gates=" + gates]) if gates else []
        return [each for each in found if each.get("kind") == "gate"]

    def version(self) -> str:
        said = output_of([self.program, "--version"], _SECONDS) if which(self.program) else ""
        return "".join(re.findall(r"v\d+\.\d+\.\d+", said)[:1])

    def _places_of(self, refusal: Facts) -> List[Facts]:
        if refusal.get("kind") == "gate":
            gate = r"""(?<![\w"'])(["']?{}["']? *[:=] *\w+)""".format(re.escape(refusal["name"]))
            return places.find(gate, [*self.config_files, *self.flag_files])
        if "name" in refusal:
            return places.of_word(refusal["name"], self.flag_files)
        field = re.search(r"\.(\w+) of type ", refusal["message"])
        if field:
            key = r"[A-Z]\w+" if field[1] == "featureGates" else field[1]
            return places.find(r"^\s*{}: +(\S+)\s*$".format(key), self.config_files)
        files, words = [*self.config_files, *self.flag_files], _NAMED.findall(refusal["message"])
        return [place for word in sorted(set(words)) for place in places.of_word(word, files)]

    def _field(self, name: str) -> Facts:
        found = places.find(r"""(?<![\w/.-])({})["']? *:""".format(name), self.config_files)
        return found[0] if len(found) == 1 else {"text": name, "file": self.flag("config")}


def _without_our_port(answer: str) -> str:
    """If nothing else is wrong, the kubelet's last words are only about the port that we gave."""
    rest, count = _OUR_PORT.subn("", answer)
    return "" if count and "invalid configuration" not in rest else rest
