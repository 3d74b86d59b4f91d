---
- name: See that the worker's pod is connected
  hosts: worker-b
  gather_facts: false
  tasks:
    - name: Reach the other worker's pod from it, with full-sized packets
      kuberemedy.k8s.network_probe:
        from_pod: 10.244.2.2
        destination: 10.244.3.2
        port: 8080
      register: probe
      failed_when: not probe.passed or probe.largest != 1500
