---
- name: Diagnose the final state, and end the run
  kuberemedy.k8s.run_stage:
    stage: finish
    run: "{{ engine_round.run }}"
  delegate_to: "{{ engine_relay.host | default('') or inventory_hostname }}"
  run_once: true
  register: engine_end

# The API reads the result from the run's folder, which has no limit on its size.
- name: Hand over the result
  when: not engine_end.is_reported
  run_once: true
  block:
    - name: Publish the result with set_stats
      ansible.builtin.set_stats:
        data: "{{ engine_end.statistics }}"
        aggregate: false

    - name: Show the result
      ansible.builtin.debug:
        msg: "{{ engine_end.lines }}"

# With failures, run_once would fail the first host, whichever host is broken.
- name: Fail the hosts that are not fixed
  ansible.builtin.fail:
    msg: "{{ engine_end.failures[inventory_hostname] | join(' ') }}"
  run_once: "{{ not engine_end.failures }}"
  when: inventory_hostname in engine_end.failures
  any_errors_fatal: true
