---
- name: See which hosts must be asked for their role
  kuberemedy.k8s.run_stage:
    stage: find
    command: "{{ engine_command | default('inventory') }}"
    run: "{{ hostvars.localhost.engine_search.run | default('') }}"
    pauses: "{{ engine_pauses | default(false) }}"
  run_once: true
  register: engine_turn

# Unlike a skipped task, this costs no process.
- name: End the play, if the inventory has our groups
  ansible.builtin.meta: end_play
  when: engine_turn.is_over and engine_turn.lines is not defined

- name: Keep the state of the search for the next play
  ansible.builtin.set_fact:
    engine_search: "{{ engine_turn.search | default({}) }}"
  delegate_to: localhost
  delegate_facts: true
  run_once: true

- name: Add the hosts that were accepted
  ansible.builtin.add_host:
    name: "{{ item.name }}"
    ansible_host: "{{ item.ansible_host | default(omit) }}"
    groups: "{{ item.groups | default('kuberemedy_found') }}"
  loop: "{{ engine_turn.add | default([]) }}"
  changed_when: false

- name: Ask each host for its role
  kuberemedy.k8s.node_agent:
    run: "{{ engine_turn.search.run }}"
    call: identify
    host: "{{ engine_host }}"
  delegate_to: "{{ engine_host }}"
  delegate_facts: true
  loop: "{{ engine_turn.identify[inventory_hostname] | default([]) }}"
  loop_control:
    loop_var: engine_host

- name: Hand over the hosts
  when: engine_turn.lines is defined
  run_once: true
  block:
    - name: Publish the hosts with set_stats
      ansible.builtin.set_stats:
        data: "{{ engine_turn.statistics }}"
        aggregate: false

    - name: Show the hosts
      ansible.builtin.debug:
        msg: "{{ engine_turn.lines }}"

- name: Follow what the hosts said
  ansible.builtin.include_tasks: find.yml
  when: engine_turn.identify | default({}) | length > 0
