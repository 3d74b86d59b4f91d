---
- name: Make a change from the controller, on {{ engine_plan.tasks[engine_wave].title }}
  kuberemedy.k8s.run_stage:
    stage: perform
    run: "{{ engine_round.run }}"
    wave: "{{ engine_wave }}"
  delegate_to: "{{ engine_relay.host or inventory_hostname }}"
  run_once: true
  when: engine_plan.tasks[engine_wave].on_controller

- name: Lock the nodes that depend on each other
  kuberemedy.k8s.node_agent:
    run: "{{ engine_round.run }}"
    wave: "{{ engine_wave }}"
    call: claim
    host: "{{ engine_host }}"
  delegate_to: "{{ engine_host }}"
  run_once: true
  loop: "{{ engine_plan.tasks[engine_wave].claim }}"
  loop_control:
    loop_var: engine_host

# Ansible forks for each task and host, even to skip it. So idle hosts skip one task, not three.
# It visits no host after one for which run_once is true.
- name: Call the wave's nodes
  ansible.builtin.include_tasks: nodes.yml
  run_once: "{{ inventory_hostname == engine_plan.tasks[engine_wave].last_visited }}"
  when: inventory_hostname in engine_plan.tasks[engine_wave].callers
