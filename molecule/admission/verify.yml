---
- name: See that pods are admitted
  hosts: control-a
  gather_facts: false
  tasks:
    - name: Make a pod
      ansible.builtin.command: sh /run/admin run web --image=images.test/web:1 --dry-run=server
      changed_when: false

    - name: Read the configuration
      ansible.builtin.command: sh /run/admin get validatingwebhookconfiguration gate -o yaml
      changed_when: false
      register: gate

    - name: Find the weakening with the filter
      ansible.builtin.assert:
        that: (gate.stdout | kuberemedy.k8s.admission_findings)[0].id == 'admission.webhook-weakened'

    - name: Fail to delete a core namespace
      ansible.builtin.command: sh /run/admin delete namespace kube-node-lease --dry-run=server
      changed_when: false
      register: deletion
      failed_when: "'kuberemedy-protect-core' not in deletion.stderr"
