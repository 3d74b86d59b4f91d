---
# Each host calls itself, and its share of the nodes outside the limit.
# Ansible forks for each host, even to skip it. So a task with no work is run only once.
# The first filter that a fork uses loads them all, so the tasks of every host use none.
- name: Read the nodes
  kuberemedy.k8s.node_agent:
    run: "{{ engine_round.run }}"
    call: observe
    host: "{{ engine_host }}"
  delegate_to: "{{ engine_host }}"
  delegate_facts: true
  run_once: "{{ not engine_reading }}"
  loop: "{{ engine_reading.get(inventory_hostname, []) }}"
  loop_control:
    loop_var: engine_host
