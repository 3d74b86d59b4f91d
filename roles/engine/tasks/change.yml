---
- name: Begin
  ansible.builtin.import_tasks: begin.yml

- name: Work in rounds
  ansible.builtin.import_tasks: round.yml

- name: Finish
  ansible.builtin.import_tasks: finish.yml
