---
- name: See that the worker's pod is cut off
  hosts: worker-b
  gather_facts: false
  tasks:
    - name: Fail to reach the other worker's pod from it
      kuberemedy.k8s.network_probe:
        from_pod: 10.244.2.2
        destination: 10.244.3.2
        port: 8080
      register: probe
      failed_when: probe.passed
