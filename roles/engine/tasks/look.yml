---
- name: Begin
  ansible.builtin.import_tasks: begin.yml

- name: Observe
  ansible.builtin.import_tasks: observe.yml
  vars:
    engine_reading: "{{ engine_round.observe }}"

- name: Probe
  ansible.builtin.import_tasks: probe.yml

- name: Finish
  ansible.builtin.import_tasks: finish.yml
