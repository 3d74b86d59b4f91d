#!/usr/bin/python

DOCUMENTATION = r"""
module: run_stage
short_description: Run one stage of a run on the controller (private)
version_added: 0.1.0
author: The kuberemedy maintainers
description:
  - This is private to the collection's own playbooks and roles, and may change in any release.
options:
  stage:
    description: The stage.
    type: str
    required: true
    choices: [check, find, metrics, begin, locate, decide, perform, review, finish]
  command:
    description: What the run is for. Only V(find) and V(begin) take it.
    type: str
  only:
    description: The areas, whatever C(kuberemedy_only) says. Only V(begin) takes it.
    type: list
    elements: str
  run:
    description: The run's id, from V(begin).
    type: str
  pauses:
    description: Whether V(find) leaves the hosts that it adds to the next play.
    type: bool
  wave:
    description: The wave whose step V(perform) makes.
    type: str
"""

EXAMPLES = r"""
- name: Use the role instead
  ansible.builtin.include_role:
    name: kuberemedy.k8s.firewall
"""
