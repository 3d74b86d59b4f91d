---
# The entry points `look` and `change` have no specification: checking one costs a task on
# every host, and the first stage checks every variable anyway.
argument_specs:
  main:
    short_description: The order of a run's tasks (private)
    description: It has no main entry point. Use the playbooks, or an area's role.
    options: {}
    examples: |
      - name: Use a playbook instead
        ansible.builtin.import_playbook: kuberemedy.k8s.status
