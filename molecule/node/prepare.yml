---
- name: See that the worker's kubelet cannot start
  hosts: worker-b
  gather_facts: false
  tasks:
    - name: Ask it what it refuses
      kuberemedy.k8s.kubelet_info:
      register: kubelet
      failed_when: kubelet.refusals | map(attribute='name') | list != ['--network-plugin']
