---
- name: Learn the roles of the hosts that were named
  hosts: "{{ 'all' if groups.all else 'localhost' }}"
  gather_facts: false
  tasks:
    - name: Look for hosts
      ansible.builtin.import_role:
        name: kuberemedy.k8s.engine
        tasks_from: find
      vars:
        engine_pauses: true

# A host that the first play has added takes part only in the next.
- name: Learn the roles of the hosts that were found
  hosts: "{{ 'all' if 'kuberemedy_found' in groups else '!all' }}"
  gather_facts: false
  tasks:
    - name: Look for more hosts
      ansible.builtin.import_role:
        name: kuberemedy.k8s.engine
        tasks_from: find
