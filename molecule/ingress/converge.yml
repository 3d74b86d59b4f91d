---
- name: Converge, through the control-plane node
  hosts: kube_control_plane
  gather_facts: false
  roles:
    - role: kuberemedy.k8s.ingress
      kuberemedy_expose: [tcp/22=lab/shell:2222]
