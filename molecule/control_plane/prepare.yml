---
- name: See that the API server cannot start
  hosts: control-a
  gather_facts: false
  tasks:
    - name: Read its manifest
      ansible.builtin.slurp:
        src: /etc/kubernetes/manifests/kube-apiserver.yaml
      register: manifest

    - name: Find the fault in it
      ansible.builtin.assert:
        that: findings[0].subject == 'kube-apiserver/--insecure-port'
      vars:
        findings: "{{ manifest.content | b64decode | kuberemedy.k8s.control_plane_findings }}"
