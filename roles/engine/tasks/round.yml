---
- name: Observe
  ansible.builtin.import_tasks: observe.yml
  vars:
    engine_reading: "{{ engine_round.observe }}"

- name: Probe
  ansible.builtin.import_tasks: probe.yml

- name: Diagnose, and plan the changes
  kuberemedy.k8s.run_stage:
    stage: decide
    run: "{{ engine_round.run }}"
  delegate_to: "{{ engine_relay.host or inventory_hostname }}"
  run_once: true
  register: engine_plan

- name: Show the faults that the rollback brings back
  ansible.builtin.debug:
    msg: "{{ engine_plan.notices }}"
  run_once: true
  when: engine_plan.notices | length > 0

- name: Make the changes, in waves
  ansible.builtin.include_tasks: wave.yml
  run_once: "{{ not engine_plan.waves }}"
  loop: "{{ engine_plan.waves.get(inventory_hostname, []) }}"
  loop_control:
    loop_var: engine_wave

- name: Read the nodes on which the changes show
  ansible.builtin.import_tasks: observe.yml
  vars:
    engine_reading: "{{ engine_plan.observe }}"

- name: Probe again
  ansible.builtin.import_tasks: probe.yml

- name: See whether another round is needed
  kuberemedy.k8s.run_stage:
    stage: review
    run: "{{ engine_round.run }}"
  run_once: true
  register: engine_round

- name: Begin another round
  ansible.builtin.include_tasks: round.yml
  run_once: "{{ not engine_round.again }}"
  when: engine_round.again
