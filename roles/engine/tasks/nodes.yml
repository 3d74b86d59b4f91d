---
- name: "Record the undo, and change: {{ engine_plan.tasks[engine_wave].title }}"
  kuberemedy.k8s.node_agent:
    run: "{{ engine_round.run }}"
    wave: "{{ engine_wave }}"
    call: apply
    host: "{{ engine_host }}"
  delegate_to: "{{ engine_host }}"
  loop: "{{ engine_plan.tasks[engine_wave].apply.get(inventory_hostname, []) }}"
  loop_control:
    loop_var: engine_host

- name: Verify the change with packets from the real sources
  kuberemedy.k8s.node_agent:
    run: "{{ engine_round.run }}"
    wave: "{{ engine_wave }}"
    call: probe
    host: "{{ engine_host }}"
  delegate_to: "{{ engine_host }}"
  run_once: "{{ engine_plan.tasks[engine_wave].only_first_probes }}"
  loop: "{{ engine_plan.tasks[engine_wave].probe.get(inventory_hostname, []) }}"
  loop_control:
    loop_var: engine_host

- name: "Confirm over a new connection, or undo: {{ engine_plan.tasks[engine_wave].title }}"
  kuberemedy.k8s.node_agent:
    run: "{{ engine_round.run }}"
    wave: "{{ engine_wave }}"
    call: conclude
    host: "{{ engine_host }}"
  delegate_to: "{{ engine_host }}"
  loop: "{{ engine_plan.tasks[engine_wave].conclude.get(inventory_hostname, []) }}"
  loop_control:
    loop_var: engine_host
