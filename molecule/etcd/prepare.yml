---
- name: See that the second member cannot start
  hosts: worker-b
  gather_facts: false
  tasks:
    - name: Read its manifest
      ansible.builtin.slurp:
        src: /etc/kubernetes/manifests/etcd.yaml
      register: manifest

    - name: Find the fault in it
      ansible.builtin.assert:
        that:
          - "'--initial-cluster' in findings | map(attribute='subject')"
          - (text | kuberemedy.k8s.etcd_flags).name == 'worker-b'
      vars:
        text: "{{ manifest.content | b64decode }}"
        findings: "{{ text | kuberemedy.k8s.etcd_check(facts={'etcd': {'has_wal': false}}) }}"
