#!/usr/bin/python

DOCUMENTATION = r"""
module: node_agent
short_description: Make one call of a run to one node (private)
version_added: 0.1.0
author: The kuberemedy maintainers
description:
  - This is private to the collection's own playbooks and roles, and may change in any release.
options:
  run:
    description: The run's id.
    type: str
    required: true
  call:
    description: What to do on the node.
    type: str
    required: true
    choices: [identify, observe, try, claim, apply, probe, conclude]
  host:
    description: The node that the task is delegated to.
    type: str
    required: true
  wave:
    description: The wave that the call belongs to.
    type: str
"""

EXAMPLES = r"""
- name: Use the role instead
  ansible.builtin.include_role:
    name: kuberemedy.k8s.firewall
"""

import sys

# Python puts the login's folder first, and a file there must not replace a library.
sys.path = [folder for folder in sys.path if folder]

import base64
import gc
import importlib
import json
import syslog
import zlib
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Dict, Optional

# Ansible puts the arguments here. A module of this style needs no AnsibleModule, which a node
# would take longer to compile than to answer the call.
_ARGUMENTS = r"""<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>"""
_PACKAGE = "kuberemedy_node"
# Most calls are over before they have made so many.
_OBJECTS_BETWEEN_COLLECTIONS = 50000


class _Sources:
    """Imports the node's code from memory, so that a call compiles only what it uses.

    The undo timer outlives Ansible's temporary files, and still has this code.
    """

    def __init__(self, packed: Dict[str, str]) -> None:
        self._packed = {_PACKAGE + "." + name: text for name, text in packed.items()}
        self._texts, self._packages = {_PACKAGE: ""}, {_PACKAGE}

    def _unpack(self, packed: str) -> None:
        texts: Dict[str, str] = json.loads(zlib.decompress(base64.b64decode(packed)))
        for path, text in texts.items():
            name = _PACKAGE + "." + path[: -len(".py")].replace("/", ".")
            if name.endswith(".__init__"):
                name = name.rpartition(".")[0]
                self._packages.add(name)
            self._texts[name] = text

    def find_spec(self, name: str, *_: object) -> Optional[ModuleSpec]:
        if name in self._packed and name not in self._texts:
            self._unpack(self._packed[name])
        if name not in self._texts:
            return None
        return ModuleSpec(name, self, is_package=name in self._packages)  # type: ignore[arg-type]

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self._texts[module.__name__], module.__name__, "exec"), module.__dict__)


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # The action plugin turns the documented options into one request.
    arguments = json.loads(_ARGUMENTS)
    sys.meta_path.insert(0, _Sources(arguments["sources"]))
    agent = importlib.import_module(_PACKAGE + ".agent.requests")
    envelope = importlib.import_module(_PACKAGE + ".agent.envelope")
    request = envelope.unpack(arguments["request"])
    if not arguments.get("_ansible_no_log"):
        syslog.openlog("ansible-kuberemedy.k8s.node_agent")
        syslog.syslog(syslog.LOG_INFO, "Invoked to {}".format(request["operation"]))
    print(json.dumps({"answer": envelope.pack(agent.answer(request))}))
    if sys.version_info >= (3, 7):
        gc.freeze()  # Or Python spends a tenth of the call on freeing memory as it exits.


if __name__ == "__main__":
    main()
