#!/usr/bin/python

DOCUMENTATION = r"""
module: network_probe
short_description: Try one path with real packets, from a node or from one of its pods
version_added: 0.1.0
author: The kuberemedy maintainers
description:
  - Sends the packets that C(kuberemedy diagnose) sends, small and full-sized. It creates no pod,
    and changes nothing.
  - It does not fail if the path does. Test C(passed).
extends_documentation_fragment:
  - kuberemedy.k8s.attributes.info
options:
  destination:
    description: An IP address.
    type: str
    required: true
  port:
    description: The TCP port, or with O(kind=dns) the UDP port.
    type: int
    required: true
  kind:
    description:
      - With V(listener), a program must accept the connection.
      - With V(closed), nothing need listen, and the answer of the other end's kernel is enough.
      - With V(dns), a name server must answer a query for O(name), and not with an error such as
        C(NXDOMAIN).
    type: str
    choices: [listener, closed, dns]
    default: listener
  from_pod:
    description: The address of the pod on this node to send from. Without it, the node sends.
    type: str
  name:
    description: The name to look up.
    type: str
    default: kubernetes.default.svc.cluster.local
"""

EXAMPLES = r"""
- name: Try a worker's kubelet
  kuberemedy.k8s.network_probe:
    destination: "{{ hostvars[groups.kube_node[0]].ansible_host }}"
    port: 10250
  become: true
  register: kubelet

- name: Stop if packets are lost
  ansible.builtin.assert:
    that: kubelet.passed
    fail_msg: "{{ kubelet.detail }}"
    success_msg: "{{ kubelet.largest }} bytes pass"
"""

RETURN = r"""
passed:
  description: Whether small packets were answered, and no full-sized one was lost.
  returned: success
  type: bool
detail:
  description: Why not, such as C(no answer) or C(refused).
  returned: success
  type: str
largest:
  description: The largest packet that passed, in bytes. It is 0 if that was not measured.
  returned: success
  type: int
source:
  description: The address that the packets came from.
  returned: success
  type: str
device:
  description: The device of the node's route to the destination. Empty if there is no route.
  returned: success
  type: str
"""

import ipaddress
import re

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.agent.pods import pod_addresses
from ..module_utils.agent.system import NodeError, require_root
from ..module_utils.network import probes

_LARGEST = 65535


def main() -> None:
    module = AnsibleModule(
        {
            "destination": {"type": "str", "required": True},
            "port": {"type": "int", "required": True},
            "kind": {"choices": ["listener", "closed", "dns"], "default": "listener"},
            "from_pod": {"type": "str"},
            "name": {"type": "str", "default": "kubernetes.default.svc.cluster.local"},
        },
        supports_check_mode=True,
    )
    given = module.params
    try:
        require_root()
        if not 0 < given["port"] <= _LARGEST:
            raise NodeError("{port} is not a port".format(**given))
        if not re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", given["name"], re.ASCII):
            raise NodeError("{name!r} is not a DNS name".format(**given))
        pod = str(ipaddress.ip_address(given["from_pod"])) if given["from_pod"] else ""
        path = dict(given, pod=pod, query=given["name"], size=_LARGEST)
        path["destination"] = str(ipaddress.ip_address(given["destination"]))
        result = probes.attempt(path, pod_addresses())
        if result["state"] == "untried":
            raise NodeError(result["detail"])
    except (NodeError, OSError, ValueError) as error:
        module.fail_json(msg=str(error))
    if result.get("lost_size"):
        result["detail"] = "packets of more than {largest} bytes are lost".format(**result)
    if result.get("reply"):
        result["detail"] = "the answer is {reply}".format(**result)
    module.exit_json(
        changed=False,
        passed=not result["detail"],
        largest=result.get("largest", 0),
        **{key: result.get(key, "") for key in ("detail", "source", "device")},
    )


if __name__ == "__main__":
    main()
