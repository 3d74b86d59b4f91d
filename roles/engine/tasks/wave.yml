---
- name: Make a change from the controller, on {{ engine_wave.target }}
  kuberemedy.k8s.run_stage:
    stage: perform
    run: "{{ engine_round.run }}"
    wave: "{{ engine_wave.name }}"
  delegate_to: "{{ engine_relay.host or inventory_hostname }}"
  run_once: true
  when: engine_wave.on_controller

- name: Keep other controllers off the nodes that depend on each other
  kuberemedy.k8s.node_agent:
    run: "{{ engine_round.run }}"
    wave: "{{ engine_wave.name }}"
    call: claim
    host: "{{ engine_host }}"
  delegate_to: "{{ engine_host }}"
  run_once: true
  loop: "{{ engine_wave.claim }}"
  loop_control:
    loop_var: engine_host

- name: Arm the undo, and change
  kuberemedy.k8s.node_agent:
    run: "{{ engine_round.run }}"
    wave: "{{ engine_wave.name }}"
    call: apply
    host: "{{ engine_host }}"
  delegate_to: "{{ engine_host }}"
  loop: "{{ engine_wave.apply[inventory_hostname] | default([]) }}"
  loop_control:
    loop_var: engine_host

- name: Probe from the real sources
  kuberemedy.k8s.node_agent:
    run: "{{ engine_round.run }}"
    wave: "{{ engine_wave.name }}"
    call: probe
    host: "{{ engine_host }}"
  delegate_to: "{{ engine_host }}"
  loop: "{{ engine_wave.probe[inventory_hostname] | default([]) }}"
  loop_control:
    loop_var: engine_host

- name: Confirm over a new connection, or undo
  kuberemedy.k8s.node_agent:
    run: "{{ engine_round.run }}"
    wave: "{{ engine_wave.name }}"
    call: settle
    host: "{{ engine_host }}"
  delegate_to: "{{ engine_host }}"
  loop: "{{ engine_wave.settle[inventory_hostname] | default([]) }}"
  loop_control:
    loop_var: engine_host
