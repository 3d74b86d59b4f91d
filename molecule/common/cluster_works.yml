---
- name: Ask kubectl
  hosts: control-a
  gather_facts: false
  tasks:
    - name: See that every node is Ready
      ansible.builtin.command: >-
        kubectl --kubeconfig /etc/kubernetes/admin.conf wait --for=condition=Ready nodes --all
      changed_when: false

- name: Find no error left
  ansible.builtin.import_playbook: kuberemedy.k8s.diagnose
  vars:
    kuberemedy_only: [node, certificates, control-plane]
    kuberemedy_fail_on_error: true
