---
- name: Find the hosts, if the inventory has none of our groups
  ansible.builtin.import_playbook: inventory.yml
  vars:
    engine_command: preflight

- name: Say what an upgrade or a new firewall would break
  # With no host at all Ansible would report success, so localhost runs the play then.
  hosts: "{{ 'all' if groups.all else 'localhost' }}"
  gather_facts: false
  tasks:
    - name: Run kuberemedy preflight
      ansible.builtin.import_role:
        name: kuberemedy.k8s.engine
        tasks_from: look
      vars:
        engine_command: preflight
