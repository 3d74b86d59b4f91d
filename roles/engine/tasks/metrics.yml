---
- name: Make the metrics of a run that has failed, in case this one does
  kuberemedy.k8s.run_stage:
    stage: metrics
  run_once: true
  register: engine_failure

- name: Diagnose, and write the metrics
  block:
    - name: Diagnose
      ansible.builtin.import_tasks: look.yml

  always:
    - name: Write the metrics
      ansible.builtin.copy:
        content: "{{ engine_end.metrics | default(engine_failure.metrics) }}"
        dest: "{{ kuberemedy_metrics_file }}"
        mode: "0644"
      delegate_to: "{{ kuberemedy_metrics_host | default('localhost') }}"
      become: "{{ omit if kuberemedy_metrics_host is defined else false }}"
      run_once: true
