---
- name: Converge, through the control-plane node
  hosts: kube_control_plane
  gather_facts: false
  roles:
    - role: kuberemedy.k8s.hooks
      kuberemedy_allow: ["hooks.leftover:Job/default/migrate"]
