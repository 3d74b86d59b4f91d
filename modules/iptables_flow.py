#!/usr/bin/python

DOCUMENTATION = r"""
module: iptables_flow
short_description: Make sure that a flow into the host is really allowed
version_added: 0.1.0
author: The kuberemedy maintainers
description:
  - Traces the flow through the host's rules, in order and in every layer. A rule that is
    present but never reached does not count.
  - If the flow is blocked, it moves your own dead rule for it above the log-and-drop tail, or
    inserts a commented one. The host undoes the change alone unless a new connection confirms it.
  - It fails where it cannot decide whether the flow passes.
  - It goes through firewalld or ufw where they own the rules, and saves the change in the file
    that they are loaded from at boot. RV(cautions) says when it could not.
  - It sends no probe, so the flow is proved by the model.
    The role C(kuberemedy.k8s.firewall) proves flows with packets from their real source.
options:
  sources:
    description: The addresses or networks that must get through, all of one IP version.
    type: list
    elements: str
    required: true
  protocol:
    description: A name or a number.
    type: str
    default: tcp
  ports:
    description: Ports and ranges, such as V(10250) or V(2379-2380).
    type: list
    elements: str
    default: []
  name:
    description: A word for the comment on a new rule.
    type: str
    default: flow
  address:
    description:
      - The host's address that the flow goes to.
      - By default the kubelet's, or else the one on the default route.
    type: str
  narrow:
    description: Whether a rule that is moved is narrowed to O(sources).
    type: bool
    default: true
  allow_risky:
    description: Permit overriding a DROP that looks deliberate, or opening to public addresses.
    type: bool
    default: false
  undo_after:
    description: The seconds after which the host undoes a change that is not confirmed.
    type: int
    default: 120
attributes:
  check_mode:
    description: Says what would change.
    support: full
  diff_mode:
    description: Shows the rules around the change.
    support: full
"""

EXAMPLES = r"""
- name: Let the control plane reach the kubelet
  kuberemedy.k8s.iptables_flow:
    name: kubelet
    ports: [10250]
    sources: [10.22.76.11]
  become: true
"""

RETURN = r"""
effect:
  description: Which traffic is newly allowed.
  returned: always
  type: list
  elements: str
  sample: ["Newly allowed: tcp/10250 from 10.22.76.11.", "Nothing that was allowed is lost."]
cautions:
  description: What may undo the change, such as a reboot or Puppet.
  returned: always
  type: list
  elements: str
run:
  description: The id to give C(kuberemedy rollback), if a change was tried.
  returned: always
  type: str
"""
