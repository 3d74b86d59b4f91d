---
# Each host calls itself, and its share of the nodes outside the limit.
- name: Read the nodes
  kuberemedy.k8s.node_agent:
    run: "{{ engine_round.run }}"
    call: observe
    host: "{{ engine_host }}"
  delegate_to: "{{ engine_host }}"
  delegate_facts: true
  loop: "{{ (engine_reading | default(engine_round)).observe[inventory_hostname] | default([]) }}"
  loop_control:
    loop_var: engine_host
