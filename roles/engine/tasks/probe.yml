---
- name: Choose the probes, and the node that reaches the API server
  kuberemedy.k8s.run_stage:
    stage: locate
    run: "{{ engine_round.run }}"
  run_once: true
  register: engine_relay

- name: Run the probes on the nodes
  kuberemedy.k8s.node_agent:
    run: "{{ engine_round.run }}"
    call: try
    host: "{{ engine_host }}"
  delegate_to: "{{ engine_host }}"
  run_once: "{{ not engine_relay.probing }}"
  loop: "{{ engine_relay.probing.get(inventory_hostname, []) }}"
  loop_control:
    loop_var: engine_host
