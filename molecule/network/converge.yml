---
- name: Converge
  hosts: kube_control_plane:kube_node
  gather_facts: false
  roles:
    - kuberemedy.k8s.network
